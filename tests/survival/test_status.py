"""Whatever stands still, the status names it."""

import pytest

from prism_dev.simulator.build import address
from prism_ops import watch
from tests.support.freezing import frozen
from tests.support.health import wait_healthy, wait_problem
from tests.support.serving import get
from tests.support.tables import wait_complete
from tests.support.waiting import wait_for

pytestmark = pytest.mark.integration


def assert_heals(system):
    wait_complete(system.stack, system.node.tip)
    assert wait_healthy(system.http)["complete_from"] == 1001


@pytest.mark.parametrize("stage", ["ingest", "refractor", "writer", "history", "notifier", "Kafka"])
def test_a_frozen_stage_is_named(system, stage):
    pid = system.kafka.pid if stage == "Kafka" else getattr(system, stage).popen.pid
    with frozen(pid):
        found = wait_problem(system.http, f"{stage} has stopped")
        assert [problem for problem in found["problems"] if "has stopped" in problem][1:] == []
        assert found["age_seconds"] > 3 or stage in ("history", "notifier")
        assert f"{stage} has stopped" in system.stack.run("status", expect=1)
    assert_heals(system)


def test_only_the_reconciler_at_work_speaks_for_a_chain_and_it_is_missed_once_stopped(system):
    stack, env = system.stack, system.node.env("grpc")
    first = stack.start("reconciler", **env)
    wait_for(lambda: stack.count("reports WHERE stage = 'reconciler'"), "its report")
    watch.add(stack.settings, {address("shop"): None}, None, None)
    standby = stack.start("reconciler", **env).wait_ready()
    with frozen(first.popen.pid):
        wait_problem(system.http, "the reconciler has stopped: it last reported")
    first.kill()
    assert_heals(system)
    silent = "reports WHERE stage = 'reconciler' AND heard_at < now() - interval '10 s'"
    wait_for(lambda: stack.count(silent), "the killed one's report to grow old")
    assert standby.stop() == 0
    wait_problem(system.http, "the reconciler has stopped")
    stack.run("watch", "remove", address("shop"))
    assert_heals(system)


def test_a_silent_source_is_named_and_its_range_says_how_far_it_reaches(system):
    system.node.pause()
    found = wait_problem(system.http, "the source has stopped: no new block")
    assert found["sources"][0]["state"] == "stalled"
    page = get(system.http, "/api/payments", to="1" * 32)
    (last,) = get(system.http, "/api/blocks", to_slot=page["complete_through"], limit=1)["data"]
    assert page["complete_until"] == last["block_time"] is not None
    wait_for(lambda: system.writer.metric("indexer_healthy") == 0, "the gauge")
    system.node.resume()
    assert_heals(system)


def test_a_frozen_postgresql_is_named(system):
    with frozen(system.postgres.pid):
        reply = system.http.get("/api/status")
        assert (reply.is_server_error, "database is unavailable" in reply.text) == (True, True)
        assert "prism: PostgreSQL: " in system.stack.run("status", expect=1)
    assert_heals(system)
