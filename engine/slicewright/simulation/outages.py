"""Generates a scenario's host faults, at random or from a trace. None starts after arrivals have stopped."""

from collections.abc import Iterator
from random import Random

from slicewright.model import InputError, LimitError
from slicewright.simulation.jobs import HOUR, MAX_JOBS, MAX_SECONDS, Fault, FaultTrace

MAX_FAULTS = MAX_JOBS


def at_random(
    hosts: int, seconds: int, *, failure_rate: float, repair_hours: float, seed: int
) -> list[Fault]:
    """Return faults that keep each host down for the share `failure_rate` of the time.

    The lengths of faults, and of the time between them, are exponentially distributed.
    """
    if not 0 <= failure_rate < 1:
        raise InputError(f"--failure-rate is {failure_rate}; it is a share of hosts, below 1: try 0.005")
    repair = repair_hours * HOUR
    if not 1 <= repair <= MAX_SECONDS:
        raise InputError(f"--repair-hours is {repair_hours}; it must lie between one second and 100 years")
    _check_count(hosts * failure_rate * seconds / repair)
    failures_per_second = failure_rate / (1 - failure_rate) / repair
    if not failures_per_second:
        return []
    rng, faults = Random(f"faults {seed}"), []
    for host in range(hosts):
        clock = 0.0 if rng.random() < failure_rate else rng.expovariate(failures_per_second)
        while clock < seconds:
            start, clock = int(clock), clock + 1 + rng.expovariate(1 / repair)
            faults.append(Fault(host, start, int(clock)))
            clock += rng.expovariate(failures_per_second)
    return faults


def from_trace(
    trace: FaultTrace, hosts: int, seconds: int, *, recorded_hosts: int | None, origin: int | None, seed: int
) -> list[Fault]:
    """Return the trace's faults, with each of its hosts mapped to a random host of the fleet.

    A trace names only the hosts that failed. `recorded_hosts` is the number that it watched. Each further
    group of that many hosts gets a copy of the trace, rotated by a random time, so that all hosts fail as
    often. If both traces have dates, the faults are aligned with the jobs' `origin`.
    """
    if recorded_hosts is not None and recorded_hosts < trace.hosts:
        raise InputError(f"--fault-hosts is {recorded_hosts}, but the trace names {trace.hosts} hosts")
    group = recorded_hosts or max(hosts, trace.hosts)
    _check_count(len(trace.faults) * -(-hosts // group))
    rng = Random(f"faults {seed}")
    shuffled = rng.sample(range(hosts), hosts)
    shift = 0 if origin is None or trace.origin is None else trace.origin - origin
    period = 1 + max(fault.end or fault.start for fault in trace.faults)
    faults = []
    for first in range(0, hosts, group):
        positions = [first + position for position in rng.sample(range(group), trace.hosts)]
        for fault in _rotated(trace.faults, rng.randrange(period), period) if first else trace.faults:
            start, end = fault.start + shift, None if fault.end is None else fault.end + shift
            if positions[fault.host] < hosts and start < seconds and (end is None or end > 0):
                faults.append(Fault(shuffled[positions[fault.host]], max(0, start), end))
    return faults


def _rotated(faults: list[Fault], by: int, period: int) -> Iterator[Fault]:
    """Yield the faults `by` seconds earlier, on a clock that wraps around after `period`."""
    for fault in faults:
        start, end = fault.start - by, (period if fault.end is None else fault.end) - by
        if end > 0:
            yield Fault(fault.host, max(0, start), end)
        if start < 0:
            yield Fault(fault.host, start + period, min(0, end) + period)


def _check_count(faults: float) -> None:
    if faults > MAX_FAULTS:
        raise LimitError(f"about {faults:.0f} faults exceed the limit of {MAX_FAULTS} in one simulation")
