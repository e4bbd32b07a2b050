"""The constraints between pods: affinity, anti-affinity, spread, host ports and exclusive topology.

`classes` sorts a workload's pods, and `translation` turns their constraints into the `rules`. The kernels see
what can be said of single nodes and levels, `check` judges their answer, and the solver has the rules whole.
"""
