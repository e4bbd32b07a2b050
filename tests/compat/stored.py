"""What users have stored: files as each release wrote them, and what they mean when they are read today."""

import json
from collections.abc import Iterator
from pathlib import Path

from msgspec import to_builtins
from msgspec.structs import replace

from slicewright import Policy, Scheduler, load, manifests, read_policy
from slicewright.controller.own_annotations import PREFIX, STOPPING, SUSPENDED, Signer, json_value
from slicewright.controller.policy import LivePolicy
from slicewright.model import (
    DisruptionBudget,
    Entity,
    Fit,
    Hold,
    Layer,
    Node,
    Occupant,
    Phase,
    Placement,
    PodInfo,
    PodSet,
    PodSetPlacement,
    ResourceQuota,
)
from slicewright.model.names import TPU
from tests.builders import GPU, NOW, cube, flatten, hosts, job, queue, running, slice_on, tpu_job
from tests.cli.inputs import write_entities
from tests.compat.facts import leaves
from tests.wire.samples import CHARGE, POD

SAMPLES = Path(__file__).parent / "samples"
_CONSTRAINED = "pod-constraints.json"
_SIGNER = Signer(b"the key of the samples")


def facts() -> Iterator[str]:
    for folder in sorted(SAMPLES.iterdir()):
        for subject, meaning in _read(folder):
            for path, value in leaves(to_builtins(meaning, enc_hook=str)):
                yield f"{folder.name} {subject} {path}: {value!r}"


def write_samples(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    policy = Policy(
        min_run_seconds=300, max_unsaved_seconds=7200, fair_sharing=True, topology_levels=("rack",)
    )
    (folder / "policy.yaml").write_text(manifests.write_policy(policy, cluster=LivePolicy(lease_seconds=30)))
    write_entities(folder / "snapshot.json", _sample_entities())
    write_entities(folder / _CONSTRAINED, _constrained_entities())
    annotated = {"metadata": {"uid": "sample", "annotations": {}}}
    for annotation in (SUSPENDED, STOPPING):
        annotated["metadata"]["annotations"] |= _SIGNER.signed(annotated, annotation, json_value())
    (folder / "marks.json").write_text(json.dumps(annotated, indent=2) + "\n")


def _read(folder: Path) -> Iterator[tuple[str, object]]:
    yield "policy", read_policy(folder / "policy.yaml")
    yield "cluster policy", manifests.read_policy_section(folder / "policy.yaml", "cluster", LivePolicy)
    entities, warnings = load([str(folder / "snapshot.json")])
    yield "snapshot", {"warnings": len(warnings)}
    for entity in entities:
        if not isinstance(entity, Node) or entity.name == hosts("c0")[0]:
            yield f"{type(entity).__name__} {entity.name}", entity
    entities, warnings = load([str(folder / _CONSTRAINED)])
    yield "pod constraints", {"warnings": len(warnings)}
    for entity in entities:
        yield f"pod constraints {type(entity).__name__} {entity.name}", entity
    annotated = json.loads((folder / "marks.json").read_text())
    yield (
        "marks",
        {
            annotation.removeprefix(PREFIX): _SIGNER.read(annotated, annotation)
            for annotation in (SUSPENDED, STOPPING)
        },
    )


def _sample_entities() -> list[Entity]:
    """Return entities with all that we store: a checkpoint, a phase, owned and idle Slices, and a hold."""
    urgent = tpu_job("urgent", "2x2x2", queue="team", priority=9, uid="urgent-uid")
    saving = running(tpu_job("saving", "2x2x1", queue="team"), hosts("c0", 0, 1), saved_ago=600)
    leaving = running(tpu_job("leaving", "2x2x1", queue="team"), hosts("c0", 1, 1), phase=Phase.EVICTING)
    entities = flatten(
        cube("c0")[:4],
        queue("team", {TPU: 64}),
        saving,
        slice_on("owned", "2x2x1", hosts("c0", 0, 1), owner="saving"),
        leaving,
        slice_on("idle", "2x2x1", hosts("c0", 2, 1)),
        replace(running(tpu_job("shielded", "2x2x1", queue="team"), hosts("c0", 3, 1)), protected=True),
        urgent,
    )
    (decision,) = Scheduler(Policy(), entities).plan([urgent], NOW)
    return [*entities, Hold(urgent, decision.outcome, NOW + 60, decision.proof.optimal)]


def _constrained_entities() -> list[Entity]:
    """Return entities with all that we store of pods, a hold with a bind order, and the limits on both."""
    labelled = (PodInfo((("rank", "0"),)), PodInfo((("rank", "1"),)))
    pods = PodSet("main", 2, ((GPU, 1),), pods=labelled, exclusive=Layer("rack", 1), claimed=(GPU,))
    held = job("held", pods, quota_charges=(CHARGE,))
    placement = Placement((PodSetPlacement("main", ("a", "b")),), bind_order=(("main", 1), ("main", 0)))
    return [
        Occupant("kube-system/agent", "a", pod=POD),
        job("added", PodSet("main", 1), joins="default/other", cannot_start="its claim is missing"),
        Hold(held, Fit(placement), NOW + 60),
        ResourceQuota("default/compute", (("pods", 4),), (("pods", 1),)),
        DisruptionBudget("default/most", 1, (("default/other", 2),), ("default/other",)),
    ]
