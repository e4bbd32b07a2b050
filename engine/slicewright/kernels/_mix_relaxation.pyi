class MixRelaxation:
    """Computes a lower bound on the cost of making room for unlike pods together."""
