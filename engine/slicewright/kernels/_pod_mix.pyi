from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from slicewright.kernels._hosts import HostTable

MAX_MIX_STATES: int

class PodMix:
    """Several kinds of pods that must all lie in one domain."""

    def __init__(
        self,
        requests: Sequence[Sequence[tuple[int, int]]],
        counts: Sequence[int],
        hosts: NDArray[np.int32],
        accepted: NDArray[np.int32],
        domain_starts: NDArray[np.int32],
    ) -> None: ...

class MixPlacer:
    """Finds out whether unlike pods fit together in the nodes' free room."""

    def __init__(self, hosts: HostTable, steps: int) -> None: ...
    @property
    def steps_left(self) -> int: ...
    def place(self, mix: PodMix, domain: int) -> list[tuple[int, list[int]]] | None: ...
