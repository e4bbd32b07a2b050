"""One control plane serves all the tests. Each has its own service and scheduler, and an empty cluster."""

import pytest

from tests.e2e.cluster import E2eCluster
from tests.e2e.control_plane import control_plane


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("control-plane")) as started:
        yield started


@pytest.fixture
def cluster(plane, tmp_path):
    cluster = E2eCluster(plane, tmp_path)
    try:
        yield cluster
    finally:
        cluster.stop()
        for replica in cluster.release.replicas:
            print(f"{replica.log}:\n{replica.log.read_text()}")
        faults = cluster.faults()
        plane.reset()
    assert not faults, "\n".join(faults)
