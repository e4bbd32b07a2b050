"""Helpers for asking the Scheduler what it would decide if the cluster or a workload were different."""
