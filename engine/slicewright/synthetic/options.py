"""Range checks for the generators' options."""

from slicewright.model import InputError, LimitError

MAX_NODES = 200_000
MAX_QUEUES = 1_000
MAX_PENDING = 100_000


def check_range(option: str, value: float, least: int, most: int) -> None:
    if not least <= value <= most:
        raise InputError(f"{option} is {value}; it must lie between {least} and {most}")


def check_cluster(nodes: int, fill: float, queues: int, pending: int) -> None:
    if nodes > MAX_NODES:
        raise LimitError(f"{nodes} nodes exceed the limit of {MAX_NODES} in a synthetic cluster")
    check_range("fill", fill, 0, 1)
    check_range("queues", queues, 0, MAX_QUEUES)
    check_range("pending", pending, 0, MAX_PENDING)
