"""Sizing ranges and merging partitions, beside writers, readers and retention."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from prism_domain.retention import merging
from prism_domain.retention.limits import merge_small
from prism_domain.retention.small import merged_manifests
from prism_domain.store.blocks import store_records
from prism_domain.store.partitions import Budget, add_partitions
from prism_domain.store.store import Store
from prism_runtime import metrics
from prism_runtime.postgres.connection import connect
from tests.domain.retention.test_retention import (
    apply,
    assert_totals_exact,
    complete,
    evm_records,
    fill,
    lows,
)
from tests.support.storing import begin, busy_block, records_of, through
from tests.support.tables import snapshot
from tests.support.waiting import wait_until_equal


def merge_all(stack, store, most=1e9):
    stack.query("UPDATE partitions SET created_at = created_at - interval '2 min'")
    while merge_small(store.connection, most):
        pass


def names(stack, table):
    query = "SELECT relid::text FROM pg_partition_tree(%s) WHERE isleaf ORDER BY 1"
    return [row["relid"].removeprefix(f"{table}_") for row in stack.query(query, table)]


@pytest.fixture
def filled(stack, store):
    begin(store, 100, 139)
    fill(stack, store, range(100, 140))


def test_merging_changes_no_row_total_or_claim_even_for_an_older_snapshot(stack, store, filled):
    through(stack, store, [r for number in (5, 15, 25) for r in evm_records(stack, number)])
    stack.query("UPDATE blocks SET origin = 'import', dead_letters = 1 WHERE slot = 117")
    stack.query("DELETE FROM changes")
    before = snapshot(stack)
    with psycopg.connect(stack.settings.database) as reader:
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        reader.execute("SELECT 1")
        merge_all(stack, store)
        assert reader.execute("SELECT count(*) FROM memos").fetchone() == (80,)
    assert names(stack, "memos") == names(stack, "blocks") == ["100", "130"]
    assert names(stack, "evm_blocks") == ["7_0", "7_20"]
    assert (snapshot(stack), stack.count("changes"), complete(stack)) == (before, 0, (100, 139))
    assert_totals_exact(stack)


def test_blocks_are_written_and_revised_inside_a_merged_partition(stack, store):
    begin(store, 100, 139)
    fill(stack, store, [*range(100, 105), *range(120, 140)])
    merge_all(stack, store)
    assert fill(stack, Store(store.connection, 1000), range(105, 120)) == 139
    assert through(stack, store, records_of(stack, busy_block(125), revision=1)) == 139
    assert (lows(stack), names(stack, "memos")) == ([100, 110, 120, 130], ["100", "130"])
    assert_totals_exact(stack)


def test_each_range_of_a_merged_partition_expires_in_its_turn(stack, store, filled):
    merge_all(stack, store)
    for low, left in ((110, ["100", "130"]), (120, ["100", "130"]), (130, ["130"])):
        stack.query("UPDATE blocks SET created_at = now() - interval '2 days' WHERE slot < %s", low)
        assert apply(stack, store, retention_days=1) is None
        assert (complete(stack), names(stack, "memos")) == ((low, 139), left)
        assert stack.value("SELECT min(slot) FROM memos") == low
        assert_totals_exact(stack)


def test_by_size_a_merged_partition_loses_only_what_is_over_and_gives_its_room_back(
    stack, store, filled
):
    merge_all(stack, store)
    for left in ([110, 120, 130], [120, 130]):
        apply(stack, store)
        size = metrics.DATABASE_BYTES.collect()[0].samples[0].value
        for _ in range(2):
            assert apply(stack, store, retention_gb=0.97 * size / 1e9) is None
            assert lows(stack) == left
    file = stack.value(query := "SELECT pg_relation_filenode('memos_100')")
    merge_all(stack, store, most=1e6)
    assert (stack.value(query) != file, stack.count("memos_100")) == (True, 20)


def test_a_backfill_below_expired_rows_gets_partitions_that_end_at_the_merged_one(
    stack, store, filled
):
    merge_all(stack, store)
    apply(stack, store, retention_slots=30)
    fill(stack, Store(store.connection, 1000), range(95, 110))
    assert (lows(stack), complete(stack)) == ([0, 100, 110, 120, 130], (95, 139))


def test_users_keep_their_indexes_views_and_grants(stack, store, caplog):
    begin(store, 100, 149)
    fill(stack, store, range(100, 150, 2))
    stack.query(
        """CREATE INDEX ON memos (signature); CREATE INDEX ON blocks (scope);
        GRANT SELECT ON memos_100, memos_110 TO PUBLIC;
        ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC;
        CREATE INDEX mine ON transactions_110 (fee);
        CREATE TABLE theirs (s int8, i int, FOREIGN KEY (s, i) REFERENCES failed_transactions);
        ALTER TABLE asset_transfers ADD CHECK (slot > 120) NOT VALID;
        CREATE VIEW seen AS TABLE large_transfers_130"""
    )
    merge_all(stack, store)
    assert names(stack, "memos") == ["100", "120", "140"]
    may_read = "SELECT has_table_privilege('public', %s, 'SELECT')"
    assert [stack.value(may_read, name) for name in ("memos_100", "memos_120")] == [True, False]
    assert names(stack, "transactions") == ["100", "110", "120", "140"]
    assert names(stack, "large_transfers") == ["100", "130", "140"]
    assert len(names(stack, "failed_transactions")) == len(names(stack, "asset_transfers")) == 5
    (warning,) = caplog.messages
    assert warning.startswith('retention: cannot merge "asset_transfers": ')
    indexed = "SELECT count(*) FROM pg_indexes WHERE tablename = %s AND indexdef LIKE %s"
    assert stack.value(indexed, "memos_100", "%(signature)") == 1
    assert stack.value(indexed, "blocks_100", "%(scope)") == 1


@pytest.mark.parametrize("step", ["_fill", "_give_grants"])
def test_a_merge_gives_way_to_a_backfill_and_to_a_long_query(stack, store, monkeypatch, step):
    begin(store, 100, 139)
    fill(stack, store, range(101, 140))
    stack.query("UPDATE partitions SET created_at = now() - interval '1 hour'")
    waits = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND pid = %s"
    original, backfill = getattr(merging, step), []
    with connect(stack.settings) as other, ThreadPoolExecutor() as pool:

        def beside_a_backfill(*given):
            if "memos_100_merged" in repr(given):
                late = records_of(stack, busy_block(100))
                backfill.append(pool.submit(store_records, Store(other, 10), late))
                wait_until_equal(lambda: stack.value(waits, other.info.backend_pid), 1)
            original(*given)

        with monkeypatch.context() as patch, psycopg.connect(stack.settings.database) as reader:
            reader.execute("TABLE blocks")
            patch.setattr(merging, step, beside_a_backfill)
            merge_small(store.connection, 1e9)
        backfill[0].result()
    assert len(names(stack, "memos")) == len(names(stack, "blocks")) == 4
    merge_all(stack, store)
    assert (names(stack, "memos"), through(stack, store)) == (["100", "130"], 139)
    assert_totals_exact(stack)


def test_manifests_store_their_common_values_once_and_again_after_a_restore(stack, store, filled):
    size = "SELECT count(*) FROM blocks_100 WHERE ctid < '(1,0)'"  # the rows that fit in a page
    merge_all(stack, store)
    slim = stack.value(size)
    store.connection.execute("VACUUM FULL blocks")
    assert stack.value(size) < slim
    (due,) = merged_manifests(store.connection)
    merging.merge(store.connection, due)
    assert stack.value(size) == slim


def test_ranges_that_are_full_by_themselves_are_not_copied(stack, store, filled):
    merge_all(stack, store, most=500_000)
    assert len(names(stack, "blocks")) == 4


def test_a_new_range_is_as_wide_as_its_bytes_and_time_allow(stack, store):
    fill(stack, Store(store.connection, 100), range(100, 200, 3))
    stack.query("UPDATE blocks SET block_time = to_timestamp(slot * 12)")
    size = stack.value(
        """SELECT sum(pg_total_relation_size(relid))::float FROM pg_stat_user_tables
        WHERE relname ~ '_100$'"""
    )
    spans = "SELECT array_agg(high - low ORDER BY low) FROM partitions"
    add_partitions(store.connection, 0, [5000], Budget(5.001 * size, 1e9, 10**9))
    add_partitions(store.connection, 0, [7000], Budget(1e15, 3600, 10**9))
    add_partitions(store.connection, 0, [9000], Budget(1e15, 1e9, 25))
    assert stack.value(spans) == [100, 500, 302, 25]
