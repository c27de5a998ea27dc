"""A user's day with decoders, on running services and both chains."""

import json
import time
from types import SimpleNamespace

import duckdb
import pytest

from prism_core import topics
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.evm import market as contract
from prism_dev.simulator.evm.chain import EvmChain
from prism_dev.simulator.evm.node import CHAIN_ID, SimulatedEvmNode
from prism_dev.simulator.node import SimulatedNode
from prism_dev.simulator.solana import market as program
from tests.support.decoders import (
    assert_contract_rows,
    assert_program_rows,
    complete,
    entry,
    table,
    wait_covers,
)
from tests.support.history import blocks_fetched
from tests.support.receiver import LOOPBACK, Receiver
from tests.support.tables import snapshot, wait_complete
from tests.support.waiting import wait_for

pytestmark = pytest.mark.long

SOLD = "evt_item_sold"
TABLES = [*(f"market.{name}" for name in program.TABLES), f"sales.{SOLD}"]


@pytest.fixture(scope="module")
def world(shared_stack):
    """Under an empty watch list, with 30 blocks of each chain before the first start."""
    stack, evm = shared_stack, SimpleNamespace(chain=EvmChain(1, 12, int(time.time()), 1), tip=35)
    with (
        SimulatedNode(SeededChain(1, 40), tip=1040, finality_lag=4) as node,
        SimulatedEvmNode(evm.chain, lambda: evm.tip) as evm_node,
    ):
        stack.env |= node.env("grpc") | {"EVM_RPC_ENDPOINT": evm_node.url, "INDEX_SCOPE": "watched"}
        stack.env |= {"START_SLOT": "1030", "EVM_START_BLOCK": "30", "PARTITION_SLOTS": "100"}
        stack.env |= {"WEBHOOK_PRIVATE_HOSTS": LOOPBACK}
        stack.start_pipeline()
        for service in [stack.start(name) for name in ("ingest", "history", "notifier")]:
            service.wait_ready()
        world = SimpleNamespace(stack=stack, node=node, evm=evm)
        grow(world, 1042, 36)
        yield world


def grow(world, slot, number):
    world.node.advance(slot)
    world.evm.tip = number
    wait_complete(world.stack, world.node.chain.latest(slot))
    wait_complete(world.stack, number, CHAIN_ID)


def test_history_comes_from_the_raw_topic_and_then_from_the_node(world):
    stack, asked = world.stack, len(world.node.requests)
    own = snapshot(stack)
    said = stack.run(
        "decoder", "add", program.IDL_FILE, "--name", "market", "--from", 1005, "--wait"
    )
    assert "market.evt_order_filled" in said
    assert complete(stack, "market") == (world.node.chain.latest(1004) + 1, 1042)
    assert_program_rows(stack, "market", world.node.chain, range(1005, 1043))
    assert max(blocks_fetched(world.node, asked)) < 1030

    stack.run(
        "decoder",
        "add",
        contract.ABI_FILE,
        "--name",
        "sales",
        "--address",
        contract.ADDRESS,
        "--from",
        10,
    )
    wait_for(lambda: entry(stack, "sales").history[0].progress > 0.9, "all but block 29")
    assert (complete(stack, "sales", SOLD), entry(stack, "sales").problems) == ((30, 36), [])
    assert snapshot(stack) == own
    grow(world, 1042, 37)  # which makes it final
    wait_covers(stack, 10, 37, "sales", SOLD)
    assert_contract_rows(stack, "sales", world.evm.chain, range(10, 38))
    assert entry(stack, "sales").history[0].state == "done"


def test_later_blocks_follow_a_reorg_and_reach_a_webhook(world):
    stack, evm = world.stack, world.evm
    with Receiver() as receiver:
        receiver.subscribe(stack, f"sales.{SOLD}")
        grow(world, 1050, 40)  # block 40 is an orphan at first
        orphaned = {row["tx_hash"] for row in contract.truth(evm.chain, 40, True)[SOLD]}

        def told(step):
            events = [e["data"] for e in receiver.events() if e["type"] == f"sales.{SOLD}.{step}"]
            return {data["tx_hash"] for data in events if data["block_number"] == 40}

        wait_for(lambda: told("confirmed") == orphaned, "the orphan's events")
        grow(world, 1060, 55)
        final = {row["tx_hash"] for row in contract.truth(evm.chain, 40)[SOLD]}
        wait_for(lambda: (told("withdrawn"), told("finalized")) == (orphaned, final), "the rest")
    assert orphaned and final and not receiver.forged
    wait_covers(stack, 10, 55, "sales", SOLD)
    wait_covers(stack, 1005, world.node.chain.latest(1060), "market")
    assert_contract_rows(stack, "sales", evm.chain, range(10, 56))
    assert_program_rows(stack, "market", world.node.chain, range(1005, 1061))
    assert not stack.count("dead_letters")


def test_deleted_rows_come_back_by_themselves(world):
    stack, before = world.stack, snapshot(world.stack, TABLES)
    stack.query("DELETE FROM market.evt_order_filled WHERE slot % 10 = 0")
    wait_covers(stack, 1005, world.node.chain.latest(1060), "market")
    assert snapshot(stack, TABLES) == before


def test_verify_finds_and_repairs_a_changed_row(world):
    stack, before = world.stack, snapshot(world.stack, TABLES)
    slot = stack.value("SELECT min(slot) FROM market.call_place_order WHERE slot > 1031")
    span = "--from", 1031, "--to", 1045
    stack.query("UPDATE market.call_place_order SET amount = 1 WHERE slot = %s", slot)
    assert f"{slot}: market.call_place_order: " in stack.run("verify", *span, expect=1)
    assert "Repaired 1 of 1" in stack.run("verify", *span, "--repair")
    assert snapshot(stack, TABLES) == before


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_export_has_the_exact_amounts_and_its_range(world, tmp_path, suffix):
    path = tmp_path / f"sold.{suffix}"
    record = json.loads(world.stack.run("export", f"sales.{SOLD}", "--out", path, "--json"))
    assert (record["complete"], record["from"], record["to"]) == (True, 10, 47)
    source = f"read_csv('{path}', all_varchar = true)" if suffix == "csv" else f"'{path}'"
    prices = [int(price) for (price,) in duckdb.sql(f"SELECT price FROM {source}").fetchall()]
    truth = (contract.truth(world.evm.chain, number)[SOLD] for number in range(10, 48))
    assert prices == [row["price"] for rows in truth for row in rows]


@pytest.mark.parametrize("how", [(), ("--from-raw",)], ids=["topics", "raw"])
def test_a_rebuild_into_an_empty_database_gives_the_same_tables(world, how):
    stack, url = world.stack, world.stack.env["DATABASE_URL"]
    before, listed = snapshot(stack, TABLES), [table(stack, "market"), table(stack, "sales", SOLD)]
    stack.env["DATABASE_URL"] = stack.new_database()
    try:
        stack.run("rebuild", *how)
        assert snapshot(stack, TABLES) == before
        assert [table(stack, "market"), table(stack, "sales", SOLD)] == listed
    finally:
        stack.env["DATABASE_URL"] = url


def test_a_removed_decoder_keeps_its_tables_until_they_are_dropped(world):
    stack, before = world.stack, snapshot(world.stack, TABLES[:-1])
    covered = complete(stack, "market")
    assert "Its tables stay" in stack.run("decoder", "remove", "market")
    grow(world, 1070, 56)
    assert (snapshot(stack, TABLES[:-1]), complete(stack, "market")) == (before, covered)
    assert "market: removed" in stack.run("decoder", "list")
    assert max(record.height for record in stack.records(topics.DECODED)) <= 1060
    stack.run("decoder", "remove", "market", "--drop")
    assert [
        json.loads(line)["name"] for line in stack.run("decoder", "list", "--json").splitlines()
    ] == ["sales"]
