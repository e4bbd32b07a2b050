class UsageCurve:
    """The choices of victims that no other beats in gain, cost and usage at once."""
