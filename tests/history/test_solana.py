"""History on Solana, through real services that began at slot 1200 of a longer chain."""

import json
from types import SimpleNamespace

import pytest

from prism_core import topics
from prism_core.errors import PrismError
from prism_dev.simulator.build import DOLLAR, address, token_transfer
from prism_dev.simulator.node import SimulatedNode
from prism_domain.retention.drop import drop_range
from prism_domain.store.partitions import Range
from prism_history.steps import wait_for_history
from prism_ops import watch
from prism_runtime.postgres.connection import connect
from tests.support.history import ANN, Past, blocks_fetched, closing, pay
from tests.support.serving import get, serve
from tests.support.stack import settings_of
from tests.support.tables import snapshot, status, wait_complete
from tests.support.waiting import wait_for, wait_until_equal

pytestmark = pytest.mark.long

SHOP, TILL, BUSY, SHY, GONE, IDLE = map(address, ("shop", "till", "busy", "shy", "gone", "idle"))
COIN = address("coin")
FIRST, START, TIP = 900, 1200, 1260
BUSY_SLOTS = range(1100, 1140)
EVENTS = {
    950: [pay(SHOP, 1)],  # before what is asked for
    1010: [pay(SHOP, 2), pay(TILL, 20)],
    1020: [pay(SHOP, 3, mint=DOLLAR)],
    1030: [pay(SHOP, 4, mint=COIN)],  # into an account that is closed in the raw topic's time
    1040: [pay(SHY, 30)],
    1050: [pay(GONE, 40)],
    1199: [pay(SHOP, 5)],  # the parent of ingest's first block
    1210: [pay(SHOP, 6, mint=DOLLAR)],
    1215: [closing(SHOP, token_transfer(ANN, SHOP, 4, mint=COIN))],
    1255: [pay(SHOP, 7)],  # not final
} | {slot: [pay(BUSY, slot)] for slot in BUSY_SLOTS}


@pytest.fixture(scope="module")
def world(shared_stack):
    stack, chain = shared_stack, Past(FIRST, TIP, EVENTS)
    with SimulatedNode(chain, tip=TIP, finality_lag=10) as node:
        stack.env |= node.env("poll") | {"INDEX_SCOPE": "watched", "PARTITION_SLOTS": "100"}
        stack.start_pipeline()
        stack.start("ingest", START_SLOT=START)
        wait_complete(stack, TIP)
        with serve(stack) as http:
            yield SimpleNamespace(stack=stack, node=node, http=http)


def paid(world, wallet, http=None, **params):
    page = get(http or world.http, "/api/payments", to=wallet, **params)
    amounts = sorted(int(row["amount"]) for row in page["data"])
    return amounts, page["complete_from"], page["complete_through"]


def history_of(world, wallet):
    return get(world.http, f"/api/watch/{wallet}")["history"]


def fetch(world, wallet, first, **env):
    settings = settings_of(world.stack.env | env)
    wait_for_history(settings, watch.add(settings, {wallet: None}, None, first)[0])


def test_with_no_worker_the_command_gets_the_past_from_raw_blocks_and_then_by_address(world):
    stack, node, asked = world.stack, world.node, len(world.node.requests)
    node.faults.signatures_a_page, node.faults.retry_after = 2, 0.01
    node.faults.rate_limit_every = 9

    output = stack.run("watch", "add", SHOP, TILL, "--from", 1000, "--wait")

    node.faults.rate_limit_every = 0
    assert "The history from 1000 can be read" in output
    assert paid(world, SHOP) == ([2, 3, 4, 5, 6, 7], 1000, TIP)
    assert paid(world, TILL) == ([20], 1000, TIP)
    assert set(blocks_fetched(node, asked)) == {1010, 1020, 1030, 1199}
    assert len(blocks_fetched(node, asked)) <= 6  # some were refused with 429
    page = get(world.http, "/api/payments", to=SHOP)
    assert page["history"] == [
        {"from": 1000, "through": START - 1, "proof": "search by address"},
        {"from": START, "through": TIP, "proof": "raw blocks"},
    ]
    assert [row["finalized"] for row in page["data"]] == [False] + [True] * 5
    assert paid(world, SHOP, finalized=True) == ([2, 3, 4, 5, 6], 1000, 1250)
    assert paid(world, SHOP, finalized=False)[0] == [7]
    assert paid(world, SHOP, to_slot=1025) == ([2, 3], 1000, TIP)
    assert paid(world, SHOP, reference=ANN) == ([], 1000, TIP)
    assert (page["other_credits_from"], page["other_credits_through"]) == (1000, TIP)
    books = get(world.http, f"/api/addresses/{SHOP}/statement", mint=DOLLAR, from_slot=1000)
    changes = [line["change"] for line in books["data"] if line["kind"] == "change"]
    assert (changes, books["complete"]) == (["3", "6"], False)  # no reconciler runs

    assert paid(world, ANN)[1:] == (None, None)
    assert stack.value("SELECT count(*) FROM memos WHERE memo = 'noise'") == 0
    assert (status(stack)["complete_through"], status(stack)["gaps"]) == (TIP, [])
    origins = stack.query("SELECT DISTINCT height < 1200 AS old, origin FROM block_events")
    assert {(row["old"], row["origin"]) for row in origins} == {(True, "fetch"), (False, "ingest")}
    open_claims = "SELECT count(*) FROM final_blocks WHERE NOT stored AND height < 1100"
    assert stack.value(open_claims) == 0
    listed = json.loads(stack.run("watch", "list", "--json").splitlines()[0])
    done = {"from": 1000, "state": "done", "progress": 1, "complete_from": 1000, "detail": None}
    assert listed["history"] == history_of(world, SHOP) == done
    assert listed["watched_from"] is None


@pytest.mark.outside_ci
def test_a_killed_worker_goes_on_and_a_removed_wallet_stops(world):
    stack, node, asked = world.stack, world.node, len(world.node.requests)
    worker = stack.start("history", RPC_CONCURRENCY=1).wait_ready()
    node.faults.rpc_delay = 0.03
    watch.add(stack.settings, {BUSY: None}, None, 1000)
    wait_for(lambda: len(blocks_fetched(node, asked)) >= 15)
    assert worker.metric("indexer_history_requests") == 1
    worker.kill()
    assert history_of(world, BUSY)["state"] == "running"
    assert paid(world, BUSY)[1] >= START - 1
    wait_for(lambda: len(paid(world, BUSY)[0]) >= 12)

    node.faults.rpc_delay = 0
    worker = stack.start("history")
    wait_until_equal(lambda: paid(world, BUSY, limit=100), (list(BUSY_SLOTS), 1000, TIP))
    assert len(blocks_fetched(node, asked)) <= len(BUSY_SLOTS) + 6
    wait_until_equal(lambda: history_of(world, BUSY)["state"], "done")

    node.faults.rpc_down = True
    watch.add(stack.settings, {GONE: None}, None, 1000)
    wait_until_equal(lambda: (history_of(world, GONE) or {}).get("state"), "retrying")
    assert "Service unavailable" in history_of(world, GONE)["detail"]
    watch.remove(stack.settings, [GONE], None)
    node.faults.rpc_down = False
    worker.wait_output("stopped: its wallets were removed")
    assert paid(world, GONE)[0] == []
    assert worker.stop() == 0


def test_a_node_that_does_not_reach_back_proves_only_what_it_has(world):
    world.node.faults.indexed_from = 1100
    with pytest.raises(PrismError, match="index of addresses does not reach slot 1000"):
        fetch(world, SHY, 1000)
    assert paid(world, SHY)[1] >= START - 1
    assert history_of(world, SHY)["state"] == "failed"

    world.node.faults.indexed_from = 0
    with pytest.raises(PrismError, match=f"no block before slot {FIRST}"):
        fetch(world, SHY, 5)
    assert paid(world, SHY) == ([30], FIRST, TIP)

    fetch(world, IDLE, 1000, RETENTION_SLOTS=100)  # which limits only the bulk
    assert paid(world, IDLE) == ([], 1000, TIP)


@pytest.mark.outside_ci
def test_verify_and_rebuild_leave_history_as_it_is_and_a_new_database_claims_it_too(world):
    stack, expected = world.stack, paid(world, SHOP)
    before = snapshot(stack, less=["rules_version"])
    assert "0 differences" in stack.run("verify", "--from", 1100, "--to", 1105)
    stack.run("rebuild", "--from-raw", INDEX_SCOPE="watched")
    assert snapshot(stack, less=["rules_version"]) == before
    wait_until_equal(lambda: paid(world, SHOP), expected)

    fresh = stack.new_database()
    stack.run("rebuild", DATABASE_URL=fresh)
    with serve(stack, DATABASE_URL=fresh) as http:
        assert paid(world, SHOP, http) == expected
        assert get(http, f"/api/watch/{SHOP}")["history"]["state"] == "done"
        assert len(get(http, "/api/entries", wallet=SHOP, to_slot=START - 1)["data"]) >= 3
    assert any(entry.HasField("history_segment") for entry in stack.records(topics.JOURNAL))


def test_a_lost_row_takes_the_claim_with_it_and_retention_does_not(world):
    stack = world.stack
    stack.query("DELETE FROM memos WHERE slot = 1020")
    wait_until_equal(lambda: paid(world, SHOP)[1], 1021)
    assert history_of(world, SHOP)["state"] == "expired"
    stack.run("verify", "--from", 1020, "--to", 1020, "--repair")
    wait_until_equal(lambda: paid(world, SHOP)[1], 1000)

    with connect(stack.settings) as connection:
        drop_range(connection, Range(0, 1000, 1100))
    assert paid(world, SHOP) == ([2, 3, 4, 5, 6, 7], 1000, TIP)
    assert history_of(world, SHOP)["complete_from"] == 1000
    assert status(stack)["gaps"] == []
