"""The fuzz targets. Each takes any bytes, and any exception other than InputError is a finding."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec

from fuzz.clusters import edited_cluster
from slicewright import manifests
from slicewright.controller.policy import LivePolicy
from slicewright.core.scheduler import Scheduler
from slicewright.manifests.quantities import format_quantity, parse_jvm_size, parse_quantity
from slicewright.manifests.text.yaml_quick import quick_json
from slicewright.manifests.text.yaml_values import ValueBuilder
from slicewright.model import Cluster, InputError, Policy, Shape
from slicewright.model.resources import MAX_QUANTITY
from slicewright.service.extenders import bodies
from slicewright.simulation.traces import parse_faults, parse_jobs
from tests.builders import NOW
from tests.manifests.documents import pod
from tests.manifests.related_objects import DOCUMENTS


class Target(NamedTuple):
    """A check to fuzz, and the inputs that its corpus starts with."""

    check: Callable[[bytes], None]
    seeds: Sequence[bytes]

    def run(self, data: bytes) -> None:
        with suppress(InputError):
            self.check(data)


def _quantity(data: bytes) -> None:
    for resource in ("cpu", "memory"):
        amount = parse_quantity(data.decode(errors="replace"), resource)
        assert 0 <= amount <= MAX_QUANTITY
        assert parse_quantity(format_quantity(amount, resource), resource) == amount


def _jvm_size(data: bytes) -> None:
    assert 0 <= parse_jvm_size(data.decode(errors="replace")) <= MAX_QUANTITY


def _shape(data: bytes) -> None:
    shape = Shape.parse(data.decode(errors="replace"))
    assert Shape.parse(str(shape)) == shape
    assert shape.hosts == shape.partitions << shape.level


def _time(data: bytes) -> None:
    seconds = manifests.parse_time(data.decode(errors="replace"))
    assert manifests.parse_time(manifests.format_time(seconds)) == seconds


def _entities(objects: list[manifests.Object]) -> Cluster:
    try:
        return Cluster(manifests.Catalog().update(objects).changes)
    except InputError as error:
        assert "exceed the limit" in str(error), "only a limit may refuse objects that have been read"
        raise


def _text(data: bytes) -> None:
    cluster = _entities(manifests.read_text(data, "text"))
    b"".join(manifests.dump_json(manifests.write_objects(cluster)))


def _quick_yaml(data: bytes) -> None:
    """Check that the fast YAML path agrees with the libyaml reader on any text that both accept."""
    if (quick := quick_json(data)) is not None:
        careful = [value for value, _ in ValueBuilder("text").documents(data, 1)]
        assert [msgspec.json.decode(quick)] == careful


def _cluster(data: bytes) -> None:
    """Run well-formed objects with odd values all the way through the kernels and the audit."""
    cluster = _entities([manifests.from_dict(each, "edited") for each in edited_cluster(data)])
    scheduler = Scheduler(Policy(budget_ms=50), cluster)
    scheduler.plan(scheduler.pending()[:4], NOW)


def _policy(data: bytes) -> None:
    with TemporaryDirectory() as folder:
        (path := Path(folder, "policy.yaml")).write_bytes(data)
        policy = manifests.read_policy(path)
        manifests.read_policy_section(path, "cluster", LivePolicy)
        path.write_text(manifests.write_policy(policy))
        assert manifests.read_policy(path) == policy


def _extender(data: bytes) -> None:
    for kind in bodies.REQUESTS:
        with suppress(InputError):
            request = bodies.parse(data, kind)
            if sent := getattr(getattr(request, "task", request), "pod", None):
                _entities([bodies.read_pod(sent)])


def _jobs(data: bytes) -> None:
    assert all(job.arrival >= 0 for job in parse_jobs(data, "trace").jobs)


def _faults(data: bytes) -> None:
    assert all(fault.end is None or fault.start <= fault.end for fault in parse_faults(data, "trace").faults)


def _json(*values: object) -> list[bytes]:
    return [json.dumps(each).encode() for each in values]


_YAML = [b"".join(manifests.dump_yaml([each])) for each in DOCUMENTS]
_ANCHORS = b"kind: List\nitems:\n- &a {kind: Node, metadata: {name: a}}\n- <<: *a\n  metadata: {name: b}\n"
_SCALARS = (
    b"kind: A\nb:\n- c: |\n    text\n  d: 'it''s'\n  e: \"a\\n\"\n  f: -1\n  g: null\n  h: two\n    lines\n"
)

TARGETS = {
    "quantities": Target(_quantity, [b"1.5Gi", b"100m", b"12e3", b"+.5E"]),
    "jvm-sizes": Target(_jvm_size, [b"512m", b"4GB", b"7"]),
    "shapes": Target(_shape, [b"2x2x1", b"4x12x16"]),
    "times": Target(_time, [b"2026-12-01T00:00:00Z", b"0001-01-01t00:00:00.5-01:00"]),
    "manifests": Target(
        _text, [*_YAML, _ANCHORS, *_json(*DOCUMENTS, {"kind": "List", "items": DOCUMENTS[:2]})]
    ),
    "quick-yaml": Target(_quick_yaml, [_SCALARS, *_YAML[:4]]),
    "clusters": Target(_cluster, [b"", *(bytes(range(start, start + 12)) for start in range(0, 200, 20))]),
    "policies": Target(
        _policy, [manifests.write_policy(Policy(), cluster=LivePolicy()).encode(), b"topologyPreset: gke"]
    ),
    "extender-bodies": Target(
        _extender,
        _json(
            {"Pod": pod("a"), "NodeNames": ["a"], "NodeNameToMetaVictims": {"a": {"Pods": [{"UID": "u"}]}}},
            {"task": {"Pod": pod("a"), "Status": 1}, "node": {"Name": "a"}},
            {"PodName": "a", "PodNamespace": "b", "PodUID": "u", "Node": "a"},
        ),
    ),
    "job-traces": Target(
        _jobs,
        [
            b"name,submit_time,duration,gpus,queue\na,2024-03-01 08:00:00,7200,16,vision\n",
            b"JobID|Submit|Elapsed|Timelimit|AllocTRES\n7|2024-03-01T08:00:00|1-02:00:00|UNLIMITED|gres/gpu=16\n",
            b"; UnixStartTime: 1709280000\n1 100 10 7200 16 -1 -1 32 10800 -1 1 3 1 -1 1 -1 -1 -1\n",
        ],
    ),
    "fault-traces": Target(
        _faults,
        [
            b"Host;Time (hours);Event\na;12,0;start\na;48;end\n",
            *_json([{"node_id": "a", "event_time": 0.5, "event_type": "fault_start"}]),
        ],
    ),
}
