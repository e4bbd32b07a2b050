"""The worked examples of preemption are true: each row of their tables is decided by the engine."""

import re

import pytest
import yaml
from msgspec.structs import replace

from slicewright import Policy, Scheduler, manifests
from slicewright.model import Fit, Flavor, LocalQueue, Phase, Wait
from slicewright.model.names import CPU
from tests.builders import FLAVOR, GPU, NOW, job, node, pods, running, victims_of
from tests.docs.pages import ROOT, tables
from tests.manifests.documents import obj

PAGES = {"preemption": {}, "fair-sharing": {"fairSharing": True}}
PLENTY = 1000


def examples():
    """Each new job, with the queues and the running jobs in the tables before it."""
    for page, policy in PAGES.items():
        queues, jobs = [], []
        for line, rows in tables((ROOT / "docs" / f"{page}.md").read_text()):
            if "Quota" in rows[0]:
                queues = rows
            elif "Running job" in rows[0]:
                jobs = rows
            elif "Decision" in rows[0]:
                for at, row in enumerate(rows):
                    earlier = rows[at - 1]["Setting"] if row.get("Setting", "").startswith("The same") else ""
                    new = row | {"Setting": f"{earlier} {row.get('Setting', '')}"}
                    yield pytest.param(policy, queues, jobs, new, id=f"{page}:{line + at + 2}")
                queues, jobs = [], []


def seconds(cell, default=None):
    return 60 * int(cell.removesuffix(" min ago")) if cell else default


def cluster_queue(row):
    resources = [{"name": GPU, "nominalQuota": row["Quota"]}, {"name": CPU, "nominalQuota": PLENTY}]
    group = {"coveredResources": [GPU, CPU], "flavors": [{"name": FLAVOR, "resources": resources}]}
    return {
        "cohortName": row.get("Cohort", "all"),
        "namespaceSelector": {},
        "resourceGroups": [group],
        "preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"},
    }


def apply_setting(path, value, queue, policy):
    if path in ("borrowingLimit", "lendingLimit"):
        target = queue["resourceGroups"][0]["flavors"][0]["resources"][0]
    elif path.startswith(("withinClusterQueue", "reclaimWithinCohort", "borrowWithinCohort")):
        target = queue["preemption"]
    else:
        target = queue if path in ("stopPolicy", "fairSharing.weight") else policy
    *parents, key = path.split(".")
    for parent in parents:
        target = target.setdefault(parent, {})
    target[key] = yaml.safe_load(value)


def workload(name, queue, row, queued_ago):
    pod = pods(gpus=int(row["GPUs"]), cpu=1000 * int(row.get("CPUs", 0)))
    queue = "" if queue == "no queue" else queue
    return job(name, pod, queue=queue, priority=int(row.get("Priority", 0)), queued_at=NOW - queued_ago)


def running_job(row):
    age = seconds(row.get("Started"), 3600)
    return running(
        workload(row["Running job"], row.get("Queue", ""), row, age),
        [row.get("Node", "roomy")],
        age=age,
        saved_ago=seconds(row.get("Checkpoint")),
        phase=Phase.EVICTING if row.get("State") == "being evicted" else Phase.RUNNING,
    )


def scheduler_for(policy, queues, jobs, new, folder):
    specs, policy = {row["Queue"]: cluster_queue(row) for row in queues}, dict(policy)
    for path, value, other in re.findall(r"`([\w.]+): ([^`]+)`(?: on (\w+))?", new["Setting"]):
        apply_setting(path, value, specs.get(other or new["New job in"]), policy)
    objects = [obj("ClusterQueue", name, spec) for name, spec in specs.items()]
    cohorts = {row["Cohort"] for row in queues if "Cohort" in row}
    objects += [obj("Cohort", name, {"parentName": "all"}) for name in cohorts]
    (folder / "queues.json").write_bytes(b"".join(manifests.dump_json(objects)))
    (folder / "policy.yaml").write_text(yaml.safe_dump(policy))
    nodes = [node(name) for name in {row["Node"] for row in jobs if "Node" in row}]
    entities = [
        *manifests.load(folder / "queues.json").entities,
        Flavor(FLAVOR),
        *(LocalQueue(f"default/{name}", name) for name in specs),
        *(nodes or [node("roomy", gpus=PLENTY)]),
        *map(running_job, jobs),
    ]
    return Scheduler(replace(manifests.read_policy(folder / "policy.yaml"), budget_ms=60_000), entities)


@pytest.mark.parametrize(("policy", "queues", "jobs", "new"), list(examples()))
def test_the_engine_decides_as_the_page_says(policy, queues, jobs, new, tmp_path):
    scheduler = scheduler_for(policy, queues, jobs, new, tmp_path)
    asked = workload("new", new["New job in"], new, seconds(new.get("Created"), 0))
    (decision,) = scheduler.plan([asked], NOW)
    if isinstance(decision.outcome, Wait | Fit):
        assert new["Decision"] == ("fits" if isinstance(decision.outcome, Fit) else "waits"), decision
        return
    assert new["Decision"] == f"evicts {', '.join(sorted(victims_of(decision)))}"
    shown = {f"default/{row['Running job']}": row["Cost"] for row in jobs if "Cost" in row}
    for victim in decision.outcome.victims if shown else ():
        minutes = (victim.lost_accelerator_seconds + Policy().victim_charge) // 60
        assert shown[victim.workload].endswith(f"= {minutes:,}")


def test_every_rule_has_an_example():
    rules = re.findall(r"### Rule .*?(?=\n##)", (ROOT / "docs/preemption.md").read_text(), re.DOTALL)
    assert rules
    for rule in rules:
        assert any("Decision" in rows[0] for _, rows in tables(rule)), rule.splitlines()[0]
