"""A page reads about a page of rows, by PostgreSQL's own count, however many match."""

import asyncio

import httpx
import psycopg
import pytest
from sqlalchemy import Engine, event

from prism_api.app import create_app
from prism_api.cursors import encode_cursor
from prism_api.database import Database
from prism_core.health import Health
from tests.support.api_rows import ALICE, signature

TIME = "to_timestamp(s)"
WALLET = f"CASE WHEN i < 3 THEN '{ALICE}' ELSE md5(s || '/' || i) END"
ROWS = "FROM generate_series(0, 2999) s, generate_series(0, 9) i"
FILL = {
    "transactions": f"SELECT s, 1, {TIME}, now(), i, true, s || '/' || i, {WALLET}, 1 {ROWS}",
    "failed_transactions": f"SELECT 1, s, 1, {TIME}, now(), i + 10, s, {WALLET}, 1, '{{}}' {ROWS}",
    "memos": f"SELECT 1, s, now(), i, 0, true, '', {WALLET} {ROWS}",
    "large_transfers": "(id, slot, created_at, tx_index, signature, lamports, sender, receiver)"
    f" SELECT 1, s, now(), i, '', (s * 7919 + i * 104729) % 100000, {WALLET}, {WALLET} {ROWS}",
    "blocks": f"SELECT s, s - 1, {TIME}, now(), 0, 0, '', '', '{{}}' {ROWS} WHERE i = 0",
}


@pytest.fixture(scope="module")
def filled(shared_stack):
    with psycopg.connect(shared_stack.settings.database, autocommit=True) as connection:
        for table, rows in FILL.items():
            for low in (0, 1000, 2000):
                connection.execute(
                    f"CREATE TABLE {table}_{low} PARTITION OF {table}"
                    f" FOR VALUES FROM ({low}) TO ({low + 1000})"
                )
            connection.execute(f"INSERT INTO {table} {rows}")
        connection.execute("ANALYZE")
        yield connection


async def statements_of(settings, path):
    sent = []

    def note(connection, cursor, statement, parameters, *_):
        sent.append((statement, parameters))

    database = Database(settings, Health(60))
    await database.check()
    event.listen(Engine, "before_cursor_execute", note)
    try:
        async with httpx.AsyncClient(transport=httpx.ASGITransport(create_app(database))) as client:
            assert (await client.get(f"http://api/api/{path}")).status_code in (200, 404)
    finally:
        event.remove(Engine, "before_cursor_execute", note)
        await database.close()
    return sent


def rows_read(plan):
    own = plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)
    below = sum(map(rows_read, plan.get("Plans", [])))
    return below + (own * plan["Actual Loops"] if "Relation Name" in plan else 0)


@pytest.mark.parametrize(
    "path",
    [
        "transactions",
        f"transactions?cursor={encode_cursor('transactions', [1002, 5])}",
        f"transactions?fee_payer={ALICE}&to_slot=1500",
        "transactions?since=500&until=1500",
        f"transactions/{signature(1, 1)}",
        "slots/1500",
        f"memos?cursor={encode_cursor('memos', [1002, 5, 0])}",
        f"memos?memo={ALICE}",
        f"memos?prefix={ALICE[:9]}",
        "memos?prefix=abc",
        f"transfers?cursor={encode_cursor('transfers', [50_000, 1, 1])}",
        f"transfers?sender={ALICE}",
        f"transfers?receiver={ALICE}&min_amount=0.00001",
        "failures?since=1500&until=1510",
    ],
)
def test_a_page_reads_few_rows(shared_stack, filled, path):
    sent = asyncio.run(statements_of(shared_stack.settings, path))
    pages = [s for s in sent if not s[0].startswith("SELECT count(") and "row_counts" not in s[0]]
    assert pages
    for statement, parameters in pages:
        explained = filled.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", parameters)
        assert rows_read(explained.fetchone()[0][0]["Plan"]) < 400, statement
