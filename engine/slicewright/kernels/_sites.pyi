from array import array

import numpy as np
from numpy.typing import NDArray

from slicewright.kernels._candidates import Candidates
from slicewright.kernels._cubes import CubeMasks
from slicewright.kernels._demands import GangDemand, SliceDemand
from slicewright.kernels._domains import DomainArrays
from slicewright.kernels._pod_mix import PodMix

class Sites:
    """The partitions or hosts on which one gang could run, each with the candidates that are in its way."""

    domain_count: int
    def __init__(self, cubes: CubeMasks, candidates: Candidates) -> None: ...
    def lay_out_slices(self, demand: SliceDemand, usable: array[int]) -> None: ...
    def lay_out_hosts(
        self, domains: DomainArrays, demand: GangDemand, refusals: NDArray[np.uint8]
    ) -> None: ...
    def lay_out_mixes(self, mixes: list[PodMix], domain_count: int) -> None: ...
