from collections.abc import Sequence

class DomainArrays:
    """The domains of one topology, and the hosts that are its leaves."""

    depth: int
    def __init__(self, hosts: Sequence[int], boundary_levels: Sequence[int], depth: int) -> None: ...
