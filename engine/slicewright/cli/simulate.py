"""The `slicewright simulate` command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from slicewright.cli.inputs import load_policy
from slicewright.cli.options import BudgetMs, FairSharing, Format, HtmlFile, Output, PolicyFile
from slicewright.cli.output import print_document, show, warn, write_file
from slicewright.cli.scenarios import (
    Backfill,
    ScenarioOptions,
    Seed,
    check_writable,
    option,
    progress_bar,
    with_scenario_options,
)
from slicewright.simulation.attempt_table import jobs_csv
from slicewright.simulation.goals import as_kueue
from slicewright.simulation.metrics import summarise
from slicewright.simulation.replay import replay
from slicewright.simulation.tables import report_view


class ComparedPolicy(StrEnum):
    """The values of `--compare`."""

    GREEDY = "greedy"


@with_scenario_options
def simulate(
    options: ScenarioOptions,
    seed: Seed = 0,
    policy: PolicyFile = None,
    fair_sharing: FairSharing = False,
    backfill: Backfill = False,
    budget_ms: BudgetMs = None,
    compare: Annotated[
        ComparedPolicy | None,
        option("--compare", None, "Also replay the same arrivals with Kueue's victim order."),
    ] = None,
    audit: Annotated[bool, option("--audit", None, "Audit every start and preemption. Slower.")] = False,
    output: Output = Format.TABLE,
    html: HtmlFile = None,
    csv: Annotated[
        Path | None, option("--csv", "FILE", "Also write one row for each job and policy.")
    ] = None,
) -> None:
    """Replay a trace or the synthetic mix through the Scheduler, on a virtual clock.

    Arrivals stop at --days, and the run then drains. Completion time counts from arrival.
    """
    rules = load_policy(policy, fair_sharing=fair_sharing, budget_ms=budget_ms)
    rules = replace(rules, backfill=rules.backfill or backfill)
    policies = [rules, as_kueue(rules)] if compare else [rules]
    check_writable(html, csv, inputs=(options.trace, options.faults, policy))
    scenario = options.spec().scenario(seed)
    with progress_bar("Finished jobs", len(scenario.jobs) * len(policies)) as advance:
        histories = [replay(scenario, each, audited=audit, on_finish=advance) for each in policies]
    report = summarise(scenario, histories)
    for warning in report.warnings:
        warn(warning)
    if html:
        from slicewright.render.html import simulation_page

        write_file(html, simulation_page(msgspec.to_builtins(report)))
    if csv:
        write_file(csv, jobs_csv(scenario, histories))
    if output is Format.TABLE:
        show(*report_view(report))
    else:
        print_document(msgspec.to_builtins(report), output)
