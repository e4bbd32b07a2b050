"""The in-memory API server behaves as the real one does in tests/e2e/test_api_behaviours.py."""

import pytest

from slicewright.kube.api import ApiError
from tests.e2e.objects import priority_classes
from tests.testbed.api_behaviours import DRY_RUN, PODS, ApiBehaviours, eviction, refused, start_pod
from tests.testbed.api_server import ApiServer


class TestInMemory(ApiBehaviours):
    @pytest.fixture
    def api(self):
        server = ApiServer(without=("SparkApplication",))
        for each in priority_classes():
            server.create(each)
        server.compact()
        return server.connect("test").api

    @pytest.fixture
    def has_controllers(self):
        return False


async def test_a_webhook_is_asked_on_a_dry_run_too():
    def deny_evictions(new, old):
        if new["kind"] == "Eviction":
            raise ApiError(403, f"{old['metadata']['name']} stays")

    server = ApiServer()
    server.admit.append(deny_evictions)
    await start_pod(api := server.connect("test").api)
    await refused(api.call("POST", f"{PODS}/p/eviction", eviction(), DRY_RUN), 403, "p stays")
