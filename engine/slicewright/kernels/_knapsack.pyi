class Knapsack:
    """Finds the cheapest candidates whose gains add up to a target."""
