"""A page reads about a page of rows, by PostgreSQL's own count, however many match.

PLAN_SCALE=11 fills three million rows; `pytest -s` prints each request's indexes and time.
"""

import asyncio
import os
import re

import httpx
import psycopg
import pytest
from sqlalchemy import Engine, event

from prism_api.app import create_app
from prism_api.database import Database
from prism_api.http.cursors import encode_cursor
from prism_runtime.health import Health
from tests.support.api_rows import ALICE, BOB, DEX, LENDER, TILL, USDC, complete, signature

SPAN = 1000 * int(os.environ.get("PLAN_SCALE", "1"))
TIME = "to_timestamp(s)"
WALLET = f"CASE WHEN i < 3 THEN '{ALICE}' ELSE md5(s || '/' || i) END"
ROWS = f"FROM generate_series(0, {3 * SPAN - 1}) s, generate_series(0, 9) i"
# Alice is busy and her name is a common memo; Bob is quiet. Large runs have six to a transaction.
ASSETS = f"""SELECT 1, s, {TIME}, now(), i, n, 6, '', md5(i || '/' || s),
    CASE WHEN i = 3 THEN '{TILL}' ELSE md5(s || '/' || n) END,
    CASE WHEN i = 4 THEN '{ALICE}' ELSE md5(s || '-' || i) END,
    CASE WHEN i = 0 AND n = 0 AND s % 500 = 0 THEN '{BOB}' WHEN i = 5 THEN '{LENDER}'
        ELSE {WALLET} END,
    CASE WHEN (s + i + n) % 2 = 0 THEN '{USDC}' END, 1, 1
    {ROWS}, generate_series(0, {0 if SPAN == 1000 else 5}) n"""
# Alice's SOL and her till move in every slot; Bob moved once, long ago.
CHANGES = f"""(id, slot, created_at, tx_index, ordinal, decimals, success, signature, account,
        owner, mint, pre, post, other_credit)
    SELECT (s::int8 << 31) | (i << 13) | n, s, now(), i, n, 6, true, '',
        CASE WHEN (i, n) = (1, 0) THEN '{TILL}' ELSE owner END, owner,
        CASE WHEN i % 2 = 1 THEN '{USDC}' END, s, s + 1, CASE WHEN s % 300 = 0 THEN 1 END
    {ROWS}, generate_series(0, {0 if SPAN == 1000 else 9}) n, coalesce(CASE
        WHEN i < 2 AND n = 0 THEN '{ALICE}' WHEN (s, i, n) = (3, 2, 0) THEN '{BOB}' END,
        md5(s % 1000 || '/' || i || '/' || n)) owner"""
FILL = {
    "transactions": f"SELECT s, 1, {TIME}, now(), i, true, s || '/' || i, {WALLET}, 1 {ROWS}",
    "failed_transactions": f"SELECT 1, s, 1, {TIME}, now(), i + 10, s, {WALLET}, 1, '{{}}',"
    f" CASE WHEN i = 0 THEN '{DEX}' END {ROWS}",
    "asset_transfers": ASSETS,
    "memos": f"SELECT 1, s, now(), i, 0, true, '',"
    f" CASE WHEN (s, i) = (7, 5) THEN 'invoice-7341' ELSE {WALLET} END {ROWS}",
    "large_transfers": "(id, slot, created_at, tx_index, signature, lamports, sender, receiver)"
    f" SELECT 1, s, now(), i, '', (s * 7919 + i * 104729) % 100000, {WALLET}, {WALLET} {ROWS}",
    "transfer_references": "(slot, created_at, tx_index, ordinal, place, signature, reference)"
    f" SELECT s, now(), i, 0, 0, '', CASE WHEN (s, i) = (7, 1) THEN '{DEX}'"
    f" WHEN i = 0 THEN '{LENDER}' ELSE md5(s || '/' || i) END {ROWS}",
    "balance_changes": CHANGES,
    "blocks": f"SELECT s, s - 1, {TIME}, now(), 0, 0, '', '', '{{}}' {ROWS} WHERE i = 0",
}

# One address is paid in every block and in every way, and another only now and then.
BUSY, QUIET = "0x" + "b" * 40, "0x" + "c" * 40
EVM_PAID = f"""1, s, '', {TIME}, now(), 1, CASE WHEN i = 0 THEN '{BUSY}'
    WHEN i = 1 AND s % 500 = 0 THEN '{QUIET}' ELSE md5(s || '/' || i) END"""
EVM_COLUMNS = "chain_id, block_number, block_hash, timestamp, created_at, value, to_address"
EVM_PLACE = [1500, 0, 1, 0]
IN_TX = "tx_index, tx_hash, from_address"
EVM_FILL = {
    "evm_successful_transactions": (f"{IN_TX}, gas_used", "i, s, '', 1"),
    "evm_token_transfers": (f"{IN_TX}, log_index, token_address", f"i, s, '', i, '{BUSY}'"),
    "evm_internal_transfers": (f"{IN_TX}, ordinal, call_type", "i, s, '', 0, 'call'"),
    "evm_withdrawals": ("ordinal, withdrawal_index, validator_index", "i, s, i"),
}
EVENT = '{"type": "", "id": "", "timestamp": 0, "data": {}}'


@pytest.fixture(scope="module")
def filled(shared_stack):
    with psycopg.connect(shared_stack.settings.database, autocommit=True) as connection:
        for table, rows in FILL.items():
            for low in (0, SPAN, 2 * SPAN):
                connection.execute(
                    f"CREATE TABLE {table}_{low} PARTITION OF {table}"
                    f" FOR VALUES FROM ({low}) TO ({low + SPAN})"
                )
            connection.execute(f"INSERT INTO {table} {rows}")
        connection.execute(
            """INSERT INTO block_checks (chain_id, height, parent, sequence, dead_letters, whole,
                linked, hash, parent_hash, origin, rules_version, scope)
            SELECT 0, slot, parent_slot, slot, 0, true, true, '', '', 'ingest', slot / 2,
                CASE WHEN slot < 20 THEN 'watched' ELSE 'all' END FROM blocks ORDER BY slot;
            INSERT INTO final_blocks (chain_id, height, stored, hash)
            SELECT 0, slot, slot <> 700, 'hash' FROM blocks
            WHERE slot < (SELECT max(slot) FROM blocks) - 2;
            INSERT INTO chains (chain_id) VALUES (1);
            CREATE TABLE evm_blocks_all PARTITION OF evm_blocks DEFAULT;
            INSERT INTO evm_blocks
            SELECT 1, slot, block_time, now(), 0, 0, '', '', 0, 0, 0, '{}' FROM blocks"""
        )
        complete(connection, 0, connection.execute("SELECT max(slot) FROM blocks").fetchone()[0])
        # Ten thousand to a version. The oldest few are Solana's, or of every chain.
        connection.execute(
            f"""INSERT INTO watched_addresses (address, chain_id, source, added)
            SELECT CASE WHEN n < 60 THEN md5(n::text) ELSE '0x' || md5(n::text) || '00000000' END,
                CASE WHEN n < 120 THEN 0 ELSE 1 END, 'watch', 1 + n / 10000
            FROM generate_series(1, {SPAN * (5 if SPAN == 1000 else 100)}) n;
            INSERT INTO rule_versions (version, lookback, created_at, record)
            SELECT DISTINCT added, false, now(), ''::bytea FROM watched_addresses"""
        )
        for table, (columns, values) in EVM_FILL.items():
            connection.execute(
                f"""CREATE TABLE {table}_all PARTITION OF {table} DEFAULT;
                INSERT INTO {table} ({EVM_COLUMNS}, {columns})
                SELECT {EVM_PAID}, {values} FROM generate_series(0, {3 * SPAN - 1}) s,
                    generate_series(0, {2 if SPAN == 1000 else 19}) i"""
            )
        connection.execute(
            f"""INSERT INTO events (chain_id, subject, in_feed, id, type, wallet, body)
            SELECT (n % 900 = 0)::int, n, true, n,
                CASE WHEN n % 1000 = 0 THEN 'payment.withdrawn' ELSE 'payment.confirmed' END,
                CASE WHEN n % 800 = 0 THEN '{BOB}' ELSE md5(n::text) END, '{EVENT}'
            FROM generate_series(1, {SPAN * (20 if SPAN == 1000 else 100)}) n"""
        )
        connection.execute("ANALYZE")
        yield connection


async def statements_of(settings, path):
    sent = []

    def note(connection, cursor, statement, parameters, *_):
        sent.append((statement, parameters))

    database = Database(settings, health := Health(60))
    app = create_app(database, health, settings)
    await database.check()
    event.listen(Engine, "before_cursor_execute", note)
    try:
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            assert (await client.get(f"http://localhost/api/{path}")).status_code in (200, 404)
    finally:
        event.remove(Engine, "before_cursor_execute", note)
        await database.close()
    return sent


def rows_read(plan):
    own = plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)
    below = sum(map(rows_read, plan.get("Plans", [])))
    return below + (own * plan["Actual Loops"] if "Relation Name" in plan else 0)


def indexes(plan):
    used = "Index Name" in plan and plan["Actual Loops"]
    own = {re.sub(r"_\d+_", "_", plan["Index Name"])} if used else set()
    return own.union(*map(indexes, plan.get("Plans", [])))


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
        f"failures?since=1500&until=1550&fee_payer={ALICE}",
        f"failures?since=1500&until=1600&program={DEX}",
        "blocks",
        "blocks?since=500&until=600",
        "memos?since=500&until=1500",
        "evm/1/blocks?since=500&until=600",
        "evm/1/blocks?finalized=true",
        f"evm/1/payments?to={BUSY}&limit=40",
        f"evm/1/payments?to={BUSY}&token=native&since=500&until=1500",
        f"evm/1/payments?to={QUIET}&token={BUSY}",
        f"evm/1/payments?to={BUSY}&limit=40&cursor={encode_cursor('evm 1 payments', EVM_PLACE)}",
        f"evm/1/tables/evm_withdrawals?to_address={QUIET}",
        "status",
        *(f"events?{only}" for only in ("", "chain=1", f"to={BOB}")),
        "events?types=payment.withdrawn,payment.finalized",
        "watch",
        f"watch?cursor={encode_cursor('watch None', [1, '0x8'])}",
        *(f"watch?chain_id={chain_id}" for chain_id in (0, 1, 8453)),
        f"watch/{ALICE}",
        "transactions?finalized=true",
        "transactions?finalized=false",
        "transfers?finalized=false",
        "blocks?finalized=false",
        f"payments?to={ALICE}&finalized=false",
        f"payments?to={ALICE}&finalized=true&to_slot=1500",
        f"tables/asset_transfers?source_owner={ALICE}",
        f"payments?to={ALICE}",
        f"payments?to={ALICE}&to_slot=10",
        f"payments?to={TILL}&mint={USDC}",
        f"payments?to={LENDER}&memo=invoice-7341",
        f"payments?to={LENDER}&memo=unpaid",
        f"payments?to={BOB}&memo={ALICE}",
        f"payments?to={ALICE}&memo={ALICE}&limit=20",
        f"addresses/{ALICE}/transfers",
        f"addresses/{ALICE}/transfers?direction=out&mint=SOL&from_slot=500&to_slot=1500",
        f"addresses/{TILL}/transfers?direction=in",
        f"payments?to={ALICE}&reference={DEX}",
        f"payments?to={ALICE}&reference={LENDER}&limit=20",
        f"payments?to={ALICE}&reference={BOB}",
        f"addresses/{ALICE}/balances",
        f"addresses/{BOB}/balances",
        f"addresses/{TILL}/balances?slot=1500",
        f"addresses/{ALICE}/statement?from_slot=1500&limit=20",
        f"addresses/{ALICE}/statement?mint={USDC}&since=500&until=1500&limit=20",
        f"addresses/{BOB}/statement",
        f"tables/balance_changes?owner={ALICE}",
    ],
)
def test_a_page_reads_few_rows(shared_stack, filled, path):
    sent = asyncio.run(statements_of(shared_stack.settings, path))
    assert sent
    used, milliseconds, pages = set(), 0, []
    for statement, parameters in sent:
        explain = f"EXPLAIN (ANALYZE, TIMING OFF, FORMAT JSON) {statement}"
        (explained,) = filled.execute(explain, parameters, prepare=False).fetchone()[0]
        used |= indexes(explained["Plan"])
        milliseconds += explained["Planning Time"] + explained["Execution Time"]
        if not statement.startswith("SELECT count(") and "row_counts" not in statement:
            pages.append(rows_read(explained["Plan"]))
    print(f"\n{path}: {milliseconds:.1f} ms, {max(pages)} rows, {sorted(used)}")
    assert max(pages) <= 404  # a full list of other credits, at four rows each


@pytest.mark.parametrize(
    ("to", "memo", "found"),
    [(LENDER, "invoice-7341", [7]), (BOB, ALICE, range(0, 3 * SPAN, 500)), (LENDER, ALICE, [])],
)
def test_a_payment_is_found_from_its_memo_or_its_wallet(shared_stack, filled, to, memo, found):
    path = f"payments?to={to}&memo={memo}&limit=500&to_slot={3000 if to == LENDER else 3 * SPAN}"
    statement, parameters = next(
        sent
        for sent in asyncio.run(statements_of(shared_stack.settings, path))
        if "json" in sent[0]
    )
    assert {row[0] for row in filled.execute(statement, parameters)} == set(found)
