"""Kueue's tree of queues and cohorts, and what its rules allow."""

from slicewright.core.quota.tree import Account, Queue, QuotaTree

__all__ = ["Account", "Queue", "QuotaTree"]
