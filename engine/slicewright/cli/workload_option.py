"""The `--workload` option, which picks the workload for `explain`, `defrag` and `repair`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from slicewright.model import Cluster, InputError, Workload
from slicewright.render.text import some_of

WorkloadName = Annotated[
    str | None,
    typer.Option(
        "--workload", "-w", metavar="NAME", help="NAMESPACE/NAME, or a name that only one namespace has."
    ),
]


def find_workload(cluster: Cluster, name: str) -> Workload:
    """Return the workload with this NAMESPACE/NAME, or with this name if only one namespace has it."""
    if name in cluster.workloads:
        return cluster.workloads[name]
    matches = sorted(full for full in cluster.workloads if full.partition("/")[2] == name)
    if len(matches) > 1:
        raise InputError(f"--workload: {name} could be {some_of(matches)}; write NAMESPACE/NAME")
    if not matches:
        from difflib import get_close_matches

        close = get_close_matches(name, cluster.workloads, n=1, cutoff=0.5) if len(name) < 400 else []
        hint = f"; did you mean {close[0]}?" if close else ""
        raise InputError(f"--workload: the input has no workload {name}{hint}")
    return cluster.workloads[matches[0]]


def only_workload(workloads: Sequence[Workload], kind: str, flags: str = "--workload") -> Workload:
    """Return the only one of `workloads`. Raise InputError if there are none or several."""
    if len(workloads) == 1:
        return workloads[0]
    if not workloads:
        raise InputError(f"the input has no {kind} workload")
    names = some_of([each.name for each in workloads])
    raise InputError(f"the input has {len(workloads)} {kind} workloads ({names}); choose with {flags}")
