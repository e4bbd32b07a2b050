"""Preemption: which workloads may be evicted, which sets of them are permitted, and the cheapest set."""
