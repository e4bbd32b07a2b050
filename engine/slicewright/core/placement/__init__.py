"""Placement without preemption: where a workload's pods go, on TPU slices or on ordinary nodes."""
