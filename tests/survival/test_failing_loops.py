"""A loop that keeps failing while the servers work is not alive, and the status names it."""

import sys
from pathlib import Path

import pytest

from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.node import SimulatedNode
from tests.support.health import wait_healthy, wait_problem
from tests.support.waiting import wait_until_equal

FAULTY = [sys.executable, str(Path(__file__).parents[1] / "support/faulty_service.py")]


@pytest.mark.parametrize(
    ("service", "fault", "problem"),
    [
        ("ingest", "rules", "ingest has stopped: it is stuck at publishing solana (the control"),
        ("writer", "rules", "the writer has stopped: it is stuck at rules ("),
        ("writer", "retention", "the writer has stopped: it is stuck at retention (injected)"),
        ("writer", "lag", "the writer has stopped: it is stuck at lag (injected)"),
    ],
)
def test_it_fails_liveness_and_is_named_with_its_cause(stack, service, fault, problem):
    with SimulatedNode(SeededChain(1, 5), slot_seconds=0.4) as node:
        env = node.env("grpc")
        faulty = stack.start(service, program=FAULTY, FAULT=fault, LIVENESS_SECONDS=8, **env)
        for other in {"ingest", "refractor", "writer"} - {service}:
            stack.start(other, **env)
        http = stack.start("api").wait_ready().http
        wait_healthy(http)

        (stack.folder / fault).touch()
        assert "injected" in wait_problem(http, problem)["problems"][0]
        # A restart would only interrupt the rows, since each round of retention starts afresh.
        assert faulty.probe("/health") == (200 if fault == "retention" else 503)
        faulty.wait_output("no progress: it is stuck at")

        if fault != "lag":  # that thread has ended, and liveness asks for a restart
            (stack.folder / fault).unlink()
            wait_until_equal(lambda: faulty.probe("/health"), 200)
            wait_healthy(http)
