class AccountLimits:
    """Works out how much usage each queue and cohort may lose to one preemptor."""
