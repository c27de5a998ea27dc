from types import SimpleNamespace

import pytest

from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.node import SimulatedNode
from tests.chaos.servers import killable_stack
from tests.support.health import wait_healthy
from tests.support.receiver import LOOPBACK


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    """Every service, on servers of the module's own."""
    with (
        SimulatedNode(SeededChain(1, 10), slot_seconds=0.4) as node,
        killable_stack(tmp_path_factory.mktemp("system"), START_SLOT="1001") as servers,
    ):
        stack, kafka, postgres = servers
        names = ("ingest", "refractor", "writer", "history", "notifier", "api")
        env = node.env("grpc") | {"WEBHOOK_PRIVATE_HOSTS": LOOPBACK}
        services = {name: stack.start(name, **env) for name in names}
        http = services["api"].wait_ready().http
        wait_healthy(http)
        yield SimpleNamespace(
            node=node, stack=stack, kafka=kafka, postgres=postgres, http=http, **services
        )
