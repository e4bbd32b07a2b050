"""The time that `fleet` and `snapshot` record: each version of the record, and what it reads as today."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from slicewright import load

_RECORDS = {1: '{"version":1,"takenAt":"2026-12-01T00:00:00Z"}'}


def facts() -> Iterator[str]:
    for version, record in _RECORDS.items():
        metadata = {"name": "slicewright-snapshot", "annotations": {"slicewright.dev/snapshot": record}}
        with TemporaryDirectory() as folder:
            file = Path(folder, "snapshot.json")
            file.write_text(json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))
            loaded = load(file)
        yield f"version {version} taken_at: {loaded.taken_at}"
        yield f"version {version} unpacks as: {tuple(loaded)}"
