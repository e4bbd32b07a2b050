import numpy as np
from numpy.typing import NDArray

from slicewright.kernels._demands import GangDemand
from slicewright.kernels._domains import Domains
from slicewright.kernels._hosts import Hosts

class GangPlacer:
    def __init__(self, hosts: Hosts) -> None: ...
    @property
    def work(self) -> int: ...
    def rooms(
        self, domains: Domains, demand: GangDemand, refusals: NDArray[np.uint8]
    ) -> NDArray[np.int64]: ...
    def place(
        self, domains: Domains, demand: GangDemand, refusals: NDArray[np.uint8], work: int
    ) -> tuple[list[tuple[int, int]], bool] | None: ...
