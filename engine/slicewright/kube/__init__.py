"""A Kubernetes client: the API, informers, leader election and writes. It knows nothing of scheduling."""
