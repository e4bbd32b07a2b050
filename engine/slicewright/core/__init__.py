"""The Scheduler and all that it decides with. Nothing here does I/O."""
