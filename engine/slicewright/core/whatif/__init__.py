"""Tools for asking the Scheduler about a cluster or a workload that is a little different."""
