"""The simulator: replays jobs and faults through the real Scheduler, estimates capacity, tunes policies."""
