from numpy.typing import ArrayLike

class DomainArrays:
    """The domains of one topology, and the hosts that are its leaves."""

    depth: int
    def __init__(self, hosts: ArrayLike, boundary_levels: ArrayLike, depth: int) -> None: ...
