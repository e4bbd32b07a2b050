"""The `slicewright repair` command."""

from typing import Annotated

import typer

from slicewright import advice
from slicewright.advice.gang_repair import check_nodes
from slicewright.cli.inputs import load_inputs, load_policy
from slicewright.cli.options import BudgetMs, Files, Format, Now, Output, PolicyFile
from slicewright.cli.output import print_message, show
from slicewright.cli.workload_option import WorkloadName, find_workload, only_workload
from slicewright.core.repair import is_damaged


def repair(
    files: Files,
    workload: WorkloadName = None,
    failed: Annotated[
        list[str] | None,
        typer.Option(
            "--failed", metavar="NODE,...", help="Treat these nodes as failed too. May be repeated."
        ),
    ] = None,
    now: Now = None,
    budget_ms: BudgetMs = None,
    policy: PolicyFile = None,
    output: Output = Format.TABLE,
) -> None:
    """Find replacements for all of a running gang's failed nodes or cubes at once.

    Nothing healthy moves, nobody is evicted, and nothing is changed.
    """
    nodes = frozenset(filter(None, (name.strip() for names in failed or () for name in names.split(","))))
    scheduler, moment, _ = load_inputs(files, load_policy(policy, budget_ms=budget_ms), now)
    cluster = scheduler.cluster
    if workload is None:
        check_nodes(cluster, nodes)
        running = (each for _, each in sorted(cluster.workloads.items()) if each.admission)
        target = only_workload([each for each in running if is_damaged(cluster, each, nodes)], "damaged")
    else:
        target = find_workload(cluster, workload)
    found = advice.repair(scheduler, target.name, moment, failed=nodes)
    if output is Format.TABLE:
        from slicewright.render.advice import repair_view

        show(repair_view(found))
    else:
        from slicewright.wire import repair_message

        print_message(repair_message(found), output)
