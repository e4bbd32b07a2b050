"""Compiled kernels, built from native/. The Numba kernels beside them are imported only where used."""

from slicewright.kernels._base import OutOfWork
from slicewright.kernels._candidates import Candidates, Claim
from slicewright.kernels._cubes import Cubes
from slicewright.kernels._demands import GangDemand, SliceDemand
from slicewright.kernels._domains import Domains
from slicewright.kernels._gang_placer import GangPlacer
from slicewright.kernels._holders import Tenants
from slicewright.kernels._hosts import Demand, Hosts
from slicewright.kernels._quota_ledger import Charge, Ledger
from slicewright.kernels._sites import Sites
from slicewright.kernels._slice_placer import SlicePlacer
from slicewright.kernels._victim_search import Search
from slicewright.kernels._victim_set import Permits

NONE = -1
"""Stands for no row, no account, no wiring."""

__all__ = [
    "NONE",
    "Candidates",
    "Charge",
    "Claim",
    "Cubes",
    "Demand",
    "Domains",
    "GangDemand",
    "GangPlacer",
    "Hosts",
    "Ledger",
    "OutOfWork",
    "Permits",
    "Search",
    "Sites",
    "SliceDemand",
    "SlicePlacer",
    "Tenants",
]
