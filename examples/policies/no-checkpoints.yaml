# A policy for jobs that save no checkpoints, and so lose all their work when they are evicted.
# docs/simulation.md gives its measured results, and says why it works.
version: 1
# Never evict a job that has more than four hours of unsaved work.
maxUnsavedSeconds: 14400
# Add 256 accelerator-hours (given in accelerator-seconds) to the cost of each evicted job. That is four times
# the default, and favours evicting a few large jobs over many small ones.
victimCharge: 921600
