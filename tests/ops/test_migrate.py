import re

import pytest

from prism_core import topics
from prism_core.errors import FatalError
from prism_decode.projections import PROJECTIONS
from prism_dev.new_migration import table_sql
from prism_domain import tables
from prism_domain.journal import position_key, read_journal
from prism_domain.watchlist.control import ControlLog
from prism_domain.watchlist.rule_rows import copy_rules
from prism_ops.migrate import migrate, upgrade_tables
from prism_runtime.kafka.clients import Publisher
from prism_runtime.kafka.topic_setup import create_topics
from prism_runtime.postgres.connection import column
from tests.support import schema_file
from tests.support.api_rows import set_complete


def test_two_migrations_at_once_and_a_third_all_succeed(stack):
    env = {"DATABASE_URL": stack.new_database(), "TOPIC_PREFIX": f"{stack.name}.other"}
    both = [stack.start("migrate", **env) for _ in range(2)]
    assert [process.wait_exit() for process in both] == [0, 0]
    assert "up to date" in stack.run("migrate", **env)


def test_the_declared_tables_have_the_migrated_columns(stack):
    sql = "SELECT column_name FROM information_schema.columns WHERE table_name = %s"
    for name, table in tables.metadata.tables.items():
        assert {row["column_name"] for row in stack.query(sql, name)} == set(table.c.keys()), name


SHAPE = """
SELECT concat_ws(' ', attname, format_type(atttypid, atttypmod), attnotnull, attcollation,
    pg_get_expr(adbin, adrelid)) AS part
FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE attrelid = %(table)s::regclass AND attnum > 0
UNION ALL SELECT indisprimary || substring(pg_get_indexdef(indexrelid) FROM ' USING.*')
FROM pg_index WHERE indrelid = %(table)s::regclass
UNION ALL SELECT tgname || tgfoid FROM pg_trigger WHERE tgrelid = %(table)s::regclass
UNION ALL SELECT pg_get_partkeydef(%(table)s::regclass) ORDER BY 1
"""


def test_each_declaration_gives_the_very_table_that_was_migrated(store):
    store.connection.execute("CREATE SCHEMA declared; SET search_path = declared, public")
    for projection in (p for p in PROJECTIONS if p.rule):
        store.connection.execute(table_sql(projection))
        declared, migrated = (
            column(store.connection, SHAPE, {"table": f"{schema}.{projection.table}"})
            for schema in ("declared", "public")
        )
        assert declared == migrated, projection.table


def test_the_schema_file_shows_what_the_migrations_make(stack):
    texts = schema_file.present_schema(stack.settings.database), schema_file.FILE.read_text()
    # PostgreSQL 15 alone qualifies every column of a view.
    made, shown = (re.sub(r"\b\w+\.(?=[\w\"])", "", text).split() for text in texts)
    assert made == shown, "run `make schema`"


def test_event_tables_are_partitioned(stack):
    rows = stack.query("SELECT relname FROM pg_class WHERE relkind = 'p'")
    events = {"transactions", "failed_transactions", "memos", "large_transfers", "blocks"}
    assert events <= {row["relname"] for row in rows}


def test_with_a_new_kafka_ingest_goes_on_where_the_tables_end_and_on_the_same_cluster(stack):
    stack.query(
        """UPDATE chains SET (genesis, start, head, finalized, saved_at_us)
        = ('the first cluster', 100, 180, 150, 1)"""
    )
    set_complete(stack, 100, 170)
    stack.run("migrate")
    stack.query("UPDATE chains SET finalized = 160")
    stack.run("migrate")

    position = read_journal(stack.settings)[position_key(0)].position
    assert (position.genesis, position.start, position.head) == ("the first cluster", 100, 150)


def test_an_upgrade_keeps_the_rows_and_partitions_of_an_older_schema(stack):
    stack.env["DATABASE_URL"] = stack.new_database()
    upgrade_tables(stack.settings.database, "3")
    stack.query(
        """INSERT INTO partitions VALUES (0, 10, 20);
        CREATE TABLE memos_10 PARTITION OF memos FOR VALUES FROM (10) TO (20);
        INSERT INTO memos VALUES (1, 10, now(), 0, 0, true, 'signature', 'hi')"""
    )
    (before,) = stack.query("TABLE memos")
    upgrade_tables(stack.settings.database)
    assert stack.query("TABLE memos") == [before | {"rules_version": 0, "block_mark": 0}]
    assert stack.value("SELECT count(created_at) FROM partitions") == 1


def test_an_upgrade_puts_right_the_tables_that_an_older_writer_did_not_know(stack):
    stack.env["DATABASE_URL"] = stack.new_database()
    upgrade_tables(stack.settings.database, "14")
    stack.query(
        """UPDATE chains SET retained_from = 20;
        INSERT INTO partitions VALUES (0, 20, 30), (7, 0, 10);
        INSERT INTO watched_addresses (address, added) VALUES ('a', 1);
        CREATE TABLE blocks_20 PARTITION OF blocks FOR VALUES FROM (20) TO (30);
        CREATE TABLE evm_blocks_7_0 PARTITION OF evm_blocks FOR VALUES FROM (7, 0) TO (7, 10);
        CREATE TABLE balance_changes_10 PARTITION OF balance_changes FOR VALUES FROM (10) TO (20);
        INSERT INTO balance_changes SELECT * FROM json_populate_record(NULL::balance_changes, '{
            "id": 1, "slot": 12, "tx_index": 0, "ordinal": 0, "created_at": "2026-01-01",
            "signature": "s", "account": "a", "owner": "a", "decimals": 9, "pre": 1, "post": 5,
            "fee": 0, "success": true, "rules_version": 0, "block_mark": 0}')"""
    )
    upgrade_tables(stack.settings.database)
    assert stack.value("SELECT to_regclass('balance_changes_10')") is None
    assert stack.value("SELECT sum(total) FROM row_counts") == 0
    carried = (
        "SELECT wallet, asset, height, balance FROM observations JOIN holdings ON id = holding"
    )
    assert stack.query(carried) == [{"wallet": "a", "asset": "native", "height": 12, "balance": 5}]
    assert stack.count("balance_changes_20") == stack.count("evm_withdrawals_7_0") == 0


def test_with_a_new_kafka_each_version_of_the_rules_keeps_its_number(stack, store):
    for sol in (1, 2):
        ControlLog(stack.settings.model_copy(update={"large_transfer_sol": sol})).announce(
            Publisher(stack.settings)
        )
    assert copy_rules(store.connection, stack.settings) == 2
    before = stack.records(topics.CONTROL)
    stack.env["TOPIC_PREFIX"] += ".new"
    for _ in range(2):
        migrate(stack.settings)
        assert stack.records(topics.CONTROL) == before


def test_a_topic_with_other_rules_than_the_tables_is_refused(stack, store):
    for sol in (1, 2):
        stack.env["TOPIC_PREFIX"] += ".next"
        create_topics(settings := stack.settings.model_copy(update={"large_transfer_sol": sol}))
        ControlLog(settings).announce(Publisher(settings))
        if sol == 1:
            assert copy_rules(store.connection, settings) == 1
    with pytest.raises(FatalError, match="another version 1 of the rules than the tables"):
        copy_rules(store.connection, settings)


def test_an_upgrade_finds_final_each_run_of_old_blocks_up_to_the_last_that_is_named(stack):
    stack.env["DATABASE_URL"] = stack.new_database()
    upgrade_tables(stack.settings.database, "4")
    stack.query(
        """UPDATE chains SET (start, head, finalized) = (20, 27, 26);
        INSERT INTO block_checks (
            chain_id, height, parent, hash, parent_hash, dead_letters, whole, linked)
        SELECT 0, h, h - 1, h, h - 1, 0, true, h NOT IN (3, 9, 20, 25)
        FROM unnest('{3,4,5,9,20,21,22,25,26,27}'::int[]) h"""
    )
    migrate(stack.settings)
    final = stack.value("SELECT array_agg(height ORDER BY height) FROM final_blocks WHERE stored")
    assert final == [3, 4, 20, 21, 25, 26]
