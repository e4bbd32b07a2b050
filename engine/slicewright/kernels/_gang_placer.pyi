import numpy as np
from numpy.typing import NDArray

from slicewright.kernels._demands import GangDemand
from slicewright.kernels._domains import DomainArrays
from slicewright.kernels._hosts import HostTable

class GangPlacer:
    """Finds the most compact placement of a gang of identical pods on the nodes' free room."""

    def __init__(self, hosts: HostTable) -> None: ...
    @property
    def steps_left(self) -> int: ...
    def rooms(
        self, domains: DomainArrays, demand: GangDemand, refusals: NDArray[np.uint8]
    ) -> NDArray[np.int64]: ...
    def place(
        self, domains: DomainArrays, demand: GangDemand, refusals: NDArray[np.uint8], steps: int
    ) -> tuple[list[tuple[int, int]], bool] | None: ...
