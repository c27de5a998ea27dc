"""The latency of statements and entries on ledgers of two sizes, in turns.

The writer's own code stores the blocks, and SQL makes their entries and observations. A quarter of
the entries are one hot wallet's, and 750 wallets share the rest.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from psycopg.types.json import Jsonb

from benchmarks.ageing import Aged
from benchmarks.api_scale import medians
from benchmarks.rig import REPEATS, connect
from prism_dev.simulator.build import EPOCH, address
from prism_runtime.postgres import connection as prism_connection

SIZES = (1_000_000, 10_000_000)
_A_BLOCK, _PLACES, _HOT_EVERY, _AMOUNT = 500, 1000, 4, 1000
_OBSERVED_EVERY, _RANGE = 100, 2000  # blocks
_PAGE, _REQUESTS = 100, 25

# Entry n is of the holding at place n % _PLACES, and every fourth place is the hot wallet's.
_WALLETS = {n: address(f"wallet {n}") for n in range(_PLACES) if n % _HOT_EVERY or not n}
_HOLDINGS = """
INSERT INTO holdings (id, chain_id, moved, checked, decimals, wallet, asset, account)
OVERRIDING SYSTEM VALUE SELECT place + 1, 0, %(last)s, %(last)s, 9, wallet, 'native', wallet
FROM unnest(%(places)s::int[], %(wallets)s::text[]) w (place, wallet)
"""
_OBSERVATIONS = f"""
INSERT INTO observations (holding, height, parent, block_time, created_at, chain_id, differs, spam,
    settled, balance, block_hash)
SELECT h.id, slot, slot - 1, block_time, now(), 0, false, false, true,
    (slot + 1 - %(first)s) * {_A_BLOCK * _AMOUNT}
        / CASE h.id WHEN 1 THEN {_HOT_EVERY} ELSE {_PLACES} END, blockhash
FROM blocks, holdings h WHERE (slot + 1 - %(first)s) %% {_OBSERVED_EVERY} = 0 ORDER BY slot
"""
_ENTRIES = f"""
INSERT INTO entries (chain_id, height, holding, block_time, tx_index, ordinal, decimals, finalized,
    credit, success, id, wallet, account, asset, kind, change, stated, balance, block_hash,
    transaction, counterparty, payment)
SELECT 0, slot, place + 1, block_time, tx_index, 0, 9, true, false, true, id, wallet, wallet,
    'native', 'transfer', {_AMOUNT}, {_AMOUNT},
    (n / CASE place WHEN 0 THEN {_HOT_EVERY} ELSE {_PLACES} END + 1) * {_AMOUNT}, blockhash,
    blockhash || left(wallet, 12) || id, blockhash, n
FROM (SELECT * FROM blocks WHERE slot BETWEEN %(first)s AND %(last)s ORDER BY slot) b, LATERAL (
    SELECT tx_index, n, md5(n::text) AS id, place, (%(by_place)s::jsonb)->>place AS wallet
    FROM generate_series(0, {_A_BLOCK - 1}) tx_index,
        LATERAL (SELECT (slot - %(first)s) * {_A_BLOCK} + tx_index AS n) numbered,
        LATERAL (SELECT sign(n %% {_HOT_EVERY})::int * (n %% {_PLACES})::int AS place) placed
    OFFSET 0) e
"""
_INDEXES = """
SELECT pg_get_indexdef(indexrelid), indexrelid::regclass::text, indisprimary
FROM pg_index WHERE indrelid = 'entries'::regclass
"""


def measure(rig, note, sizes=SIZES):
    with ExitStack() as cleanup:
        stacks, began = [cleanup.enter_context(rig.stack()) for _ in sizes], time.monotonic()
        slots = list(map(_fill, stacks, sizes))
        note("statements_load_s", time.monotonic() - began)
        apis = [stack.start("api").wait_ready().http for stack in stacks]
        routes = list(map(_routes, apis, slots))
        for _ in range(REPEATS):
            ratios = {}
            for name in routes[0]:
                small, large = medians(apis, [paths[name] for paths in routes], _REQUESTS)
                ratios[name] = large / small
                note(f"ledger_ms_at_10m.{name}", large * 1000)
                note(f"ledger_10m_vs_1m.{name}", large / small)
            for kind in ("statement", "entries"):
                note(f"{kind}_10m_vs_1m", max(r for n, r in ratios.items() if n.startswith(kind)))


def _fill(stack, size):
    """Returns the slots that have entries."""
    with prism_connection.connect(stack.settings) as connection:
        store = Aged(stack, connection, thinning=1, paid=False, wallets=_WALLETS.values())
        slots = range(store.next_slot, store.next_slot + size // _A_BLOCK)
        while store.next_slot < slots.stop:
            store.follow(min(_RANGE, slots.stop - store.next_slot), 9000)
    given = {"first": slots[0], "last": slots[-1], "places": list(_WALLETS)}
    given["wallets"] = list(_WALLETS.values())
    given["by_place"] = Jsonb([_WALLETS.get(place) for place in range(_PLACES)])
    with connect(stack) as connection:
        indexes = connection.execute(_INDEXES).fetchall()
        for _, name, primary in indexes:
            drop = "ALTER TABLE entries DROP CONSTRAINT" if primary else "DROP INDEX"
            connection.execute(f"{drop} {name}")
        # Neither changes how a page is read. A vacuum would run into the measurement.
        connection.execute("ALTER TABLE entries SET UNLOGGED, SET (autovacuum_enabled = false)")
        for statement in (_HOLDINGS, _OBSERVATIONS, _ENTRIES):
            connection.execute(statement, given)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(stack.query, [definition for definition, *_ in indexes]))
        connection.execute("ANALYZE")
        connection.execute("CHECKPOINT")
    assert stack.count("entries") == size
    return slots


def _routes(api, slots):
    """Each page is full in both ledgers. A cursor lies three quarters of the way down."""

    def read(path):
        page = api.get(f"/api/{path}").raise_for_status().json()
        assert len(page["data"]) == _PAGE and page["reconciled_through"], f"{path}: {page}"
        if "statement" in path:
            assert {line["change"] for line in page["data"]} == {str(_AMOUNT)}, f"{path}: {page}"
            assert page["closing"] is not None, f"{path}: {page}"
        return page

    def following(path):
        return f"{path}&cursor={read(path)['next_cursor']}"

    def moment(tenths):
        return EPOCH + slots[len(slots) * tenths // 10] * 2 // 5

    routes, quarter, times = {}, len(slots) // 4, f"since={moment(4)}&until={moment(7)}"
    for name, wallet in (("hot", _WALLETS[0]), ("other", _WALLETS[1])):
        statement = f"addresses/{wallet}/statement?limit={_PAGE}"
        entries = f"entries?wallet={wallet}&limit={_PAGE}"
        routes |= {
            f"statement.{name}.first": statement,
            f"statement.{name}.cursor": following(f"{statement}&from_slot={slots[-quarter]}"),
            f"statement.{name}.times": f"{statement}&{times}",
            f"entries.{name}.first": entries,
            f"entries.{name}.cursor": following(f"{entries}&to_height={slots[quarter]}"),
            f"entries.{name}.times": f"{entries}&{times}",
        }
        assert read(routes[f"statement.{name}.times"])["complete"]
    for path in routes.values():
        read(path)
    return routes
