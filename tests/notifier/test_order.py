"""Nothing that a webhook is sent takes back what it was told later."""

import json
from datetime import UTC, datetime

import pytest

from prism_core.pb.pipeline_pb2 import ORIGIN_INGEST
from prism_decode.rules import Rules
from prism_domain.events.event import Block, save_events, table_event
from prism_domain.events.expiry import expire_some
from prism_domain.events.replay import replay_some
from prism_domain.events.webhooks import requests
from prism_domain.events.webhooks.listing import Attempt
from prism_notifier.delivery.outbox import Outbox, Result
from prism_runtime.postgres.connection import connect
from tests.domain.events.test_events import add_to_list, brief, pay
from tests.support import evm_blocks as evm
from tests.support.serving import get
from tests.support.storing import decoded, finalize, through, withdrawal

NOW = datetime.now(UTC)


def deliver(till):
    """The steps of the events that a courier would send, in order."""
    till.announce()
    sent, results, outbox = [], [], Outbox()
    accepted = Attempt(at=NOW, status=200, error=None, duration_ms=1)
    with connect(till.stack.settings) as connection:
        for _ in range(12):
            ((number, orders),) = outbox.exchange(connection, results, {}).items()
            results = [Result(number, parcel.event, 0, accepted, 0) for parcel in orders.parcels]
            sent += [json.loads(parcel.body)["type"].split(".")[-1] for parcel in orders.parcels]
    return sent


def replay(till, webhook, since=None):
    requests.replay(till.store.connection, webhook, since)
    while replay_some(till.store.connection):
        pass
    return deliver(till)


def park(till, step):
    till.announce()
    chosen = "SELECT sequence FROM events WHERE split_part(type, '.', -1) = %s"
    till.stack.query(f"UPDATE deliveries SET state = 'parked' WHERE event IN ({chosen})", step)


def mine(till, number, *amounts, fork="", revision=0, final=False):
    paid = [evm.sent(f"{wei}", evm.SHOP, wei) for wei in amounts]
    block = evm.block(7, number, paid, fork=fork, revision=revision)
    block.header.origin = ORIGIN_INGEST
    through(till.stack, till.store, decoded(till.stack, block, Rules(version=2)))
    till.announce()
    if final:
        finalize(till.store, number, block.header.hash, chain_id=7)
        through(till.stack, till.store)
        till.announce()


def move_on_evm(till):
    add_to_list(till, evm.SHOP, "shop")
    mine(till, 5, 1, fork="x")
    mine(till, 5, revision=1)
    mine(till, 6, 1, final=True)


def move_on_solana(till):
    till.block()
    orphan = till.block(moved := pay(till, 7))
    till.announce()
    through(till.stack, till.store, withdrawal(till.stack, orphan, 1))
    till.slot = 100
    till.settle(till.block(moved, slot=102))


@pytest.mark.parametrize("move", [move_on_evm, move_on_solana])
def test_a_replay_leaves_out_the_block_that_a_finalized_payment_was_moved_from(
    till, receiver, move
):
    webhook = receiver.subscribe(till.stack, "payment")
    move(till)
    assert deliver(till) == ["confirmed", "withdrawn", "confirmed", "finalized"]
    assert replay(till, webhook, datetime(2000, 1, 1, tzinfo=UTC)) == ["confirmed", "finalized"]


@pytest.mark.parametrize("step", ["confirmed", "withdrawn"])
def test_a_parked_event_is_not_sent_after_a_later_one_of_its_payment(till, receiver, step):
    webhook = receiver.subscribe(till.stack, "payment")
    move_on_evm(till)
    park(till, step)
    assert deliver(till)[-1] == "finalized"
    assert replay(till, webhook) == []
    assert get(till.http, f"/api/webhooks/{webhook}/deliveries", state="superseded")["total"]


def test_expiry_keeps_the_event_that_supersedes_a_parked_one(till, receiver):
    webhook = receiver.subscribe(till.stack, "payment")
    move_on_evm(till)
    park(till, "withdrawn")
    deliver(till)
    till.stack.query("UPDATE notifier SET published_through = (SELECT max(sequence) FROM events)")
    expire_some(till.store.connection, 0, 0)
    assert replay(till, webhook) == []


def test_a_parked_confirmation_does_not_revive_a_withdrawn_payment(till, receiver):
    add_to_list(till, evm.SHOP, "shop")
    webhook = receiver.subscribe(till.stack, "payment")
    mine(till, 5, 1, fork="x")
    mine(till, 5, revision=1)
    park(till, "confirmed")
    assert (deliver(till), replay(till, webhook)) == (["withdrawn"], [])


def test_a_block_that_comes_back_is_confirmed_again_and_a_late_withdrawal_is_not_sent(
    till, receiver
):
    add_to_list(till, evm.SHOP, "shop")
    webhook = receiver.subscribe(till.stack, "payment")
    mine(till, 5, 1)
    mine(till, 5, fork="x", revision=1)
    mine(till, 5, 1, revision=2)
    park(till, "withdrawn")
    assert (deliver(till), replay(till, webhook)) == (["confirmed", "confirmed"], [])
    mine(till, 5, fork="x", revision=3)
    mine(till, 5, 1, revision=4, final=True)
    steps = [*["confirmed", "withdrawn"] * 2, "confirmed", "finalized"]
    assert brief(till.feed(types="payment")) == [(step, 1) for step in steps]
    assert deliver(till) == ["confirmed", "finalized"]


def test_the_feed_has_no_withdrawal_of_an_orphan_that_is_found_after_its_payment_is_final(till):
    add_to_list(till, evm.SHOP, "shop")
    mine(till, 5, 1, 2, fork="x")
    mine(till, 9, 1, final=True)
    mine(till, 5, revision=1)
    assert brief(till.feed(types="payment"))[-2:] == [("finalized", 1), ("withdrawn", 2)]


def test_of_a_decoders_rows_only_the_finalized_one_loses_its_withdrawal(till, receiver):
    def event(log_index, step):
        row = {"tx_hash": "0x1", "block_number": 5, "log_index": log_index}
        return table_event(Block(7, 5, "a"), "shop.evt_sold", ["log_index"], row, step, NOW)

    receiver.subscribe(till.stack)
    types = ["shop.evt_sold.withdrawn", "shop.evt_sold.finalized"]
    till.stack.query("UPDATE webhooks SET types = %s", types)
    events = [event(1, "withdrawn"), event(1, "finalized"), event(2, "withdrawn")]
    save_events(till.store.connection, events, in_feed=True)
    assert deliver(till) == ["finalized", "withdrawn"]
