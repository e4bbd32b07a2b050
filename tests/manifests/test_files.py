"""Files read the same in every format and encoding, or get a message that says where the fault is."""

import gzip
import io
import json
import re
import sys

import pytest
import yaml

from slicewright import manifests
from slicewright.core.scheduler import Scheduler
from slicewright.manifests.text.yaml_quick import quick_json
from slicewright.model import Cluster, InputError, Policy, Wait
from slicewright.model.names import BLOCK_LABEL, PARTITION_STATE_LABELS
from tests.builders import NOW, block, hosts, nodes_of, relabel, tpu_job
from tests.manifests.documents import MIB, cluster_of, job, obj

DOCUMENTS = [
    obj("Node", "n1", labels={"zone": "é"}, status={"allocatable": {"cpu": "2", "memory": "1Ki"}}),
    job(pods=2),
]
LIST = {"apiVersion": "v1", "items": DOCUMENTS, "kind": "List"}
YAML = yaml.safe_dump_all(json.loads(json.dumps(DOCUMENTS)), allow_unicode=True)
JSON = json.dumps(LIST, indent=4, ensure_ascii=False)
MERGED = """
apiVersion: v1
kind: Node
x-room: &room {cpu: 1, memory: 1024}
metadata: {name: n1, <<: {name: other, labels: {zone: é}}, annotations: null}
status: {allocatable: {<<: *room, cpu: 2.0}}
---
"""
MANAGED = {
    "managedFields": [{"fieldsV1": {"f:spec": {".": {}}}, "manager": "kubectl"}],
    "creationTimestamp": None,
}
SAVED = {
    "YAML": YAML.encode(),
    "JSON": JSON.encode(),
    "YAML List": yaml.safe_dump(LIST).encode(),
    "JSON lines": "\n".join(map(json.dumps, DOCUMENTS)).encode(),
    "JSON array": json.dumps(DOCUMENTS).encode(),
    "JSON between markers": "\n---\n".join(map(json.dumps, DOCUMENTS)).encode(),
    "List in a List": json.dumps(
        {"kind": "List", "items": [LIST, {"kind": "PodList", "items": None}]}
    ).encode(),
    "NodeList": (
        json.dumps({"kind": "NodeList", "apiVersion": "v1", "items": [DOCUMENTS[0] | {"kind": None}]})
        + json.dumps(DOCUMENTS[1])
    ).encode(),
    "empty documents": f"---\n# a comment\n---\n{YAML}---\n...\n---\nnull\n".encode(),
    "anchors and numbers": (MERGED + yaml.safe_dump(DOCUMENTS[1])).encode(),
    "null labels": json.dumps(
        [DOCUMENTS[0], DOCUMENTS[1] | {"metadata": {"name": "train", "labels": None}}]
    ).encode(),
    "managedFields": json.dumps(
        [each | {"metadata": each["metadata"] | MANAGED} for each in DOCUMENTS]
    ).encode(),
    **{
        f"{name} in {encoding}, CRLF": text.replace("\n", "\r\n").encode(encoding)
        for name, text in (("YAML", YAML), ("JSON", JSON))
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")
    },
    "gzip": gzip.compress(JSON.encode("utf-16")),
    "two gzip members": gzip.compress(YAML[:50].encode()) + gzip.compress(YAML[50:].encode()),
}


@pytest.fixture
def load(tmp_path):
    def load(content):
        (path := tmp_path / "saved").write_bytes(content if isinstance(content, bytes) else content.encode())
        entities, warnings = manifests.load([path])
        assert not warnings
        return vars(Cluster(entities))

    return load


@pytest.mark.parametrize("form", SAVED)
def test_every_form_reads_alike(load, form):
    assert load(SAVED[form]) == vars(cluster_of(*DOCUMENTS))


@pytest.mark.parametrize(
    "dump", [yaml.safe_dump, lambda value: json.dumps(value, indent=4)], ids=["YAML", "JSON"]
)
def test_a_long_list_reads_as_its_items_do(load, dump):
    values = ("no", "1e5", "010", "a: b", "x" * 900, "- y", "#", "é")
    items = [
        obj(
            "Node",
            f"n{index}",
            labels={
                "a": values[index % len(values)],
                "b": "word " * 200,
                **({"inf": "x"} if index == 7 else {}),
            },
        )
        for index in range(2000)
    ]
    text = dump(LIST | {"items": items}).replace("a: 1e5", 'a: "1e5"')
    assert len(text) > 2 * MIB
    assert load(text) == vars(cluster_of(*items))


def test_a_folder_gives_its_manifests_and_dash_is_standard_input(tmp_path, monkeypatch):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "node").write_text(json.dumps(DOCUMENTS[0]))
    (tmp_path / "README.md").write_text("not: [yaml")
    (tmp_path / "Makefile").write_text("all:\n\ttrue")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(DOCUMENTS[1]).encode())))
    assert [each.name for each in manifests.load([tmp_path, "-"]).entities] == ["n1", "default/train"]


def test_generated_names_are_numbered(load):
    document = json.dumps(job() | {"metadata": {"generateName": "run-"}})
    assert list(load(document * 2)["workloads"]) == ["default/run", "default/run-2"]


NODE = "apiVersion: v1\nkind: Node\nmetadata:\n  name: a\n"
FAULTS = {
    "saved:6: Node a: it is also at": f"{NODE}---\n{NODE}",
    "saved:5: the key 'apiVersion' appears twice; put `---`": NODE + NODE,
    "saved:5: malformed YAML": f"{NODE}\tlabels: {{}}\n",
    "indented with spaces": f"{NODE}\tlabels: {{}}\n",
    "saved:4: this is an unrendered Helm template": NODE.replace(" a\n", " {{ .Values.name }}\n"),
    "saved:1: this is an unrendered Helm template": "{{- if .Values.on }}\n" + NODE + "{{- end }}\n",
    "Node a: metadata.labels[spot]: must be text": f"{NODE}  labels: {{spot: yes}}\n",
    "Node a: status.allocatable[memory]: '1GB'": f"{NODE}status: {{allocatable: {{memory: 1GB}}}}\n",
    "saved:1: Node: metadata.name: is missing": "apiVersion: v1\nkind: Node\n",
    "saved:1: kind: is missing": "budgetMs: 5\n",
    "not a Kubernetes object": "NAME   STATUS\nnode-1 Ready\n",
    "saved:1: this is a Markdown fence": f"```yaml\n{NODE}```\n",
    "no-break space": NODE.replace(": v1", ":\xa0v1"),
    "JSON has no comments": f"// saved today\n{JSON}",
    "malformed JSON": JSON[:-20],
    "gzip data is cut short": gzip.compress(JSON.encode())[:-20],
    "not UTF-8": YAML.encode("latin-1"),
    "try LowerPriority": json.dumps(
        obj("ClusterQueue", "q", {"preemption": {"withinClusterQueue": "Lowerpriority"}})
    ),
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_a_fault_is_named(load, complaint):
    with pytest.raises(InputError, match=re.escape(complaint)):
        load(FAULTS[complaint])


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("", "it is empty"),
        (NODE.replace("Node", "node"), "did you mean kind Node"),
        (NODE.replace("Node", "Job"), "did you mean kind Job of apiVersion batch/v1"),
    ],
)
def test_a_skipped_object_that_looks_relevant_gets_a_warning(tmp_path, text, warning):
    (tmp_path / "saved").write_text(text)
    entities, (given,) = manifests.load(tmp_path / "saved")
    assert (entities, warning in given) == ([], True)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"nowhere\.yaml: cannot be read"):
        manifests.load([tmp_path / "nowhere.yaml"])


@pytest.mark.parametrize("label", [BLOCK_LABEL, PARTITION_STATE_LABELS[-1]])
def test_labels_that_contradict_each_other_cost_only_their_partition(load, label):
    first, *rest = block("b0", cubes=2)
    jobs = tpu_job("first", "4x4x4"), tpu_job("second", "4x4x4")
    text = b"".join(
        manifests.dump_json(manifests.write_objects([relabel(first, {label: "DEGRADED"}), *rest]))
    )
    scheduler = Scheduler(Policy(), load(text)["nodes"].values())
    placed, waiting = scheduler.plan(jobs, NOW)
    assert (sorted(nodes_of(placed)), type(waiting.outcome)) == (hosts("b0c1"), Wait)
    assert "b0c0" in scheduler.warnings()[0]


def test_ids_that_start_like_numbers_stay_on_the_quick_path():
    ids = ["0b9475b1", "1e5f", "0x", "10.1.2.3", "4x4x4"]
    assert json.loads(quick_json("".join(["a:\n", *(f"- {each}\n" for each in ids)]).encode())) == {"a": ids}


@pytest.mark.parametrize(
    "text", ["a:\n- <<:\n    b: 0\n", "a:\n  inf: 1\n", "a:\n  no\n", 'a: "b\rc"\n', "a: b\x85\n"]
)
def test_what_the_quick_path_would_misread_is_left_to_the_careful_one(text):
    assert quick_json(text.encode()) is None
