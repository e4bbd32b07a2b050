from collections.abc import Sequence

class DomainArrays:
    depth: int
    def __init__(self, hosts: Sequence[int], boundary_levels: Sequence[int], depth: int) -> None: ...
