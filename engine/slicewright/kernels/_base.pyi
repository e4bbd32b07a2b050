class OutOfSteps(Exception):
    """A kernel has used up its budget of steps."""
