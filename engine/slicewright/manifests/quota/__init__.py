"""The quota objects of other schedulers, read as queues and cohorts. One module for each scheduler."""
