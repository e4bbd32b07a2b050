"""Where a workload's pods go when nobody has to leave: TPU slices, and gangs on ordinary nodes."""
