"""Readers that turn other schedulers' quota objects into queues and cohorts, one module per scheduler."""
