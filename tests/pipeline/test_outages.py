"""Every service while Kafka or PostgreSQL is away, on servers of this module's own."""

import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.node import SimulatedNode
from tests.chaos.servers import killable_stack
from tests.support.recorded import assert_truth_matches
from tests.support.tables import gaps, wait_complete
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.integration, pytest.mark.long, pytest.mark.outside_ci]

FAULTY = [sys.executable, str(Path(__file__).parents[1] / "support/faulty_refractor.py")]
LIVENESS_SECONDS = 8


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    env = {"START_SLOT": "1001", "LIVENESS_SECONDS": str(LIVENESS_SECONDS)}
    with (
        SimulatedNode(SeededChain(1, 20), slot_seconds=0.2) as node,
        killable_stack(tmp_path_factory.mktemp("outages"), **env) as (stack, kafka, postgres),
    ):
        services = {
            name: stack.start(name, **node.env("grpc"))
            for name in ("ingest", "refractor", "writer", "api")
        }
        for process in services.values():
            process.wait_ready()
        wait_complete(stack, 1001)
        yield SimpleNamespace(node=node, stack=stack, kafka=kafka, postgres=postgres, **services)


def assert_they_wait(processes, since):
    """Not ready, yet live for longer than a stuck loop would be."""
    for process in processes:
        wait_for(lambda p=process: p.probe("/ready") == 503, "readiness to fail")
    wait_for(lambda: time.monotonic() > since + LIVENESS_SECONDS + 1)
    assert [process.probe("/health") for process in processes] == [200] * len(processes)


def assert_recovered(system, processes, dependency):
    node = system.node
    node.pause()
    node.advance(tip := node.chain.slots(node.tip + 1, node.tip + 10)[0])
    wait_complete(system.stack, tip)
    assert_truth_matches(system.stack, node.chain, range(1001, tip + 1))
    assert gaps(system.stack) == []
    node.resume()
    for process in processes:
        assert process.wait_ready().probe("/health") == 200
        assert process.output.count(f"{dependency} is unavailable") == 1, process.output
        assert "Traceback" not in process.output


def test_without_kafka_services_wait_say_so_once_and_recover(system):
    stack = system.stack
    late, stopped = (stack.start("refractor", program=FAULTY, FAULT="slow start") for _ in range(2))
    for process in (late, stopped):
        process.wait_output("starting")
    system.kafka.kill()
    since = time.monotonic()
    (stack.folder / "go").touch()  # these two make their first connection during the outage
    waiting = [system.ingest, system.refractor, system.writer, late]
    assert_they_wait(waiting, since)
    assert system.api.probe("/ready") == system.api.probe("/api/stats") == 200
    assert stopped.stop() == 0

    system.kafka.start()
    assert_recovered(system, waiting, "Kafka")


def test_without_postgresql_the_writer_waits_the_api_answers_and_the_rest_go_on(system):
    system.postgres.kill()
    since, received = time.monotonic(), system.ingest.metric("indexer_tx_received_total")
    for path, status in (("/api/stats", 500), ("/api/transactions", 500), ("/ready", 503)):
        reply = system.api.http.get(path)
        assert (reply.status_code, reply.json()["status"]) == (status, status)
        assert reply.json().keys() == {"error", "status"}
    assert_they_wait([system.writer, system.api], since)
    assert system.ingest.metric("indexer_tx_received_total") > received
    assert system.ingest.probe("/ready") == system.refractor.probe("/ready") == 200

    system.postgres.start()
    assert_recovered(system, [system.writer, system.api], "PostgreSQL")
    assert system.api.http.get("/api/stats").json()["total_transactions"] > 0
