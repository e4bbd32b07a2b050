class TierBound:
    """Bounds the cost of making room in one tier, under the limits of all queues and cohorts."""
