"""The compiled kernels: the inner loops of placement and preemption, built from the Cython in native/.

They work on arrays and integers, and know nothing of the model. The Numba kernels in this package are
imported only where they are used.
"""

from slicewright.kernels._base import OutOfSteps, on_progress
from slicewright.kernels._candidates import Candidates, PreemptionRights
from slicewright.kernels._cubes import CubeMasks
from slicewright.kernels._demands import GangDemand, SliceDemand
from slicewright.kernels._domains import DomainArrays
from slicewright.kernels._gang_placer import GangPlacer
from slicewright.kernels._greedy_search import GreedySearch
from slicewright.kernels._holders import HolderTable
from slicewright.kernels._hosts import HostTable, ResourceVector
from slicewright.kernels._pod_mix import MAX_MIX_STATES, MixPlacer, PodMix
from slicewright.kernels._quota_ledger import QuotaCharge, QuotaLedger
from slicewright.kernels._shares import FairShares
from slicewright.kernels._sites import Sites
from slicewright.kernels._slice_placer import SlicePlacer
from slicewright.kernels._victim_search import VictimSearch
from slicewright.kernels._victim_set import ShareLimit, VictimSet

NONE = -1
"""The number that stands for no row, no account or no Slice."""

__all__ = [
    "MAX_MIX_STATES",
    "NONE",
    "Candidates",
    "CubeMasks",
    "DomainArrays",
    "FairShares",
    "GangDemand",
    "GangPlacer",
    "GreedySearch",
    "HolderTable",
    "HostTable",
    "MixPlacer",
    "OutOfSteps",
    "PodMix",
    "PreemptionRights",
    "QuotaCharge",
    "QuotaLedger",
    "ResourceVector",
    "ShareLimit",
    "Sites",
    "SliceDemand",
    "SlicePlacer",
    "VictimSearch",
    "VictimSet",
    "on_progress",
]
