"""Who leaves so that a workload can start: the candidates, the rules for sets, and the cheapest set."""
