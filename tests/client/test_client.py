"""What the client adds to the calls: splitting, and its errors."""

import pickle

import grpc
import pytest

from slicewright.client import Client, ServiceError, calls
from slicewright.service import serve_in_thread
from tests.builders import job, rack, running
from tests.runtime.harness import documents


def test_a_sync_of_many_messages_is_one_revision(monkeypatch):
    monkeypatch.setattr(calls, "_SYNC_MESSAGE_BYTES", 500)
    with serve_in_thread() as server, Client(server.grpc_address) as client:
        assert client.sync(iter(documents(rack("r", 20)))).revision == 1
        assert len(server.engine.cluster.nodes) == 20


def test_a_source_that_fails_half_way_raises_its_own_error_and_sends_nothing():
    def source():
        yield from documents(rack("r"))
        raise OSError("the disk went away")

    with serve_in_thread() as server, Client(server.grpc_address) as client:
        with pytest.raises(OSError, match="disk"):
            client.sync(source(), replace=True)
        assert client.ping().revision == 0


def test_a_server_that_has_stopped_is_unavailable_and_the_next_has_a_new_epoch():
    with serve_in_thread() as server:
        client = Client(server.grpc_address)
        epoch = client.ping().epoch
    with client, pytest.raises(ServiceError, match=r"^UNAVAILABLE: ") as caught:
        client.ping()
    assert pickle.loads(pickle.dumps(caught.value)).code is grpc.StatusCode.UNAVAILABLE
    with serve_in_thread() as server, Client(server.grpc_address) as client:
        assert client.ping().epoch != epoch


def test_unevaluated_constraints_and_victim_uids_cross_the_wire():
    urgent, bound = job("urgent", priority=1), job("bound", priority=1, unevaluated=("a volume",))
    with serve_in_thread() as server, Client(server.grpc_address) as client:
        client.sync(documents([*rack("r", 1), running(job("old", uid="u1"), ["r1"])]))
        preempts, waits = client.plan([urgent, bound], each=True).decisions
    assert [each.uid for each in preempts.outcome.victims] == ["u1"]
    assert "a volume" in waits.outcome.message
    assert (waits.unevaluated, waits.proof.optimal, waits.proof.conditional) == (("a volume",), False, True)
