"""Splits a family into its gangs. Most are one; a LeaderWorkerSet or a Deployment is many."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice

from slicewright.manifests.catalog.lookup import Context
from slicewright.manifests.catalog.merged_owners import join
from slicewright.manifests.catalog.owner_trees import deployment_of, is_node_bound
from slicewright.manifests.catalog.workload_builder import Draft, Parts, draft
from slicewright.manifests.kinds import WORKLOAD_KINDS
from slicewright.manifests.kinds.apps import DEPLOYMENT
from slicewright.manifests.kinds.base import Blueprint, WorkloadKind, marker
from slicewright.manifests.kinds.kueue import KueueWorkload
from slicewright.manifests.objects import Key, Object
from slicewright.manifests.schema.group_labels import KUEUE_GROUP_MARKER
from slicewright.manifests.schema.pods import Pod, PodGroup


def drafts_of(head: Key, families: Mapping[Key, Sequence[Object]], context: Context) -> Iterator[Draft]:
    """Beside the head's own family there may be others, whose pods name it as their group."""
    whole, workloads = _sorted_out(head, families.get(head, ()))
    allies = [_sorted_out(key, objects)[0] for key, objects in families.items() if key != head]
    whole.group = whole.group or next((each.group for each in allies if each.group), None)
    if workloads or not allies:
        for each in (whole, *allies):
            yield from _drafts(each, workloads if each is whole else (), context)
    elif len(allies) == 1 and not whole.pods and allies[0].kind is not DEPLOYMENT:
        allies[0].group = whole.group
        yield draft(allies[0], context)
    else:
        yield draft(_joined(whole, allies), context)


def _joined(whole: Parts, allies: Sequence[Parts]) -> Parts:
    owners = {each.head: each.owner for each in allies if each.owner}
    owned: dict[Key | None, list[Object]] = {head: [] for head in owners}
    loose, pods = list[Object](), list[Object]()
    for family in (whole, *allies):
        for pod in family.pods:
            owned.get(deployment_of(pod.meta) or family.head, loose).append(pod)
        pods += family.pods
    group = whole.group.body if whole.group else None
    joined = join([(owner, owned[head]) for head, owner in owners.items()], loose, group)
    return Parts(whole.head, whole.name, group=whole.group, pods=pods, joined=joined)


def _sorted_out(head: Key, objects: Sequence[Object]) -> tuple[Parts, list[Object]]:
    """A family as one gang, and its Kueue Workloads."""
    whole = Parts(head, head.name, WORKLOAD_KINDS.get(head[:2]))
    workloads = []
    for each in sorted(objects, key=lambda each: each.key):
        if isinstance(each.body, Pod):
            whole.pods.append(each)
        elif isinstance(each.body, KueueWorkload):
            workloads.append(each)
        elif isinstance(each.body, PodGroup):
            whole.group = each
        elif each.key == head:
            whole.owner = each
    return whole, workloads


def _drafts(whole: Parts, workloads: Sequence[Object], context: Context) -> Iterator[Draft]:
    if whole.pods and is_node_bound(whole.pods[0]) and not workloads:
        yield Draft.without_gang(whole.pods)
    elif whole.kind is not None and whole.kind.replica_of is not None:
        yield from (draft(each, context) for each in _replicas(whole, whole.kind, workloads))
    else:
        yield from (draft(each, context) for each in _with_workloads(whole, workloads))


def _with_workloads(whole: Parts, workloads: Sequence[Object]) -> Iterator[Parts]:
    """The gang with its current Kueue Workload. Any other that still holds quota is a gang of its own."""
    ordered = sorted(workloads, key=_precedence)
    if ordered:
        whole.kueue = ordered[0]
        if whole.owner is None and not any(pod.key == whole.head for pod in whole.pods):
            whole.name = ordered[0].key.name
    yield whole
    for other in ordered[1:]:
        if other.body.admission is not None or whole.owner is None:
            yield Parts(whole.head, other.key.name, kueue=other)


def _precedence(workload: Object) -> tuple[bool, bool, int]:
    return workload.body.blueprint.finished, workload.body.admission is None, -workload.meta.created_at


def _replicas(whole: Parts, kind: WorkloadKind, workloads: Sequence[Object]) -> Iterator[Parts]:
    assert kind.replica_of is not None
    head, replicas = whole.head, dict[str, Parts]()

    def replica(name: str) -> Parts:
        if name not in replicas:
            # Its one pod says all about a Deployment's replica, whose template may be a revision ahead.
            replicas[name] = Parts(head, name, kind, None if kind is DEPLOYMENT else whole.owner, whole.owner)
        return replicas[name]

    homes = {}
    for pod in whole.pods:
        name = kind.replica_of(pod.meta)
        replica(name).pods.append(pod)
        homes[pod.key.name] = homes[marker(pod.meta, KUEUE_GROUP_MARKER)] = name
    queued: dict[str, list[Object]] = {}
    for workload in workloads:
        name = _replica_of_workload(workload, head, homes)
        queued.setdefault(replica(name).name, []).append(workload)
    blueprint: Blueprint = whole.owner.body if whole.owner else Blueprint(replicas=0)
    if (blueprint.error or blueprint.running) and not replicas:
        yield whole
    elif kind is not DEPLOYMENT:
        for index in range(blueprint.replicas or 0):
            replica(f"{head.name}-{index}")
    elif not blueprint.running:
        living = sum(not pod.body.has_ended for pod in whole.pods)
        names = (name for index in count() if (name := f"{head.name}-{index}") not in replicas)
        for name in list(islice(names, max(0, (blueprint.replicas or 0) - living))):
            replica(name).owner = whole.owner
    for name, parts in replicas.items():
        for each in _with_workloads(parts, queued.get(name, ())):
            if each is parts and parts.pods:
                each.name = name
            yield each


def _replica_of_workload(workload: Object, head: Key, homes: dict[str, str]) -> str:
    name, owner = workload.key.name, workload.meta.owner
    if home := homes.get(name) or (owner and owner.kind == "Pod" and homes.get(owner.name)):
        return home
    # Kueue names it <kind>-<name>-<index>-<hash>.
    spelt = re.fullmatch(rf"{head.kind.lower()}-({re.escape(head.name)}-[0-9]+)-[0-9a-f]+", name)
    return spelt[1] if spelt else name
