from slicewright.kernels._sites import Sites

class RoomCounter:
    """Tells whether the victims taken so far make room for a relaxation."""

    def __init__(self, sites: Sites) -> None: ...
    @property
    def sites(self) -> Sites: ...
