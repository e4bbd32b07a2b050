"""Turns bytes into edits of a small, valid cluster, so that a fuzzer gets past the syntax."""

import json
from collections.abc import Iterator
from typing import Any

from slicewright import manifests
from tests import builders as b
from tests.manifests.related_objects import DOCUMENTS

_HUGE = str(2**63 - 1)
_VALUES = (
    *(None, True, 0, -1, 1, 2, 3, 16, 1000, 2**31 - 1, 2**63, 0.5, [], {}),
    *("", "0", "1", "2", "4", _HUGE, "8Ei", "1n", "x", "a", "r1", "c0", "team", "all", "main", "default"),
    *("2x2x1", "2x2x4", "4x4x4", "UNHEALTHY", "DEGRADED", "Exists", "NotIn", "True", "False", "Any"),
    *(
        b.RACK,
        "kubernetes.io/hostname",
        "c0-00",
        "c0-2x2x2-0",
        "0001-01-01T00:00:00Z",
        "9999-12-31T23:59:59Z",
    ),
)
_BASE = list(
    manifests.write_objects(
        b.flatten(
            b.cube("c0")[:4],
            b.rack("r"),
            b.node("a"),
            b.queue(
                "team", {"google.com/tpu": 16, b.GPU: 16}, cohort="all", lending_limit=8, borrowing_limit=8
            ),
            b.cohort("all", {b.GPU: 8}),
            b.running(b.tpu_job("old", "2x2x2", queue="team"), b.hosts("c0", 0, 2), saved_ago=60),
            b.slice_on("old", "2x2x2", b.hosts("c0", 0, 2), owner="old"),
            b.running(b.job("busy", b.pods(2, gpus=4), queue="team"), ["r1", "r2"]),
            b.tpu_job("chips", "2x2x4", queue="team", priority=9, queued_at=1),
            b.job("gpus", b.pods(2, layers=[("kubernetes.io/hostname", 1)]), queue="team", priority=9),
        )
    )
)
_MOST_EDITS = 6


def edited_cluster(data: bytes) -> list[dict[str, Any]]:
    """Return the objects of the base cluster, changed as `data` directs.

    The first four bytes choose extra objects. Each later four choose an object, a field and a new value.
    """
    extra = [DOCUMENTS[byte % len(DOCUMENTS)] for byte in data[:4]]
    documents = json.loads(json.dumps([*_BASE, *extra]))
    edits = data[4 : 4 + 4 * _MOST_EDITS]
    for start in range(0, len(edits) - 3, 4):
        which, high, low, value = edits[start : start + 4]
        fields = list(_fields(documents[which % len(documents)]))
        parent, key = fields[(high << 8 | low) % len(fields)]
        parent[key] = json.loads(json.dumps(_VALUES[value % len(_VALUES)]))
    return documents


def _fields(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _fields(value[key])
