"""Which events the blocks give, and how the feed serves them."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import sha256

import pytest

from prism_core.evm_coin import COIN_TOKENS, EIP_7708
from prism_core.key_material import WITHHELD
from prism_core.pb.pipeline_pb2 import ORIGIN_FETCH, ORIGIN_INGEST, ControlRecord, WatchChange
from prism_decode.rules import Rules
from prism_dev.simulator import build
from prism_dev.simulator.build import DOLLAR, PAYER, address, make_block, memo, sol_transfer
from prism_dev.simulator.solana.addresses import token_account
from prism_domain.events.event import Block
from prism_domain.events.expiry import expire_some
from prism_domain.events.facts import read_facts
from prism_domain.events.replay import replay_some
from prism_domain.events.webhooks import requests
from prism_domain.retention.limits import retain
from prism_domain.watchlist.rule_rows import write_rule
from prism_runtime.clock import now_us
from tests.support import evm_blocks as evm
from tests.support.key_shapes import HEX_KEY
from tests.support.serving import get
from tests.support.storing import decoded, finalize, records_of, through, withdrawal

ANN, BOB = address("ann"), address("bob")


def pay(till, lamports, *more, to=ANN):
    return till.send(sol_transfer(PAYER, to, lamports), *more)


def brief(events):
    return [(e["type"].partition(".")[2], int(e["data"]["received"])) for e in events]


def payments(till, **params):
    return brief(till.feed(types="payment", **params))


def add_to_list(till, wallet, label):
    till.rules = replace(till.rules, version=till.rules.version + 1)
    change = WatchChange(id=till.rules.version, parts=1, addresses=[wallet], labels={0: label})
    write_rule(till.store.connection, till.rules.version, ControlRecord(watch=change))


def queued(till):
    sql = """SELECT body FROM deliveries JOIN events ON sequence = event
        WHERE state = 'pending' ORDER BY event"""
    return brief(json.loads(row["body"]) for row in till.stack.query(sql))


def test_a_payment_is_confirmed_then_finalized_with_the_apis_row_and_a_derived_id(till):
    add_to_list(till, ANN, "till\n7")
    block = till.block(pay(till, 7, memo("order \u2028 1")), pay(till, 9, to=BOB))
    assert payments(till) == [("confirmed", 7)]
    till.settle(block)
    events = till.feed()
    assert [e["type"] for e in events] == [
        f"{family}.{step}"
        for step in ("confirmed", "finalized")
        for family in ("payment", "balance_change", "entry")
    ]
    extra = {"chain": "solana", "label": "till\n7"}
    (row,) = get(till.http, "/api/payments", to=ANN)["data"]
    (change,) = get(till.http, "/api/tables/balance_changes", owner=ANN)["data"]
    (entry,) = get(till.http, "/api/entries", wallet=ANN)["data"]
    assert [e["data"] for e in events[3:]] == [row | extra, change | extra, entry | extra]
    assert (entry["payment"], entry["memos"], entry["change"]) == (row["id"], row["memos"], "7")
    assert events[0]["data"] == row | extra | {"finalized": False}
    named = f"solana|{block.blockhash}|{row['id']}|payment.finalized"
    assert events[3]["id"] == f"evt_{sha256(named.encode()).hexdigest()[:32]}"


def test_a_stored_label_that_looks_like_a_private_key_is_not_sent(till):
    add_to_list(till, ANN, HEX_KEY)
    till.block(pay(till, 7))
    assert {event["data"]["label"] for event in till.feed()} == {WITHHELD}


def test_a_transaction_that_moves_to_another_block_is_withdrawn_there_and_final_once(till):
    till.block()
    moved = pay(till, 7, memo("order 1"))
    orphan = till.block(moved)
    (confirmed,) = till.feed(types="payment")
    through(till.stack, till.store, withdrawal(till.stack, orphan, 1))
    till.slot = 100
    till.settle(till.block(moved, slot=102))
    events = till.feed(types="payment")
    assert [step for step, _ in brief(events)] == [
        "confirmed",
        "withdrawn",
        "confirmed",
        "finalized",
    ]
    assert events[1]["data"] == confirmed["data"]
    assert len({event["id"] for event in events}) == 4


def test_a_final_block_gives_its_events_only_once_it_is_whole_and_holds_up_no_other(till):
    first = till.block(pay(till, 1, memo("lost")))
    till.settle(first)
    till.stack.query("DELETE FROM memos")
    till.settle(till.block(pay(till, 2)))
    assert payments(till) == [("confirmed", 2), ("finalized", 2)]
    through(till.stack, till.store, records_of(till.stack, first, 1, till.rules))
    late = till.feed(types="payment")[2:]
    assert brief(late) == [("confirmed", 1), ("finalized", 1)]
    assert late[1]["data"]["memos"][0]["memo"] == "lost"


def test_a_repaired_gap_gives_events_late_and_a_repair_or_a_new_wallet_gives_none(till):
    till.block()
    missed = make_block(101, [pay(till, 1)])
    till.slot = 101
    last = till.block(pay(till, 2), pay(till, 5, to=BOB))
    till.announce()
    till.watch(ANN, BOB)
    through(till.stack, till.store, records_of(till.stack, missed, rules=till.rules))
    through(till.stack, till.store, records_of(till.stack, last, 1, till.rules))
    till.settle(last)
    assert payments(till) == [
        ("confirmed", 2),
        ("confirmed", 1),
        ("finalized", 1),
        ("finalized", 2),
    ]


def test_history_and_rebuilt_blocks_give_events_only_to_a_replay(till, receiver):
    webhook = receiver.subscribe(till.stack, "payment.finalized")
    old, rebuilt = make_block(50, [pay(till, 1)]), make_block(100, [pay(till, 2)])
    for block, header in (old, {"origin": ORIGIN_FETCH}), (rebuilt, {"created_at_us": 1}):
        through(till.stack, till.store, records_of(till.stack, block, 0, till.rules, **header))
        till.settle(block)
    till.slot = 100
    till.settle(till.block(pay(till, 3)))
    assert (len(payments(till)), queued(till)) == (2, [("finalized", 3)])
    till.stack.query("UPDATE deliveries SET state = 'delivered'")
    requests.replay(till.store.connection, webhook, datetime(2000, 1, 1, tzinfo=UTC))
    while replay_some(till.store.connection):
        pass
    assert sorted(queued(till)) == [("finalized", amount) for amount in (1, 2, 3)]
    assert len(payments(till)) == 2


def test_a_block_that_was_received_while_there_was_no_database_gives_its_events(till):
    block, hour_ago = make_block(100, [pay(till, 1)]), now_us() - 3600 * 10**6
    records = records_of(till.stack, block, 0, till.rules, created_at_us=hour_ago)
    through(till.stack, till.store, records)
    till.settle(block)
    assert payments(till) == [("confirmed", 1), ("finalized", 1)]


def test_block_events_after_a_restore_are_numbered_above_those_that_were_lost(till):
    till.block()
    lost = till.stack.value("SELECT max(sequence) FROM block_events")
    till.stack.query("DELETE FROM block_events; ALTER SEQUENCE block_events_sequence_seq RESTART")
    till.block()
    assert till.stack.value("SELECT min(sequence) FROM block_events") > lost


def test_a_replay_waits_for_history_that_the_notifier_has_yet_to_read(till, receiver):
    webhook = receiver.subscribe(till.stack, "payment.finalized")
    rebuilt = make_block(100, [pay(till, 1)])
    through(till.stack, till.store, records_of(till.stack, rebuilt, 0, till.rules, created_at_us=1))
    till.settle(rebuilt)
    requests.replay(till.store.connection, webhook, datetime(2000, 1, 1, tzinfo=UTC))
    while replay_some(till.store.connection):
        till.announce()
    assert queued(till) == [("finalized", 1)]


def test_a_dropped_block_that_is_stored_again_withdraws_nothing_and_gives_nothing(till):
    dropped = till.block(pay(till, 1), pay(till, 2, to=BOB))
    till.settle(dropped)
    till.settle(till.block(slot=125))
    before = till.feed()
    retain(till.store, till.stack.settings.model_copy(update={"retention_slots": 1}))
    till.watch(BOB)
    again = records_of(till.stack, dropped, 0, till.rules, origin=ORIGIN_FETCH)
    through(till.stack, till.store, again)
    till.settle(dropped)
    assert till.stack.count("asset_transfers") == 2
    assert till.feed() == before


def test_a_confirmed_payment_is_not_withdrawn_while_its_final_block_is_repaired(till):
    block = till.block(pay(till, 1, memo("lost")))
    till.announce()
    till.stack.query("UPDATE notifier SET began_at = now()")  # as with events from a backup
    till.settle(block)
    till.stack.query("DELETE FROM memos")
    through(till.stack, till.store)
    till.announce()
    through(till.stack, till.store, records_of(till.stack, block, 1, till.rules))
    assert payments(till) == [("confirmed", 1), ("finalized", 1)]


def test_a_block_that_an_old_release_left_with_no_version_gives_events(till):
    till.rules = replace(till.rules, version=0)
    till.settle(till.block(pay(till, 1)))
    assert payments(till) == [("confirmed", 1), ("finalized", 1)]


def test_a_backfill_ahead_of_ingest_gives_the_events_that_ingest_no_longer_can(till):
    ahead = make_block(1000, [pay(till, 1)])
    through(
        till.stack, till.store, records_of(till.stack, ahead, 0, till.rules, origin=ORIGIN_FETCH)
    )
    till.settle(ahead)
    assert payments(till) == [("confirmed", 1), ("finalized", 1)]


def test_the_feeds_end_is_found_without_reading_a_replays_events(till):
    till.stack.query("""INSERT INTO events (id, type, subject, in_feed, body)
        SELECT n, '', n, n <= 2000, '' FROM generate_series(1, 4000) n; ANALYZE events""")
    plan = till.stack.query("EXPLAIN ANALYZE SELECT max(sequence) FROM events WHERE in_feed")
    assert "Rows Removed" not in str(plan)


def test_each_kind_of_evm_payment_gives_events_and_a_reorg_keeps_its_id(till):
    add_to_list(till, evm.SHOP, "shop")
    paid = evm.sent("a", evm.SHOP, 1)
    others = [
        evm.sent("b", evm.COIN, logs=[evm.transfer(evm.SHOP, 2), evm.transfer(evm.OTHER, 9)]),
        evm.sent("c", evm.SAFE, 0, evm.frame(evm.SAFE, evm.SHOP, 3)),
        evm.sent("d", evm.SHOP, 9, status="0x0"),
    ]
    orphan = evm.block(7, 5, [paid], fork="x")
    own = evm.block(7, 5, [*others, paid], revision=1, withdrawals=[evm.withdrawal(evm.SHOP, 4)])
    for block in (orphan, own):
        block.header.origin = ORIGIN_INGEST
        through(till.stack, till.store, decoded(till.stack, block, Rules(version=2)))
        till.announce()
    finalize(till.store, 5, own.header.hash, chain_id=7)
    through(till.stack, till.store)
    events = till.feed(types="payment", chain="7", to=evm.SHOP.upper().replace("0X", "0x"))
    amounts = [1, 2, 3, 4 * 10**9]
    assert brief(events) == [
        *(("confirmed", 1), ("withdrawn", 1)),
        *((step, amount) for step in ("confirmed", "finalized") for amount in amounts),
    ]
    assert len({e["data"]["id"] for e in events if e["data"]["received"] == "1"}) == 1
    served = get(till.http, "/api/evm/7/payments", to=evm.SHOP)["data"]
    extra = {"chain": "evm-7", "label": "shop"}
    assert {e["data"]["id"]: e["data"] for e in events[6:]} == {r["id"]: r | extra for r in served}
    assert till.feed(chain="solana") == []


@pytest.mark.parametrize(
    ("asset", "told"), [("native", 1), (COIN_TOKENS[5042].address, 1), (evm.COIN, 0)]
)
def test_a_webhook_may_name_the_coin_by_its_contract(till, receiver, asset, told):
    add_to_list(till, evm.SHOP, "shop")
    receiver.subscribe(till.stack, "payment.confirmed", asset=asset)
    logs = [
        evm.transfer(evm.SHOP, 10**12, EIP_7708),
        evm.transfer(evm.SHOP, 1, COIN_TOKENS[5042].address),
    ]
    block = evm.block(5042, 5, [evm.sent("a", evm.SAFE, logs=logs)])
    block.header.origin = ORIGIN_INGEST
    through(till.stack, till.store, decoded(till.stack, block, Rules(version=2)))
    till.announce()
    assert queued(till) == [("confirmed", 10**12)] * told


def test_a_webhook_gets_only_its_wallet_asset_and_types(till, receiver):
    till.watch(ANN, BOB)
    till.held[token_account(PAYER, DOLLAR)] = 99
    receiver.subscribe(till.stack, "payment.confirmed", wallet=ANN, asset=DOLLAR)
    dollars = (build.token_transfer(PAYER, *paid) for paid in ((ANN, 2), (BOB, 3)))
    till.settle(till.block(pay(till, 1), *map(till.send, dollars)))
    assert payments(till, to=token_account(BOB, DOLLAR)) == [("confirmed", 3), ("finalized", 3)]
    assert queued(till) == [("confirmed", 2)]


def test_pages_resume_and_say_when_the_notifier_is_behind(till):
    till.block(*(pay(till, amount) for amount in (1, 2, 3)))
    till.stack.query("UPDATE block_events SET happened_at = now() - interval '1 min'")
    page = get(till.http, "/api/events")
    assert (page["data"], page["up_to_date"]) == ([], False)
    till.announce()
    found, cursor = [], page["resume_cursor"]
    while cursor:
        page = get(till.http, "/api/events", types="payment", limit=2, cursor=cursor)
        found, cursor = found + page["data"], page["next_cursor"]
    assert ([amount for _, amount in brief(found)], page["up_to_date"]) == ([1, 2, 3], True)
    till.block(pay(till, 4))
    assert payments(till, cursor=page["resume_cursor"]) == [("confirmed", 4)]
    for wrong in (
        "types=paid",
        "chain=base",
        "cursor=x",
        "offset=1",
        "mint=SOL",
        f"to={ANN}&chain=1",
    ):
        assert till.http.get(f"/api/events?{wrong}").status_code == 400, wrong


def test_the_stream_gives_the_same_events_and_resumes_after_any_of_them(till):
    def read(count, then=lambda: None, **headers):
        headers["Accept"] = "text/event-stream"
        with till.http.stream("GET", "/api/events", headers=headers) as reply:
            then()
            lines = (line.partition(": ") for line in reply.iter_lines())
            frames, frame = [], {}
            while len(frames) < count:
                name, _, value = next(lines)
                frame[name] = value
                frames += (
                    [(frame["id"], frame["event"], json.loads(value))] if name == "data" else []
                )
        return frames

    till.block(pay(till, 1))
    till.announce()
    live = read(3, lambda: (till.block(pay(till, 2, memo("a\n\nevent: x"))), till.announce()))
    assert [(name, event) for _, name, event in live] == [(e["type"], e) for e in till.feed()[3:]]
    assert read(2, **{"Last-Event-ID": live[0][0]}) == live[1:]
    assert read(6, **{"Last-Event-ID": "0"})[3:] == live


def test_retention_waits_for_the_notifier_and_expiry_keeps_what_is_undelivered(till, receiver):
    receiver.subscribe(till.stack, "payment.finalized")
    till.block(pay(till, 1))
    till.settle(till.block(slot=125))
    limits = till.stack.settings.model_copy(update={"retention_slots": 1})
    assert "prism notifier" in retain(till.store, limits)
    till.announce()
    assert retain(till.store, limits) is None
    assert (till.stack.count("blocks"), till.stack.count("asset_transfers")) == (1, 1)

    cursor = get(till.http, "/api/events", limit=1)["next_cursor"]
    till.stack.query("UPDATE events SET made_at = made_at - interval '2 days'")
    expire_some(till.store.connection, 1, 0)
    assert len(till.feed()) == 6  # the topic does not have them yet
    till.stack.query("UPDATE notifier SET published_through = (SELECT max(sequence) FROM events)")
    expire_some(till.store.connection, 1, 0)
    assert brief(till.feed()) == queued(till) == [("finalized", 1)]
    assert get(till.http, "/api/events", cursor=cursor)["expired"]


def test_a_payments_events_read_little_of_a_long_list(till):
    connection = till.store.connection
    paid = till.block(pay(till, 1))
    connection.execute(
        """INSERT INTO watched_addresses (address, added)
        SELECT md5(n::text), 1 FROM generate_series(1, 5000) n; ANALYZE watched_addresses"""
    )
    read = """SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
        WHERE relname = 'watched_addresses'"""
    with connection.transaction():
        (before,) = connection.execute(read).fetchone()
        assert list(read_facts(connection, {Block(0, paid.slot, paid.blockhash): 1}))
        assert connection.execute(read).fetchone()[0] - before < 1000
