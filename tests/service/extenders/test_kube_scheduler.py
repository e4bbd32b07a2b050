"""kube-scheduler's wire format, against a service that is fed by Sync. tests/e2e has the live cluster."""

import json

import pytest

from tests.builders import cube, node, rack
from tests.runtime.harness import group_pod

NODES = ["a1", "a2"]


def gang(name, size, nodes=(), **options):
    return [group_pod(name, size, rank, nodes[rank] if nodes else "", **options) for rank in range(size)]


def sent(pod):
    return {key: value for key, value in pod.items() if key not in ("apiVersion", "kind")}


def asking(pod, nodes=NODES):
    return {"Pod": sent(pod), "Nodes": None, "NodeNames": nodes}


def proposing(pod, victims):
    by_node = {name: {"Pods": [{"UID": uid}], "NumPDBViolations": 0} for name, uid in victims.items()}
    return {"Pod": sent(pod), "NodeNameToVictims": None, "NodeNameToMetaVictims": by_node}


def test_filter_passes_each_pod_its_own_node(serve):
    pods = gang("train", 2)
    extender = serve(rack("a", 2), pods)
    replies = [extender.call("/extender/filter", asking(pod)) for pod in pods]
    assert replies == [{"NodeNames": ["a1"]}, {"NodeNames": ["a2"]}]


def test_filter_answers_with_nodes_when_it_was_sent_nodes(serve):
    pods = gang("train", 2)
    # The scheduler scores the objects that it gets back, so they must be whole.
    nodes = {name: {"metadata": {"name": name}, "status": {"allocatable": {"cpu": "4"}}} for name in NODES}
    body = {"Pod": sent(pods[1]), "Nodes": {"items": list(nodes.values())}}
    reply = serve(rack("a", 2), pods).call("/extender/filter", body | {"NodeNames": None})
    assert reply == {"Nodes": {"items": [nodes["a2"]]}}


@pytest.mark.parametrize(
    ("pods", "offered", "words"),
    [
        (gang("train", 3), NODES, "default/train waits"),
        (gang("train", 2)[:1], NODES, "all its pods"),
        (gang("train", 2), ["a2"], "a1, which is not on offer"),
    ],
    ids=["too large", "incomplete", "node not offered"],
)
def test_a_refusal_is_unresolvable_and_the_same_each_time(serve, pods, offered, words):
    extender = serve(rack("a", 2), pods)
    first, second = (extender.call("/extender/filter", asking(pods[0], offered)) for _ in range(2))
    assert first == second
    assert (first["NodeNames"], list(first["FailedAndUnresolvableNodes"])) == ([], offered)
    assert words in first["FailedAndUnresolvableNodes"]["a2"]


def test_two_gangs_are_never_passed_the_same_node(serve):
    one, other = gang("one", 2), gang("other", 1)
    extender = serve(rack("a", 2), one + other)
    assert extender.call("/extender/filter", asking(one[0]))["NodeNames"] == ["a1"]
    assert extender.call("/extender/filter", asking(other[0]))["NodeNames"] == []


def test_scores_are_bare_numbers(serve):
    pods = gang("train", 2)
    reply = serve(rack("a", 2), pods).call("/extender/prioritize", asking(pods[1]))
    assert reply == [{"Host": "a1", "Score": 0}, {"Host": "a2", "Score": 10}]


def test_preempt_keeps_only_the_planned_node_and_its_victim(serve):
    [urgent] = gang("urgent", 1, priority=9)
    running = gang("dear", 1, ["a1"], priority=5) + gang("cheap", 1, ["a2"])
    extender = serve(rack("a", 2), [*running, urgent])
    reply = extender.call("/extender/preempt", proposing(urgent, {"a1": "uid-dear-0", "a2": "uid-cheap-0"}))
    assert reply == {
        "NodeNameToMetaVictims": {"a2": {"Pods": [{"UID": "uid-cheap-0"}], "NumPDBViolations": 0}}
    }


@pytest.mark.parametrize("size", [1, 3], ids=["half of the victim would stay", "the gang cannot start"])
def test_preempt_vetoes(serve, size):
    urgent = gang("urgent", size, priority=9)
    extender = serve(rack("a", 2), gang("victim", 2, NODES) + urgent)
    body = proposing(urgent[0], {"a1": "uid-victim-0", "a2": "uid-victim-1"})
    assert extender.call("/extender/preempt", body) == {"NodeNameToMetaVictims": {}}


def test_bind_never_reports_a_binding_that_it_did_not_make(serve):
    body = {"PodName": "train-0", "PodNamespace": "default", "PodUID": "uid-train-0", "Node": "a1"}
    assert "remove bindVerb" in serve(rack("a", 2), gang("train", 1)).call("/extender/bind", body)["Error"]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"\xff",
        b'{"Pod": null}',
        b'{"Pod": {}}',
        b'{"Pod": {"metadata": 3}}',
        b'{"Pod": {"metadata": {"name": 3}}, "NodeNames": [1]}',
        b'{"Pod": {"a": ' + b"[" * 100_000 + b"]" * 100_000 + b"}}",
        b'{"other": ' + b"[" * 100_000 + b"]" * 100_000 + b"}",
    ],
    ids=lambda body: repr(body[:24]),
)
def test_a_malformed_body_is_a_bad_request_for_every_verb(serve, body):
    extender = serve([node("a1")])
    verbs = [f"/extender/{verb}" for verb in ("filter", "prioritize", "preempt", "bind")]
    verbs += [f"/volcano/{verb}" for verb in ("predicate", "prioritize", "preemptable", "jobReady")]
    assert {verb: extender.send(verb, body)[0] for verb in verbs} == dict.fromkeys(verbs, 400)


def test_requests_captured_from_a_real_scheduler_are_understood(serve, shared):
    extender = serve(cube("c0"))
    shapes = {"filter": dict, "prioritize": list, "preempt": dict, "bind": dict}
    captured = sorted((shared / "reference" / "wire").glob("*-request*.json"))
    assert captured
    for file in captured:
        verb = file.name.partition("-")[0]
        assert isinstance(extender.call(f"/extender/{verb}", json.loads(file.read_text())), shapes[verb])
