"""How a decision takes effect: Slices are formed and pods are bound, or it is only reported."""
