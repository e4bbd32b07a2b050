"""The real API server behaves as the in-memory one does in tests/testbed/test_api_server.py."""

import pytest

from slicewright.kube.api import connect
from tests.testbed.api_behaviours import BUDGETS, LEASES, ApiBehaviours

pytestmark = pytest.mark.e2e


class TestReal(ApiBehaviours):
    @pytest.fixture
    async def api(self, plane):
        async with connect(plane.admin_kubeconfig) as api:
            yield api
        plane.kube.collections |= dict.fromkeys([BUDGETS, LEASES])
        plane.reset()

    @pytest.fixture
    def has_controllers(self):
        return True
