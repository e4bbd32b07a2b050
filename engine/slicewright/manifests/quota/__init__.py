"""Readers of quota objects, which become the model's queues and cohorts."""
