"""Dropping partitions, with the totals and the watermark staying true."""

from concurrent.futures import ThreadPoolExecutor

import msgspec
import psycopg
import pytest

from prism_core import topics
from prism_core.pb.pipeline_pb2 import Gap, JournalEntry, Position
from prism_decode.rules import Rules
from prism_dev.simulator.build import make_block, transaction
from prism_dev.simulator.evm.chain import EvmChain
from prism_domain.journal import position_key, read_journal, write_entry
from prism_domain.retention import drop
from prism_domain.retention.limits import PAUSE_RETENTION, retain
from prism_domain.store.blocks import store_records
from prism_domain.store.journal_rows import write_journal
from prism_domain.store.store import Store
from prism_nodes.evm_json import read_saved_block
from prism_ops.status import accept, read_report, report_lines
from prism_runtime import metrics
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.connection import connect
from tests.support import evm_blocks as evm
from tests.support.storing import begin, busy_block, decoded, records_of, through
from tests.support.tables import PROJECTIONS, gaps, publish, snapshot, status, wait_complete
from tests.support.waiting import wait_until_equal


def fill(stack, store, slots):
    return through(stack, store, [r for slot in slots for r in records_of(stack, busy_block(slot))])


def apply(stack, store, **limits):
    return retain(store, stack.settings.model_copy(update=limits))


def lows(stack, chain_id=0):
    sql = "SELECT low FROM partitions WHERE chain_id = %s ORDER BY 1"
    return [row["low"] for row in stack.query(sql, chain_id)]


def complete(stack, chain_id=0):
    now = status(stack, chain_id)
    return now["complete_from"], now["complete_through"]


def assert_totals_exact(stack):
    totals = stack.query("SELECT table_name, total FROM row_counts WHERE total <> 0")
    counted = {table: count for table in PROJECTIONS if (count := stack.count(table))}
    assert {row["table_name"]: row["total"] for row in totals} == counted


def test_by_slots_whole_partitions_go_and_totals_and_watermark_are_true_at_once(stack, store):
    begin(store, 100, 139)
    assert fill(stack, store, range(100, 140)) == 139
    accounts = snapshot(stack, ["accounts"])

    for kept, left in ((0, 4), (31, 4), (30, 3), (21, 3), (20, 2), (1, 1)):
        assert apply(stack, store, retention_slots=kept) is None
        first = 140 - 10 * left
        assert lows(stack) == list(range(first, 140, 10))
        assert complete(stack) == (first, 139)
        assert stack.value("SELECT min(slot) FROM memos") == first
        assert_totals_exact(stack)

    assert stack.value("SELECT to_regclass('memos_100')") is None
    assert stack.count("block_checks") == 10
    assert snapshot(stack, ["accounts"]) == accounts
    lowest = stack.value("SELECT min(sequence) FROM block_checks")
    assert 0 < status(stack)["retained_sequence"] < lowest
    assert fill(stack, store, [140]) == 140
    assert (complete(stack), gaps(stack)) == ((130, 140), [])
    assert_totals_exact(stack)


def test_by_age_an_old_block_that_came_lately_stays_and_so_does_the_newest_partition(stack, store):
    begin(store, 100, 139)
    fill(stack, store, [5, *range(100, 140)])
    stack.query("UPDATE blocks SET created_at = now() - interval '49 h' WHERE slot NOT IN (5, 129)")
    apply(stack, store, retention_days=2.1)
    assert lows(stack) == [0, 100, 110, 120, 130]
    apply(stack, store, retention_days=2)
    assert lows(stack) == [0, 120, 130]
    assert complete(stack) == (120, 139)
    assert_totals_exact(stack)


def test_rows_that_wait_for_their_manifest_are_as_old_as_their_partition(stack, store):
    early = [r for r in records_of(stack, busy_block(5)) if r[0].kind != "blocks"]
    store_records(store, early)
    fill(stack, store, [100])
    apply(stack, store, retention_days=1)
    assert lows(stack) == [0, 100]
    stack.query("UPDATE partitions SET created_at = now() - interval '25 h'")
    apply(stack, store, retention_days=1)
    assert lows(stack) == [100]
    assert_totals_exact(stack)


def test_by_size_the_lowest_go_first_and_a_limit_out_of_reach_is_reported(stack, store):
    begin(store, 100, 139)
    fill(stack, store, [*range(120, 140), *range(100, 120)])
    stack.query("CREATE TABLE not_prisms AS SELECT generate_series(1, 100000)")
    size = stack.value(
        """SELECT sum(pg_total_relation_size(relid))::float FROM pg_stat_user_tables
        WHERE relname ~ '_1[0-3]0$|accounts$|^(block_checks|block_events|final_blocks)$'"""
    )
    assert apply(stack, store, retention_gb=1.05 * size / 1e9) is None
    assert lows(stack) == [100, 110, 120, 130]
    assert apply(stack, store, retention_gb=0.9 * size / 1e9) is None
    assert lows(stack) == [110, 120, 130]
    assert "exceed RETENTION_GB" in apply(stack, store, retention_gb=1e-6)
    assert (lows(stack), complete(stack)) == ([130], (130, 139))


@pytest.mark.parametrize("days", [0, 1])
def test_a_held_chain_costs_another_no_blocks_and_that_one_stays_bounded(stack, store, days):
    for number in (5, 15, 25):
        through(stack, store, decoded(stack, evm.block(7, number, []), Rules()))
    stack.query("UPDATE chains SET start = 5, head = 25, finalized = 1 WHERE chain_id = 7")
    stack.query("UPDATE evm_blocks SET created_at = now() - interval '2 days'")
    begin(store, 100, 129)
    fill(stack, store, range(100, 130, 3))
    apply(stack, store)
    held = stack.value(
        """SELECT sum(pg_total_relation_size(relid))::float FROM pg_stat_user_tables
        WHERE relname ~ '_7_1?0$'"""
    )
    rest = metrics.DATABASE_BYTES.collect()[0].samples[0].value - held

    assert "not final" in apply(stack, store, retention_days=days, retention_gb=1.01 * rest / 1e9)
    assert (lows(stack), lows(stack, 7)) == ([100, 110, 120], [0, 10, 20])
    apply(stack, store, retention_days=days, retention_gb=0.9 * rest / 1e9)
    assert (lows(stack), lows(stack, 7)) == ([110, 120], [0, 10, 20])


def test_a_block_imported_under_a_far_slot_makes_nothing_expire(stack, store):
    fill(stack, store, [*range(100, 120), 4_000_000_000])
    apply(stack, store, retention_slots=50)
    begin(store, 100, 119)
    apply(stack, store, retention_slots=50)
    assert lows(stack) == [100, 110, 4_000_000_000]


def test_gaps_and_dead_letters_expire_only_with_their_own_slots(stack, store):
    begin(store, 100, 129)
    broken = records_of(stack, make_block(102, [transaction(null_meta=True)]))
    store_records(store, broken)
    assert fill(stack, store, set(range(100, 130)) - {102, 109, 110}) == 101

    apply(stack, store, retention_slots=20)
    assert (complete(stack), status(stack)["dead_letters"]) == ((None, None), 0)
    assert fill(stack, store, [110]) == 129
    through(stack, store, [record for record in broken if record[0].kind == "dlq"])
    assert (complete(stack), status(stack)["dead_letters"]) == ((110, 129), 0)


def test_a_backfill_into_dropped_slots_extends_the_range_only_once_it_links_up(stack, store):
    begin(store, 100, 119)
    fill(stack, store, range(100, 120))
    apply(stack, store, retention_slots=10)
    fill(stack, store, range(103, 109))
    assert complete(stack) == (110, 119)
    fill(stack, store, [109])
    assert complete(stack) == (103, 119)
    apply(stack, store, retention_slots=10)
    assert complete(stack) == (110, 119)
    assert_totals_exact(stack)


@pytest.mark.parametrize("held", ["SELECT count(*) FROM memos", PAUSE_RETENTION])
def test_a_long_query_or_a_rebuild_puts_it_off_with_nothing_changed(stack, store, held):
    begin(store, 100, 119)
    fill(stack, store, range(100, 120))
    before = snapshot(stack)
    with psycopg.connect(stack.settings.database) as other:
        other.execute(held)
        trouble = apply(stack, store, retention_slots=10)
        other.execute("SELECT pg_advisory_unlock_all()")
    assert ("a long query" in (trouble or "")) == (held != PAUSE_RETENTION)
    assert (snapshot(stack), complete(stack)) == (before, (100, 119))
    apply(stack, store, retention_slots=10)
    assert lows(stack) == [110]


def test_a_backfill_into_a_range_that_is_being_dropped_waits_and_lets_it_go(
    stack, store, monkeypatch
):
    begin(store, 100, 119)
    fill(stack, store, range(101, 120))
    shut_out = drop.shut_out
    waits = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND pid = %s"
    with connect(stack.settings) as other, ThreadPoolExecutor() as pool:
        backfill = []

        def after_the_count(*args):
            late = records_of(stack, busy_block(100))
            backfill.append(pool.submit(store_records, Store(other, 10), late))
            wait_until_equal(lambda: stack.value(waits, other.info.backend_pid), 1)
            shut_out(*args)

        monkeypatch.setattr(drop, "shut_out", after_the_count)
        assert apply(stack, store, retention_slots=10) is None
        backfill[0].result()
    assert stack.query("SELECT DISTINCT slot FROM memos WHERE slot < 110") == [{"slot": 100}]
    assert_totals_exact(stack)


def test_a_gap_that_expired_is_still_listed_and_can_be_accepted(stack, store):
    owed = [Gap(first=105, last=112, reason="cleaned up")]
    position = Position(start=100, head=119, saved_at_us=1, gaps=owed)
    write_journal(store.connection, [JournalEntry(position=position)])
    fill(stack, store, [*range(100, 105), *range(113, 120)])
    apply(stack, store, retention_slots=10)

    report, _ = read_report(stack.settings)
    assert gaps(stack) == [(110, 112)]
    assert report["expired_gaps"] == [{"from": 105, "to": 109, "reason": "cleaned up"}]
    assert "expired gap       105 to 109: cleaned up" in report_lines(report)
    accept(stack.settings, 0, 105, 112, "no node has it")
    assert "solana/accepted/105-112" in read_journal(stack.settings)


def evm_records(stack, number):
    saved = EvmChain(1, 10, 1000, 2).mined(number, False)._asdict()
    return decoded(stack, read_saved_block(msgspec.json.encode(saved), 7))


def test_a_reorg_leaves_senders_the_beginnings_whose_blocks_have_expired(stack, store):
    # All four send in block 119 too.
    sent = {"expired": [100], "busy": [101, 111], "recent": [112], "new": []}
    for number in range(100, 120):
        records = evm_records(stack, number)
        names = [name for name, numbers in sent.items() if number in (*numbers, 119)]
        sends = [r for topic, r in records if topic in (topics.EVM_SUCCESS, topics.EVM_FAILED)]
        renamed = {r.from_address: name for r, name in zip(sends, names, strict=False)}
        for record in sends:
            record.from_address = renamed.get(record.from_address, record.from_address)
        for account in (r for topic, r in records if topic is topics.EVM_ACCOUNT):
            account.address = renamed.get(account.address, account.address)
        through(stack, store, records)
    apply(stack, store, retention_days=1e-12)
    assert lows(stack, 7) == [110]

    store.revise(7, {119: 1})
    sql = """SELECT address, first_block, block_number, transaction_count IS NOT NULL AS counted
        FROM evm_accounts WHERE address = ANY(%s) ORDER BY 2"""
    assert [tuple(row.values()) for row in stack.query(sql, list(sent))] == [
        ("expired", 100, 100, False),
        ("busy", 101, 111, True),
        ("recent", 112, 112, True),
    ]


def test_each_chain_loses_only_its_own_partitions(stack, store):
    store_records(store, [r for number in range(100, 120) for r in evm_records(stack, number)])
    fill(stack, store, range(100, 120))
    stack.query("UPDATE evm_blocks SET created_at = now() - interval '25 h'")
    apply(stack, store, retention_days=1)
    assert (lows(stack, 7), complete(stack, 7)) == ([110], (110, 119))
    assert (lows(stack), complete(stack)) == ([100, 110], (100, 119))
    assert_totals_exact(stack)


def test_a_running_writer_drops_beside_its_writing(stack):
    position = Position(start=100, head=159, saved_at_us=1)
    write_entry(Publisher(stack.settings), position_key(0), JournalEntry(position=position))
    _, writer = stack.start_pipeline(RETENTION_SLOTS=20, PARTITION_SLOTS=10)
    publish(stack, *map(busy_block, range(100, 160)))
    wait_complete(stack, 159)
    wait_until_equal(lambda: (lows(stack), complete(stack)), ([140, 150], (140, 159)))
    assert_totals_exact(stack)
    wait_until_equal(lambda: writer.metric("indexer_retained_from_slot"), 140)
    assert writer.metric("indexer_database_bytes") > 0
    assert "RETENTION_SLOTS: dropped solana 130 to 139" in writer.output


def test_a_wild_height_that_ingest_took_makes_no_real_partition_expire(stack, store):
    begin(store, 100, 50_000_009)
    fill(stack, store, [*range(100, 130), 50_000_008, 50_000_009])
    apply(stack, store, retention_slots=25)
    assert lows(stack) == [100, 110, 120, 50_000_000]
