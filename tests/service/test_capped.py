"""Input far past the limits, sent to a server whose memory and processor time are capped."""

import gzip
import json
import sys

import grpc
import psutil
import pytest

from slicewright.client import Client
from slicewright.model import Invalid, Wait
from slicewright.service import limits
from slicewright.v1 import scheduler_pb2 as pb
from slicewright.v1.scheduler_pb2_grpc import SchedulerStub
from slicewright.v1.workload_pb2 import Workload
from tests.builders import job, nodes_of, pods, rack
from tests.runtime.harness import batch_job, documents
from tests.service.harness import fetch, refused, serve_process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps another process, as only Linux can")

MORE_BYTES, MORE_SECONDS = 2**30, 60


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serve_process(tmp_path_factory.mktemp("capped")) as started:
        process = psutil.Process(started.process.pid)
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + MORE_BYTES,) * 2)
        process.rlimit(psutil.RLIMIT_CPU, (round(sum(process.cpu_times()[:2])) + MORE_SECONDS,) * 2)
        yield started


@pytest.fixture
def client(served):
    """Yield a client, then check that the server is as it was and still decides."""
    with Client(served.grpc_address) as connected:
        revision = connected.sync(documents(rack("r")), replace=True).revision
        yield connected
        plan = connected.plan(job("after"))
        assert (plan.revision, nodes_of(plan.decisions[0])) == (revision, ["r1"])
    assert "Traceback" not in served.log.read_text()


def aliases(levels):
    """Return YAML of a few hundred bytes that expands to ten to the power of `levels` values."""
    lines = [f"l{level + 1}: &l{level + 1} [{', '.join([f'*l{level}'] * 10)}]" for level in range(levels)]
    return "\n".join(["apiVersion: v1", "kind: Node", "metadata: {name: n}", "l0: &l0 x", *lines])


TEXTS = {
    "aliases": aliases(12),
    "nested YAML": "a: " + "[" * 10**6 + "]" * 10**6,
    "nested JSON": '{"a":' * 10**6 + "1" + "}" * 10**6,
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_that_would_explode_is_refused_by_every_kind_of_call(client, name):
    text = TEXTS[name]
    for call in (
        lambda: client.sync(text),
        lambda: client.plan(manifests=text),
        lambda: client._stub.Filter(pb.PodRequest(manifest=text)),
    ):
        with refused("RESOURCE_EXHAUSTED", "limit"):
            call()


def test_a_compressed_message_counts_at_its_full_size(served, client):
    request = pb.PlanRequest(manifests=[" " * 2 * limits.MAX_MESSAGE_BYTES])
    with grpc.insecure_channel(served.grpc_address) as channel, refused("RESOURCE_EXHAUSTED"):
        SchedulerStub(channel).Plan(request, compression=grpc.Compression.Gzip)


def test_a_compressed_body_counts_at_its_full_size(served, client):
    body, headers = gzip.compress(b" " * 2 * limits.MAX_MESSAGE_BYTES, 1), {"Content-Encoding": "gzip"}
    assert fetch(served.http_address, "/extender/filter", method="POST", body=body, headers=headers)[0] == 413


def test_a_workload_at_the_limit_is_decided_and_one_past_it_is_invalid(client):
    [most] = client.plan(job("most", pods(10**6))).decisions
    [more] = client.plan(manifests=json.dumps(batch_job("more", pods=2**31 - 1))).decisions
    assert (type(most.outcome), type(more.outcome)) == (Wait, Invalid)
    assert "limit" in more.outcome.message


def test_a_message_of_millions_of_parts_is_refused(served, client):
    many = 2_000_000
    with refused("RESOURCE_EXHAUSTED", "manifests"):
        client._stub.Plan(pb.PlanRequest(manifests=[""] * many))
    one_pod_set = Workload(pod_sets=[{}]).SerializeToString()
    workload = Workload.FromString(Workload(name="a").SerializeToString() + one_pod_set * many)
    [decision] = client._stub.Plan(pb.PlanRequest(workloads=[workload])).decisions
    assert "limit" in decision.invalid.message
