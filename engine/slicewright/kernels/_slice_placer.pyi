from array import array

from slicewright.kernels._cubes import CubeMasks
from slicewright.kernels._demands import SliceDemand

class SlicePlacer:
    """Chooses free partitions for TPU slices, and reuses idle Slices where it can."""

    def __init__(self, cubes: CubeMasks) -> None: ...
    def place(
        self, demand: SliceDemand, usable: array[int], reusable: int = -2
    ) -> list[list[tuple[int, int]]] | None: ...
    def free_slots(self, demand: SliceDemand, usable: array[int]) -> list[tuple[int, int]]: ...
