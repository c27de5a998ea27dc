"""A watched wallet's books outlast the chain's bulk."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from prism_core.pb.ledger_pb2 import Observation
from prism_core.pb.pipeline_pb2 import ORIGIN_FETCH, ControlRecord, HistorySegment, WatchChange
from prism_decode.rulebook import Rulebook
from prism_dev.simulator.build import PAYER, SOL, address, make_block, memo, sol_transfer
from prism_domain.coverage.history import HIGHEST_MISSING, write_segment
from prism_domain.ledger.observations import write_observations
from prism_domain.retention.limits import merge_small, retain
from prism_domain.retention.size import Size
from prism_domain.watchlist.rule_rows import write_rule
from tests.support import books
from tests.support import evm_blocks as evm
from tests.support.serving import get, iso
from tests.support.storing import decoded, finalize, records_of, through
from tests.support.tables import PROJECTIONS, gaps

STRANGER, ORDER = address("stranger"), address("order")
SHOWN = ("data", "complete_from", "complete_through", "credits", "other_credits")


DAY = 24 * 3600
TODAY = int(time.time()) // DAY * DAY


def noon_of(slot):
    """Ten days pass with each block, and the 140th is today's."""
    return datetime.fromtimestamp(TODAY - (140 - slot) * 10 * DAY - DAY // 2, UTC)


@pytest.fixture
def slow(till, monkeypatch):
    def dated(slot, *rest):
        return replace(make_block(slot, *rest), block_time=int(noon_of(slot).timestamp()))

    monkeypatch.setattr(books, "make_block", dated)
    return till


def days(first, last):
    """As times, the blocks from `first` to `last`."""
    return {"since": iso(noon_of(first) - timedelta(1)), "until": iso(noon_of(last) + timedelta(1))}


def unmerge(stack):
    """The tests share their tables, which an earlier one may have left merged."""
    partitions = "SELECT oid::regclass::text FROM pg_class WHERE relispartition AND relkind = 'r'"
    if names := [row["oid"] for row in stack.query(partitions)]:
        stack.query(f"DROP TABLE {', '.join(names)}")


def let_time_pass(till):
    till.stack.query("UPDATE partitions SET created_at = now() - interval '2 hours'")
    till.stack.query("UPDATE block_checks SET seen_at = now() - interval '2 hours'")


def assert_totals_exact(stack):
    totals = stack.query("SELECT table_name, total FROM row_counts WHERE total <> 0")
    counted = {table: count for table in PROJECTIONS if (count := stack.count(table))}
    assert {row["table_name"]: row["total"] for row in totals} == counted


def refusal(till, path, **params):
    reply = till.http.get(path, params=params)
    return reply.status_code, reply.json().get("dropped_before")


def limit(till, **limits):
    return retain(till.store, till.stack.settings.model_copy(update=limits))


def trade(till, blocks, paid=(), lost=()):
    """Each block has strangers' transactions. Returns the blocks that also pay the wallet."""
    paying, records = [], []
    for slot in range(till.slot + 1, till.slot + 1 + blocks):
        sent = [till.send(sol_transfer(PAYER, STRANGER, n + 1), memo("noise")) for n in range(2)]
        if slot in paid:
            payment = sol_transfer(PAYER, till.wallet, SOL, references=(ORDER,) * (slot % 2))
            sent.insert(1, till.send(payment, memo(f"order {slot}")))
        till.slot, till.last = slot, books.make_block(slot, sent)
        paying += [till.last] if slot in paid else []
        records += [] if slot in lost else records_of(till.stack, till.last, rules=till.rules)
    through(till.stack, till.store, records)
    till.settle(till.last)
    till.observe(till.wallet)
    till.announce()
    return paying


def payments(till, **params):
    page = get(till.http, "/api/payments", to=till.wallet, **params)
    return {name: page[name] for name in SHOWN}


def test_payments_and_their_range_read_the_same_after_the_bulk_has_gone(till):
    trade(till, 25, paid=(102, 103, 115, 122))
    asked = [{}, {"finalized": True}, {"reference": ORDER}, {"memo": "order 103"}]
    before, statement = [payments(till, **each) for each in asked], till.statement(till.wallet)
    assert (len(before[1]["data"]), before[1]["complete_from"]) == (4, 100)

    assert limit(till, retention_slots=1) is None
    assert till.stack.value("SELECT array_agg(slot ORDER BY slot) FROM memos WHERE slot < 120") == [
        *(102, 103, 115)
    ]
    assert [payments(till, **each) for each in asked] == before
    assert till.statement(till.wallet) == statement and statement["complete"]
    assert get(till.http, "/api/payments", to=STRANGER)["complete_from"] == 120


def test_skipped_slots_at_a_ranges_edges_and_a_merged_partition_break_nothing(till):
    unmerge(till.stack)
    trade(till, 1)
    for last in (107, 116, 126, 134):
        paid = till.send(sol_transfer(PAYER, till.wallet, 1), memo("kept"))
        lowest_block = till.block(paid, slot=last - 1)
        trade(till, 1)
    let_time_pass(till)
    assert merge_small(till.store.connection, 1e9)
    before = payments(till, finalized=True)
    assert (len(before["data"]), before["complete_from"]) == (4, 100)
    for slots, lowest in ((16, 115), (1, 133)):
        assert limit(till, retention_slots=slots) is None
        assert till.stack.value("SELECT min(slot) FROM blocks") == lowest
        assert payments(till, finalized=True) == before
        assert payments(till, finalized=False)["data"] == []
        assert_totals_exact(till.stack)
    through(till.stack, till.store, records_of(till.stack, lowest_block, 1, till.rules))  # a repair
    assert payments(till)["complete_from"] == 100


def test_a_year_later_a_month_is_still_complete_and_no_limit_counts_it(slow):
    till, stack = slow, slow.stack
    unmerge(stack)
    trade(till, 40, paid=(102, 104, 105, 107, 117, 133))
    month = days(104, 106)
    before = till.statement(till.wallet, **month), payments(till, finalized=True, **month)
    quiet = till.statement(till.wallet, **days(120, 122))
    assert (before[0]["complete"], len(before[0]["data"]), quiet["complete"]) == (True, 2, True)

    assert "exceed RETENTION_GB" in limit(till, retention_gb=1e-6)
    assert (till.statement(till.wallet, **month), payments(till, finalized=True, **month)) == before
    assert till.statement(till.wallet, **days(120, 122)) == quiet
    assert len(get(till.http, "/api/memos", **month)["data"]) == 2
    assert_totals_exact(stack)

    size = Size(till.store.connection)
    bulk = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables WHERE relname ~ %s"
    assert size.total() == stack.value(
        bulk, "_130$|^((evm_)?accounts|block_.*s|final_blocks|decoded_blocks)$"
    )
    assert size.books() > stack.value(bulk, "_1[01]0$")
    let_time_pass(till)
    assert merge_small(till.store.connection, 1e9)
    assert stack.value("SELECT to_regclass('memos_110') IS NULL AND to_regclass('memos_130') > 0")
    assert payments(till, finalized=True, **month) == before[1]


def test_what_was_dropped_says_so(till):
    (paying,) = trade(till, 15, paid=(102,))
    lists = ("blocks", "transactions", "transfers", "memos", "tables/memos")
    assert {get(till.http, f"/api/{name}")["dropped_before"] for name in lists} == {None}
    lost, kept = (row["signature"] for row in get(till.http, "/api/slots/102")[:2])
    limit(till, retention_slots=1)

    for path, params in [
        *((f"/api/{name}", {}) for name in lists),
        (f"/api/addresses/{STRANGER}/transfers", {}),
        ("/api/payments", {"to": STRANGER}),
    ]:
        assert get(till.http, path, **params)["dropped_before"] == 110
        assert get(till.http, path, from_slot=110, **params)["dropped_before"] is None
        assert get(till.http, path, to_slot=99, **params)["dropped_before"] is None
        assert refusal(till, path, from_slot=103, to_slot=108, **params) == (410, 110)
    assert refusal(till, "/api/failures", since=0, until=paying.block_time + 1) == (410, 110)
    assert refusal(till, f"/api/addresses/{STRANGER}/statement", to_slot=105) == (410, 110)
    assert refusal(till, f"/api/addresses/{STRANGER}/balances", slot=105) == (200, 110)
    assert "dropped slot 105; data is kept from slot 110" in till.http.get("/api/slots/105").text
    assert till.http.get("/api/slots/102").headers["Dropped-Before"] == "110"
    assert refusal(till, f"/api/transactions/{lost}") == (404, 110)
    assert get(till.http, f"/api/transactions/{kept}")["finalized"]
    for path in ("/api/payments", "/api/entries"):
        own = {"to" if "pay" in path else "wallet": till.wallet}
        page = get(till.http, path, from_slot=103, to_slot=108, **own)
        assert (page["data"], page["dropped_before"], page["complete_from"]) == ([], None, 100)


def test_a_wallet_is_claimed_only_where_it_was_watched(till):
    trade(till, 5)
    till.watch(STRANGER)
    trade(till, 5)
    till.watch(till.wallet)
    trade(till, 5, paid=(112,))
    till.stack.query("UPDATE chains SET observed_at = NULL")
    limit(till, retention_slots=1)
    page = get(till.http, "/api/payments", to=STRANGER, to_slot=109)
    assert (page["complete_from"], page["dropped_before"], len(page["data"])) == (105, 105, 10)
    page = get(till.http, "/api/payments", to=till.wallet)
    assert (page["complete_from"], page["dropped_before"]) == (110, 110)


def test_a_backfill_over_a_thinned_range_mends_a_gap_and_is_thinned_again(till):
    paying = trade(till, 15, paid=(102, 105, 108), lost=(105,))
    finalize(till.store, 104, make_block(104).blockhash)
    through(till.stack, till.store)
    till.announce()
    assert limit(till, retention_slots=1) is None
    assert payments(till)["complete_from"] == 106

    again = [r for block in paying[:2] for r in records_of(till.stack, block, rules=till.rules)]
    through(till.stack, till.store, again)
    finalize(till.store, 105, make_block(105).blockhash)
    through(till.stack, till.store)
    till.announce()
    assert limit(till, retention_slots=1) is None
    assert till.stack.count("blocks") == 7  # more may be on their way
    let_time_pass(till)
    assert limit(till, retention_slots=1) is None
    page = payments(till, finalized=True)
    assert ([row["slot"] for row in page["data"]], page["complete_from"]) == ([108, 105, 102], 100)
    assert (till.stack.count("blocks"), gaps(till.stack)) == (5, [])
    assert_totals_exact(till.stack)


def test_a_wallets_history_outlasts_its_blocks_and_is_waited_for(till):
    stack, connection, old = till.stack, till.store.connection, address("old")
    trade(till, 3)
    change = WatchChange(id=1, parts=1, addresses=[old], history_from=40)
    write_rule(connection, 2, ControlRecord(watch=change))
    rules = replace(till.rules, version=2, watch_addresses=frozenset([old]), index_scope="watched")
    stack.query("UPDATE history_requests SET (state, top) = ('running', 102)")
    sent = [till.send(sol_transfer(PAYER, old, 5), memo("long ago"))]
    for block in (make_block(52, sent), make_block(55, [])):  # an index may name one needlessly
        through(
            stack,
            till.store,
            records_of(stack, block, rules=rules, origin=ORIGIN_FETCH, final=True),
        )
    till.rules = replace(rules, index_scope="all")
    till.block()
    till.announce()
    limit(till, retention_slots=1)
    assert stack.value("SELECT min(slot) FROM blocks") == 52

    counted = stack.value("SELECT projections FROM block_checks WHERE height = 52")
    segment = HistorySegment(request=2, first=40, last=102, heights=[52, 55], final=True)
    segment.projections.extend(counted)
    write_segment(connection, segment)
    stack.query("UPDATE history_requests SET state = 'done'")
    through(stack, till.store)
    before = get(till.http, "/api/payments", to=old)
    assert (before["complete_from"], before["data"][0]["finalized"]) == (40, True)
    assert limit(till, retention_slots=1) is None
    through(stack, till.store)
    assert stack.value("SELECT min(slot) FROM blocks") == 100
    assert get(till.http, "/api/payments", to=old) == before
    assert stack.value(HIGHEST_MISSING, 2) is None


def test_a_range_waits_for_its_entries_and_a_while_for_the_reconciler(till):
    trade(till, 1)
    till.block(till.send(sol_transfer(PAYER, till.wallet, 1)))
    till.settle(till.block(slot=115))
    till.announce()
    till.stack.query("UPDATE chains SET finalized = 115")
    assert "block 101 has entries that the reconciler" in limit(till, retention_slots=1)
    let_time_pass(till)
    till.stack.query("INSERT INTO coverage VALUES (0, 'unposted', '', '{[109,110)}')")
    assert "make their entries" in limit(till, retention_slots=1)
    through(till.stack, till.store)
    assert limit(till, retention_slots=1) is None


@pytest.mark.parametrize("bulk", [0, 1])
def test_wallet_retention_removes_old_books_and_leaves_an_opening(slow, bulk):
    till, stack = slow, slow.stack
    trade(till, 2)
    trade(till, 23, paid=(103, 107, 117, 122))
    later = till.statement(till.wallet, **days(116, 123))
    old = Observation(wallet=till.wallet, asset="native", account=till.wallet, balance="0")
    old.height, old.final = 101, True
    for _ in range(2):
        assert limit(till, retention_slots=bulk, wallet_retention_days=285) is None
        write_observations(till.store.connection, [old])  # as a replay of the topic would
        through(stack, till.store)

    assert stack.value("SELECT array_agg(height ORDER BY height) FROM entries") == [117, 122]
    assert stack.value("SELECT min(height) FROM observations") == 107
    assert stack.value("SELECT min(slot) FROM memos") == (117 if bulk else 100)
    moved = {"complete_from": 112, "reconciled_from": 112}
    assert till.statement(till.wallet, **days(116, 123)) == later | moved
    assert later["complete"] and later["opening"] == str(2 * SOL)
    assert payments(till)["complete_from"] == (112 if bulk else 100)
    across = till.statement(till.wallet, **days(105, 123))
    assert (across["complete"], across["dropped_before"]) == (False, 112)
    assert refusal(till, "/api/entries", wallet=till.wallet, to_height=108) == (410, 112)
    assert refusal(till, f"/api/addresses/{till.wallet}/statement", **days(102, 104)) == (410, 112)
    assert_totals_exact(stack)


def test_an_evm_wallet_keeps_its_payments_ids_and_transactions(till):
    stack, connection, path = till.stack, till.store.connection, "/api/evm/7"
    book = Rulebook()
    watch = WatchChange(id=1, parts=1, addresses=[evm.SHOP])
    for version, record in enumerate(
        [ControlRecord(configuration=till.rules.configuration), ControlRecord(watch=watch)], 1
    ):
        book.add(record)
        write_rule(connection, version, record)
    logs = [evm.transfer(evm.SHOP, 2), evm.transfer(evm.OTHER, 1), evm.transfer(evm.SHOP, 3)]
    sent = {
        5: [evm.sent("noise", evm.OTHER, 1), evm.sent("coin", evm.SHOP, 7)],
        6: [evm.sent("token", evm.COIN, 0, evm.frame(evm.COIN, evm.SHOP, 4), logs=logs)],
        7: [evm.sent("failed", evm.SHOP, 1, status="0x0")],
    }
    paid = {8: [evm.withdrawal(evm.OTHER, 1), evm.withdrawal(evm.SHOP, 6, 1)]}
    for number in range(4, 12):
        raw = evm.block(7, number, sent.get(number, ()), withdrawals=paid.get(number, []))
        through(stack, till.store, decoded(stack, raw, book.at(2)))
    finalize(till.store, 11, raw.header.hash, 7)
    figures = ((4, 0), (11, 6 * 10**9 + 11))
    own = {"chain_id": 7, "wallet": evm.SHOP, "account": evm.SHOP, "asset": "native", "final": True}
    write_observations(
        connection, [Observation(height=h, balance=str(b), **own) for h, b in figures]
    )
    stack.query("UPDATE chains SET observed_at = NULL")
    through(stack, till.store)
    till.announce()

    def read():
        return [
            get(till.http, f"{path}/payments", to=evm.SHOP, finalized=True),
            get(till.http, f"{path}/addresses/{evm.SHOP}/statement", from_block=5, to_block=9),
            get(till.http, f"{path}/transactions", address=evm.SHOP, finalized=True)["data"],
            get(till.http, f"{path}/transactions/{sent[6][0][0]['hash']}"),
        ]

    before = read()
    assert (len(before[0]["data"]), len(before[0]["covers"]), before[1]["complete"]) == (5, 4, True)
    assert limit(till, retention_days=1e-12) is None
    assert read() == before
    assert (stack.count("evm_successful_transactions"), stack.count("evm_withdrawals")) == (2, 1)
    assert refusal(till, f"{path}/blocks/5") == (410, 10)
    assert refusal(till, f"{path}/blocks/12") == (404, None)
    assert refusal(till, f"{path}/transactions/{sent[5][0][0]['hash']}") == (404, 10)
    assert refusal(till, f"{path}/payments", to=evm.OTHER, to_block=5) == (410, 10)
    assert get(till.http, f"{path}/token-transfers")["dropped_before"] == 10
    assert_totals_exact(stack)
