"""Builds scenarios from the synthetic mix or from a job trace."""

import math
from collections import Counter
from collections.abc import Sequence
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from slicewright import synthetic
from slicewright.model import InputError, LimitError
from slicewright.simulation.hardware import GpuNodes, Hardware, TpuBlocks
from slicewright.simulation.jobs import DAY, HOUR, MAX_JOBS, MAX_SECONDS, Fault, Job, JobTrace
from slicewright.synthetic.mix import MEDIAN_RUN_SECONDS
from slicewright.synthetic.options import MAX_NODES, MAX_QUEUES, check_range

DEFAULT_DAYS = 20
DEFAULT_LOAD = 0.85
_MAX_LOAD = 100
_MEAN_RUN_SECONDS = MEDIAN_RUN_SECONDS * math.exp(1 / 2)
_LIMIT_MARGIN = 1.5


class Timing(Struct, frozen=True, kw_only=True):
    """How long jobs and slices take in the simulation, whatever the policy assumes."""

    checkpoint_seconds: int = HOUR
    """The work between two checkpoints. With 0 there are none, and an interrupted job starts over."""
    restart_seconds: int = 60
    formation_seconds: int = 0
    reuse_slices: bool = False
    """Whether a job's slices stay, idle, when it ends."""

    def __post_init__(self) -> None:
        for option in ("checkpoint_seconds", "restart_seconds", "formation_seconds"):
            check_range(f"--{option.replace('_', '-')}", getattr(self, option), 0, MAX_SECONDS)


class Scenario(Struct, frozen=True):
    """Everything that a replay needs apart from the policy."""

    source: str
    hardware: Hardware
    jobs: Sequence[Job]
    """The jobs in order of arrival, rounded up to sizes that the hardware can give."""
    seconds: int
    """The length of the period in which jobs arrive."""
    quotas: dict[str, int] = {}
    """The accelerators that each queue owns. Empty for one shared queue."""
    timing: Timing = Timing()
    faults: Sequence[Fault] = ()
    warnings: tuple[str, ...] = ()

    @property
    def offered_load(self) -> float:
        return _work(self.jobs) / (self.hardware.accelerators * self.seconds)


def from_mix(hardware: Hardware, *, days: float, load: float, seed: int, queues: int = 1) -> Scenario:
    """Return a scenario with Poisson arrivals of the synthetic mix.

    All queues have equal quotas, and later queues have more demand.
    """
    seconds = _window(days)
    _check_load(load)
    check_range("--queues", queues, 1, MAX_QUEUES)
    mix = hardware.mix
    mean_size = sum(size * weight for (size, _), weight in mix.items()) / sum(mix.values())
    rate = load * hardware.accelerators / (mean_size * _MEAN_RUN_SECONDS)
    if rate * seconds > MAX_JOBS:
        raise LimitError(f"about {rate * seconds:.0f} jobs exceed the limit of {MAX_JOBS}; try fewer --days")
    teams = synthetic.team_names(queues) if queues > 1 else [""]
    demand = {team: 1 + rank / queues for rank, team in enumerate(teams)}
    # Queues have a generator of their own, so that their number does not change the jobs.
    rng, team_rng = Random(seed), Random(f"queues {seed}")
    jobs: list[Job] = []
    clock = 0.0
    while (clock := clock + rng.expovariate(rate)) < seconds:
        size, shape = synthetic.draw(rng, mix)
        run, priority = synthetic.draw_run_seconds(rng), synthetic.draw(rng, synthetic.PRIORITY_MIX)
        limit = HOUR * math.ceil(run * _LIMIT_MARGIN / HOUR)
        queue = synthetic.draw(team_rng, demand)
        jobs.append(Job(str(len(jobs) + 1), int(clock), run, size, priority, queue, limit, shape))
    quotas = _shares(dict.fromkeys(teams, 1), hardware.accelerators)
    return Scenario(f"the synthetic mix, seed {seed}", hardware, jobs, seconds, quotas)


def from_trace(
    trace: JobTrace,
    source: str,
    hardware: Hardware | None = None,
    *,
    days: float | None = None,
    load: float | None = None,
    one_queue: bool = False,
) -> Scenario:
    """Return a scenario with a trace's jobs.

    If a fleet is given, arrivals are spread out to reach `load`. Otherwise a fleet is sized for that load.
    """
    if load is not None:
        _check_load(load)
    hardware = hardware or (TpuBlocks() if trace.tpu else None)
    jobs = [(hardware or GpuNodes).round_up(job) for job in trace.jobs]
    warnings = list(trace.warnings)
    if grown := sum(new.accelerators != old.accelerators for new, old in zip(jobs, trace.jobs, strict=True)):
        warnings.append(f"jobs rounded up to a valid shape or to equal pods: {grown}")
    if hardware is not None:
        jobs = _that_fit(jobs, hardware, source, warnings)
        if load is not None:
            jobs = _stretched(jobs, _work(jobs) / (hardware.accelerators * load), source)
    seconds = max(jobs[-1].arrival, max(job.run_seconds for job in jobs))
    if days is not None and _window(days) < seconds:
        seconds = _window(days)
        jobs = [job for job in jobs if job.arrival < seconds]
    hardware = hardware or _sized_for(jobs, seconds, load or DEFAULT_LOAD, source)
    quotas = {} if one_queue else _shares(_work_by_queue(jobs, source), hardware.accelerators)
    return Scenario(source, hardware, jobs, seconds, quotas, warnings=tuple(warnings))


def split(scenario: Scenario, count: int) -> list[Scenario]:
    """Split a scenario into consecutive parts with equally many jobs. Each starts on an empty fleet."""
    if len(scenario.jobs) < count:
        raise InputError(f"{scenario.source}: {len(scenario.jobs)} jobs cannot be cut into {count} parts")
    cuts = [len(scenario.jobs) * part // count for part in range(count + 1)]
    return [
        _part(scenario, scenario.jobs[cuts[part] : cuts[part + 1]], f"part {part + 1} of {count}")
        for part in range(count)
    ]


def _part(scenario: Scenario, jobs: Sequence[Job], name: str) -> Scenario:
    start, seconds = jobs[0].arrival, max(1, jobs[-1].arrival - jobs[0].arrival)
    faults = [
        Fault(fault.host, max(0, fault.start - start), fault.end and fault.end - start)
        for fault in scenario.faults
        if fault.start < start + seconds and (fault.end is None or fault.end > start)
    ]
    shifted = [replace(job, arrival=job.arrival - start) for job in jobs]
    return replace(
        scenario, source=f"{scenario.source}, {name}", jobs=shifted, seconds=seconds, faults=faults
    )


def _window(days: float) -> int:
    if not 1 <= days * DAY <= MAX_SECONDS:
        raise InputError(f"--days is {days}; it must lie between one second and {MAX_SECONDS // DAY} days")
    return round(days * DAY)


def _check_load(load: float) -> None:
    if not 1e-6 <= load <= _MAX_LOAD:
        raise InputError(
            f"--load is {load}; it is a share of capacity, from 0.000001 to {_MAX_LOAD}: try 0.85"
        )


def _work(jobs: Sequence[Job]) -> int:
    return sum(job.accelerators * job.run_seconds for job in jobs)


def _work_by_queue(jobs: Sequence[Job], source: str) -> Counter[str]:
    work = Counter[str]()
    for job in jobs:
        work[job.queue] += job.accelerators * job.run_seconds
    if len(work) > MAX_QUEUES:
        raise LimitError(f"{source}: {len(work)} queues exceed the limit of {MAX_QUEUES}; try --queues 1")
    return work


def _shares(weights: dict[str, int], total: int) -> dict[str, int]:
    """Divide `total` among the queues by weight, in whole numbers. A single queue needs no quota."""
    if len(weights) < 2:
        return {}
    shares, whole, so_far = {}, sum(weights.values()), 0
    for queue, weight in sorted(weights.items()):
        shares[queue] = total * (so_far + weight) // whole - total * so_far // whole
        so_far += weight
    return shares


def _that_fit(jobs: list[Job], hardware: Hardware, source: str, warnings: list[str]) -> list[Job]:
    kept = [job for job in jobs if hardware.holds(job)]
    if not kept:
        raise InputError(f"{source}: every job is too large for this fleet of {hardware.accelerators}")
    if len(kept) < len(jobs):
        warnings.append(f"jobs left out as too large for the fleet: {len(jobs) - len(kept)}")
    return kept


def _stretched(jobs: list[Job], seconds: float, source: str) -> list[Job]:
    if not jobs[-1].arrival or seconds > MAX_SECONDS:
        raise InputError(f"{source}: its arrivals cannot be spread to give that --load; leave it out")
    return [replace(job, arrival=round(job.arrival * seconds / jobs[-1].arrival)) for job in jobs]


def _sized_for(jobs: Sequence[Job], seconds: int, load: float, source: str) -> GpuNodes:
    gpus = max(_work(jobs) / (seconds * load), max(job.accelerators for job in jobs))
    if (hosts := math.ceil(gpus / GpuNodes.host_size)) > MAX_NODES:
        raise LimitError(f"{source}: needs {hosts} nodes, and the limit is {MAX_NODES}; pass --gpu-nodes")
    return GpuNodes(hosts)
