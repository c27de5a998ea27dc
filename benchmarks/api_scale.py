"""Each route's latency on tables of two sizes, in turns."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median

from benchmarks.rig import (
    REPEATS,
    ROWS_PER_BLOCK,
    check_rows,
    connect,
    watch_watermark,
    withdraw_a_block,
)
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.partitions import add_partitions, range_size
from prism_domain.store.rows import layout_of
from tests.support.api_rows import complete

SIZES = (500_000, 5_000_000)
_SEED_BLOCKS = 5
_REQUESTS = 9


def measure(rig, note):
    with ExitStack() as cleanup:
        stacks = [cleanup.enter_context(rig.stack()) for _ in SIZES]
        routes = [_fill(rig, stack, size) for stack, size in zip(stacks, SIZES, strict=True)]
        apis = [stack.start("api").wait_ready().http for stack in stacks]
        for _ in range(REPEATS):
            ratios = []
            for name in routes[0]:
                small, large = medians(apis, [paths[name] for paths in routes])
                ratios.append(large / small)
                note(f"api_ms_at_5m.{name}", large * 1000)
                note(f"api_10x_vs_1x_by_route.{name}", large / small)
            note("api_10x_vs_1x", max(ratios))


def medians(apis, paths, requests=_REQUESTS):
    times = [[] for _ in apis]
    for _ in range(requests):
        for api, path, mine in zip(apis, paths, times, strict=True):
            began = time.perf_counter()
            api.get(f"/api/{path}").raise_for_status()
            mine.append(time.perf_counter() - began)
    return [median(mine) for mine in times]


def _fill(rig, stack, size):
    """A few blocks go through the pipeline, and SQL copies them, as whole, to earlier slots."""
    running = [*stack.start_pipeline(), rig.start_ingest(stack, "grpc", withdrawal=False)]
    slots = rig.source.prepare(_SEED_BLOCKS, "grpc")
    rig.source.play(slots, 0)
    watch_watermark(stack, slots[-1])
    withdraw_a_block(rig.source, running[-1:])  # afterwards, since the copies take earlier slots
    watch_watermark(stack, rig.source.tip)
    check_rows(stack, slots)
    for process in running:
        process.kill()
    copies = -(-size // (sum(ROWS_PER_BLOCK.values()) * _SEED_BLOCKS))
    with connect(stack) as connection:
        heights = range(slots[0] - copies * _SEED_BLOCKS, slots[0])
        add_partitions(connection, 0, heights, range_size(stack.settings))
    with ThreadPoolExecutor(2) as pool:
        tables = sorted(tables_of(0).partitioned, key=lambda t: -ROWS_PER_BLOCK.get(t.table, 0))
        list(pool.map(lambda topic: _multiply(stack, topic, copies, slots[-1]), tables))
    with connect(stack) as connection:
        connection.execute(
            """WITH taken AS (DELETE FROM changes RETURNING *)
            UPDATE row_totals r SET total = total + (
                SELECT coalesce(sum(delta), 0) FROM taken WHERE table_name = r.table_name)"""
        )
        connection.execute(
            f"""INSERT INTO block_checks (chain_id, height, parent, sequence, dead_letters, whole,
                linked, hash, parent_hash, rules_version, projections, scope, proof)
            SELECT 0, slot, slot - 1, slot, 0, true, true, '', '', rules_version, projections,
                scope, proof FROM blocks WHERE slot < {slots[0]} ORDER BY slot"""
        )
        complete(connection, heights[0], slots[-1])
        connection.execute("VACUUM ANALYZE changes, block_checks")
    assert sum(map(stack.count, ROWS_PER_BLOCK)) >= size
    return _routes(stack, slots[0])


def _multiply(stack, topic, copies, last):
    """Every copy has other signatures and fee payers; wallets and memos recur, as busy ones do."""
    back = f"n * {_SEED_BLOCKS}"
    changed = {
        "slot": f"slot - {back}",
        "block_time": f"block_time - {back} * interval '400 ms'",
        "signature": "overlay(signature PLACING left(md5(signature || n), 12) FROM 1)",
        "fee_payer": "overlay(fee_payer PLACING (n % 100)::text FROM 40)",
    }
    with connect(stack) as connection:
        layout = layout_of(topic)
        values = ", ".join(changed.get(column, column) for column in layout.columns)
        connection.execute("SET synchronous_commit = off")
        connection.execute(
            f"CREATE TEMP TABLE seed AS SELECT * FROM {topic.table} WHERE slot <= {last}"
        )
        connection.execute(
            f"""INSERT INTO {topic.table} ({", ".join(layout.columns)})
            SELECT {values} FROM generate_series({copies}, 1, -1) n,
                LATERAL (SELECT * FROM seed WHERE n > 0 OFFSET 0) seed"""
        )
        connection.execute(f"VACUUM ANALYZE {topic.table}")


def _routes(stack, slot):
    def first(sql):
        return stack.query(f"{sql} LIMIT 1", slot)[0]

    tx = first(
        "SELECT * FROM failed_transactions WHERE slot = %s AND program > '' ORDER BY tx_index"
    )
    paid = first(
        """SELECT * FROM asset_transfers JOIN memos USING (slot, tx_index)
        WHERE slot = %s AND memo_bytes IS NULL ORDER BY tx_index"""
    )
    wallet, memo = paid["destination_owner"], paid["memo"].encode().hex()
    since = int(tx["block_time"].timestamp()) - 60
    return {
        "stats": "stats",
        "status": "status",
        "blocks": "blocks",
        "transactions": "transactions",
        "transactions_of_payer": f"transactions?fee_payer={tx['fee_payer']}",
        "transaction": f"transactions/{tx['signature']}",
        "slot": f"slots/{slot}",
        "transfers": "transfers",
        "transfers_above": "transfers?min_amount=2",
        "memos": "memos",
        "memo": f"memos?memo_hex={memo}",
        "account": f"accounts/{tx['fee_payer']}",
        "payments": f"payments?to={wallet}",
        "payments_with_memo": f"payments?to={wallet}&memo_hex={memo}",
        "address_transfers": f"addresses/{wallet}/transfers",
        "failures": f"failures?program={tx['program']}&since={since}",
    }
