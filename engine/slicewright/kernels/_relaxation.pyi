class Relaxation:
    """Computes a lower bound on the cost of making room in one topology domain."""
