"""One control plane serves all the tests. Each has its own service and scheduler, and an empty cluster."""

import pytest

from tests.e2e.cluster import Scene
from tests.e2e.control_plane import control_plane


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("control-plane")) as started:
        yield started


@pytest.fixture
def scene(plane, tmp_path):
    scene = Scene(plane, tmp_path)
    try:
        yield scene
    finally:
        scene.stop()
        for replica in scene.release.replicas:
            print(f"{replica.log}:\n{replica.log.read_text()}")
        faults = scene.faults()
        plane.reset()
    assert not faults, "\n".join(faults)
