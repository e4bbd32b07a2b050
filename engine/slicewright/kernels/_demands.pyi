from collections.abc import Sequence

from slicewright.kernels._hosts import ResourceVector

class SliceDemand:
    """A request for TPU slices of one shape."""

    def __init__(
        self, per_host: ResourceVector, level: int, size: int, slices: int, shape: int, one_block: bool
    ) -> None: ...

class GangDemand:
    """A request for identical pods within one topology domain."""

    def __init__(
        self,
        pod: ResourceVector,
        pods: int,
        required: int,
        counted: int,
        multiples: Sequence[int],
        caps: dict[int, int] = ...,
        avoided: ResourceVector | None = None,
    ) -> None: ...
