"""Keeps `entries` equal to what the stored rows of whole blocks give for watched wallets.

All of it runs in the transaction that checks those blocks, so no claim is ahead of the ledger.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Set
from functools import cache
from typing import NamedTuple

import msgspec
from psycopg.sql import Literal

from prism_core.family import EVM_FAMILY, SOLANA_FAMILY, family_of
from prism_domain.coverage.grants import THIS_CHAIN, UNPOSTED, read, revoke
from prism_domain.coverage.plans import planned
from prism_domain.coverage.spans import Span
from prism_domain.ledger import evm_entries, solana_entries
from prism_domain.ledger.entry import Draft, number
from prism_domain.ledger.outbox import queue_changed, queue_removed
from prism_domain.store.chain_tables import tables_of
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import Connection, column

_OLD_BLOCKS_AT_ONCE = 200

ADDRESSES = {SOLANA_FAMILY: solana_entries.ADDRESSES, EVM_FAMILY: evm_entries.ADDRESSES}
"""By family and table, the columns that can name a wallet."""

# The first release's blocks have no version, and take every wallet that was ever on the list.
_BLOCKS = """
SELECT c.height, c.hash, coalesce(nullif(c.rules_version, 0), 2147483647),
    coalesce(v.lookback, c.rules_version = 0)
FROM block_checks c LEFT JOIN rule_versions v ON v.version = c.rules_version
WHERE chain_id = %(chain)s AND height = ANY(%(heights)s) AND whole
    AND EXISTS (TABLE watched_addresses) AND NOT EXISTS (
        SELECT FROM coverage
        WHERE chain_id = %(chain)s AND subject = 'forgotten' AND heights @> c.height)
"""
_NAMED = """
SELECT t.{height} AS height, unnest(ARRAY[{columns}]) AS address FROM {table} t
WHERE {on_t} AND t.{height} = ANY(%(heights)s)
"""
# Each half of the list has an index of its own.
_LISTED = """
WITH named AS MATERIALIZED (SELECT DISTINCT * FROM ({named}) every)
SELECT height, address, added, removed FROM named JOIN watched_addresses w USING (address)
WHERE w.chain_id IN (0, {chain}) AND removed IS NULL
UNION ALL
SELECT height, address, added, removed FROM named JOIN watched_addresses w USING (address)
WHERE w.chain_id IN (0, {chain}) AND removed IS NOT NULL
"""

_IS_FINAL = """EXISTS (
    SELECT FROM final_blocks f
    WHERE (f.chain_id, f.height, f.hash) = (%(chain)s, e.height, e.block_hash) AND stored)"""
OWN = (
    *("holding", "block_time", "tx_index", "ordinal", "decimals", "success", "wallet", "account"),
    *("asset", "kind", "stated", "block_hash", "transaction", "counterparty", "payment", "memos"),
    "references",
)
"""The columns that the block alone decides."""

HOLD = """
INSERT INTO holdings (chain_id, wallet, asset, account, decimals)
SELECT %(chain)s, wallet, asset, account, max(decimals)
FROM json_to_recordset(%(drafts)s::json) d (
    wallet text, asset text, account text, decimals int, held bool)
WHERE held GROUP BY 2, 3, 4
ON CONFLICT (wallet, chain_id, asset, account) DO UPDATE SET decimals = excluded.decimals
WHERE holdings.decimals IS NULL AND excluded.decimals IS NOT NULL
"""
# A wallet that these rules do not list keeps what earlier ones gave it in the same block. An entry
# for money that only a balance had shown says which entry it replaces.
_POST = """
WITH blocks (height, hash, version) AS (
    SELECT * FROM unnest(%(heights)s::int8[], %(hashes)s::text[], %(versions)s::int8[])
), new AS MATERIALIZED (
    SELECT d.*, hash AS block_hash, CASE WHEN held THEN (
        SELECT id FROM holdings h
        WHERE (h.wallet, h.chain_id, h.asset, h.account) = (d.wallet, %(chain)s, d.asset, d.account)
    ) END AS holding
    FROM json_to_recordset(%(drafts)s::json) d (
        height int8, tx_index int, ordinal int, id text, wallet text, asset text, account text,
        kind text, stated numeric, balance numeric, block_time timestamptz, transaction text,
        success bool, decimals int, counterparty text, payment text, credit bool, memos jsonb,
        "references" jsonb, held bool)
    JOIN blocks USING (height)
), gone AS (
    DELETE FROM entries e USING blocks b
    WHERE e.chain_id = %(chain)s AND e.height = ANY(%(heights)s) AND e.height = b.height
        AND kind <> 'unexplained' AND (e.height, e.id) NOT IN (SELECT height, id FROM new)
        AND (block_hash <> b.hash OR (e.height, wallet) IN (SELECT height, wallet FROM new)
            OR (SELECT true FROM watched_addresses
                WHERE address = wallet AND removed IS NULL AND added <= b.version LIMIT 1))
    RETURNING e.*
), saved AS (
    INSERT INTO entries AS old (
        chain_id, height, id, change, balance, finalized, credit, replaces, {own})
    SELECT %(chain)s, height, e.id, coalesce(stated, 0), balance, {is_final},
        credit, found.id, {own}
    FROM new e LEFT JOIN LATERAL (
        SELECT id FROM (
            (SELECT id, credit, since < e.height OR since = e.height AND chain = 'solana' AS around
            FROM entries WHERE holding = e.holding AND kind = 'unexplained' AND height >= e.height
            ORDER BY height LIMIT 1)
            UNION ALL
            SELECT id, credit, id <> e.id FROM entries
            WHERE (holding, height) = (e.holding, e.height) AND stated IS NULL AND kind = 'other'
        ) by_balance WHERE credit AND around AND coalesce(e.stated, 1) > 0 LIMIT 1) found ON true
    ON CONFLICT (chain_id, height, id) DO UPDATE SET (change, balance, finalized, {own}) = (
        excluded.change, excluded.balance, excluded.finalized, {excluded})
    WHERE ({kept}) IS DISTINCT FROM ({excluded}) OR excluded.balance <> old.balance
        OR old.change <> old.stated AND (old.chain = 'solana' OR old.asset = 'native')
    RETURNING *
), queued AS ({queue_saved}), withdrawn AS ({queue_gone}), kept_rows AS (
    -- Any other block is queued with its entries, when they become final.
    INSERT INTO unpublished (chain_id, height)
    SELECT %(chain)s, height FROM blocks e (height, block_hash)
    WHERE (height = ANY(%(named)s::int8[])
            OR EXISTS (SELECT FROM history_blocks WHERE (chain_id, height) = (%(chain)s, e.height)))
        AND ({is_final} OR height NOT IN (SELECT height FROM new))
)
SELECT holding, height, block_hash, id, finalized AND NOT EXISTS (
    SELECT FROM entries e WHERE (e.chain_id, e.height, e.id) = (%(chain)s, s.height, s.id))
FROM saved s
UNION ALL SELECT holding, height, block_hash, id, finalized FROM gone
"""
_POST_BLOCKS = sql(
    _POST,
    own=joined(OWN),
    queue_saved=queue_changed("saved"),
    queue_gone=queue_removed("gone"),
    is_final=sql(_IS_FINAL),
    excluded=joined(sql("excluded.{name}", name=name) for name in OWN),
    kept=joined(sql("old.{name}", name=name) for name in OWN),
).as_string()

# A repair empties a final block for a moment, and retention for good. Neither takes its entries.
_UNPOST = sql(
    """
WITH gone AS (DELETE FROM entries e
WHERE chain_id = %(chain)s AND height = ANY(%(heights)s) AND kind <> 'unexplained' AND coalesce(
    (SELECT hash <> block_hash FROM final_blocks WHERE (chain_id, height) = (e.chain_id, e.height)),
    (SELECT hash <> block_hash FROM block_checks WHERE (chain_id, height) = (e.chain_id, e.height)),
    NOT finalized AND height >= (SELECT retained_from FROM chains WHERE chain_id = %(chain)s))
RETURNING *), withdrawn AS ({queue_gone})
SELECT holding, height, block_hash, id, finalized FROM gone
""",
    queue_gone=queue_removed("gone"),
).as_string()

_NOTE_MOVES = """
WITH moves AS (
    SELECT DISTINCT * FROM unnest(%(holdings)s::int8[], %(heights)s::int8[]) m (holding, height)
), due AS (
    UPDATE holdings SET moved = greatest(moved, highest), checked = least(checked, lowest - 1)
    FROM (SELECT holding, min(height) AS lowest, max(height) AS highest FROM moves GROUP BY 1) m
    WHERE id = holding AND id = ANY(%(holdings)s::int8[])
)
UPDATE observations o SET settled = false FROM moves m, LATERAL (
    SELECT height FROM observations WHERE holding = m.holding AND height >= m.height
    ORDER BY height LIMIT 1) next
WHERE (o.holding, o.height) = (m.holding, next.height) AND settled
"""
# A block that has yet to be logged as final gives all its events then.
_AMEND = """
INSERT INTO amendments (chain_id, height, hash, entry)
SELECT %(chain)s, * FROM unnest(%(heights)s::int8[], %(hashes)s::text[], %(ids)s::text[])
    a (height, hash, entry)
WHERE EXISTS (
        SELECT FROM block_events
        WHERE (chain_id, height, hash, kind) = (%(chain)s, a.height, a.hash, 'finalized'))
    OR EXISTS (
        SELECT FROM block_checks
        WHERE (chain_id, height) = (%(chain)s, a.height) AND emitted IS NULL)
    OR EXISTS (
        SELECT FROM revisions
        WHERE (chain_id, height, before_events) = (%(chain)s, a.height, a.hash))
"""
_FINALIZE = sql(
    """
WITH done AS (
    UPDATE entries e SET finalized = true WHERE chain_id = %(chain)s AND NOT finalized
        AND height <= (SELECT max(height) FROM final_blocks WHERE chain_id = %(chain)s AND stored)
        AND {is_final}
    RETURNING chain_id, height, id, finalized
) {queue}
""",
    queue=queue_changed("done"),
    is_final=sql(_IS_FINAL),
).as_string()

# Before the rules are known, so is nobody's wallet.
_OLD_BLOCKS = sql(
    """
SELECT lower(heights), upper(heights) - 1, ARRAY(
    SELECT height FROM block_checks
    WHERE chain_id = %(chain)s AND height >= lower(heights) AND height < upper(heights)
        AND EXISTS (TABLE watched_addresses)
    ORDER BY height LIMIT {most})
FROM {unposted} unposted (heights) WHERE NOT isempty(heights) AND EXISTS (TABLE rule_versions)
""",
    unposted=read(THIS_CHAIN, UNPOSTED),
    most=Literal(_OLD_BLOCKS_AT_ONCE),
).as_string()
_POSTED = sql(
    """SELECT h FROM unnest(%(heights)s::int8[]) h WHERE NOT h <@ {unposted}
    AND NOT EXISTS (SELECT FROM changes WHERE (chain_id, height) = (%(chain)s, h))""",
    unposted=read(THIS_CHAIN, UNPOSTED),
)
# Only an ERC-20 token's balance can overrule what the block states.
_STATED = """
SELECT height, id, wallet, stated,
    CASE WHEN chain = 'solana' OR asset = 'native' THEN change ELSE stated END
FROM entries WHERE chain_id = %(chain)s AND height = ANY(%(heights)s) AND kind <> 'unexplained'
"""


class Changed(NamedTuple):
    holding: int | None
    height: int
    hash: str
    id: str
    amends: bool
    """It came or went in a final block."""


def post_blocks(
    connection: Connection, chain_id: int, heights: Collection[int], news: bool = True
) -> None:
    """Takes heights that were just checked. Those that are not whole can only lose entries."""
    asked = {"chain": chain_id, "heights": list(heights)}
    changed = planned(connection, _UNPOST, asked)
    if blocks := planned(connection, _BLOCKS, asked):
        hashes = {height: hash_ for height, hash_, *_ in blocks}
        wallets = _wallets(connection, chain_id, {height: rules for height, _, *rules in blocks})
        drafts = _drafts(connection, chain_id, hashes, wallets) if wallets else []
        asked = {"chain": chain_id, "heights": list(hashes), "hashes": list(hashes.values())}
        asked["versions"] = [version for _, _, version, _ in blocks]
        posted = asked | {"drafts": msgspec.json.encode(drafts).decode(), "named": list(wallets)}
        if drafts:
            planned(connection, HOLD, posted)
        changed += planned(connection, _POST_BLOCKS, posted)
    note_changes(connection, chain_id, list(map(Changed._make, changed)), news)


def _wallets(
    connection: Connection, chain_id: int, rules: Mapping[int, list[int]]
) -> dict[int, set[str]]:
    """By height, those that the block names, and that were on the list under its rules."""
    found = defaultdict[int, set[str]](set)
    listed = connection.execute(_listed(chain_id), {"heights": list(rules)})
    for height, wallet, added, removed in listed:
        version, lookback = rules[height]
        if added <= version and (lookback or removed is None or removed > version):
            found[height].add(wallet)
    return found


@cache
def _listed(chain_id: int) -> str:
    tables = tables_of(chain_id)
    named = (
        tables.sql(_NAMED, table=table.name, columns=joined(columns))
        for table, columns in ADDRESSES[tables.family].items()
    )
    return tables.sql(_LISTED, named=joined(named, " UNION ALL ")).as_string()


def _drafts(
    connection: Connection,
    chain_id: int,
    hashes: Mapping[int, str],
    wallets: Mapping[int, Set[str]],
) -> list[Draft]:
    if family_of(chain_id) is SOLANA_FAMILY:
        drafts = list(solana_entries.solana_entries(connection, hashes, wallets))
    else:
        drafts = list(evm_entries.evm_entries(connection, chain_id, hashes, wallets))
    number(chain_id, drafts)
    return drafts


def note_changes(connection: Connection, chain_id: int, changed: list[Changed], news: bool) -> None:
    """For the reconciler and the notifier."""
    if held := [each for each in changed if each.holding]:
        moves = {"holdings": [e.holding for e in held], "heights": [e.height for e in held]}
        planned(connection, _NOTE_MOVES, moves)
    if late := [each for each in changed if each.amends and news]:
        _, heights, hashes, ids, _ = map(list, zip(*late, strict=True))
        asked = {"chain": chain_id, "heights": heights, "hashes": hashes, "ids": ids}
        connection.execute(_AMEND, asked)


def differing_entries(
    connection: Connection, chain_id: int, heights: Collection[int]
) -> list[tuple[int, str, str]]:
    """Where the table is not what the whole blocks' rows give: a height, an id and the fault."""
    asked = {"chain": chain_id, "heights": list(heights)}
    with connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        asked["heights"] = column(connection, _POSTED, asked)
        blocks = connection.execute(_BLOCKS, asked).fetchall()
        hashes = {height: hash_ for height, hash_, *_ in blocks}
        wallets = _wallets(connection, chain_id, {height: rules for height, _, *rules in blocks})
        drafts = _drafts(connection, chain_id, hashes, wallets) if wallets else []
        rows = connection.execute(_STATED, asked).fetchall()
    stored = {(h, name): rest for h, name, wallet, *rest in rows if wallet in wallets.get(h, ())}
    found = []
    for draft in drafts:
        if (amounts := stored.pop((draft.height, draft.id), None)) is None:
            found.append((draft.height, draft.id, "missing"))
        elif wrong := [amount for amount in amounts if amount != draft.stated]:
            found.append((draft.height, draft.id, f"its change is {wrong[0]}, not {draft.stated}"))
    return [*found, *((*place, "not in the block") for place in stored)]


def finalize_entries(connection: Connection, chain_id: int) -> None:
    planned(connection, _FINALIZE, {"chain": chain_id})


def post_old_blocks(connection: Connection, chain_id: int) -> bool:
    """Some of those that were stored before there was a ledger. Returns whether it found any."""
    for first, last, heights in planned(connection, _OLD_BLOCKS, {"chain": chain_id}):
        post_blocks(connection, chain_id, heights, news=False)
        done = heights[-1] if len(heights) == _OLD_BLOCKS_AT_ONCE else last
        revoke(connection, chain_id, [Span(first, done)], UNPOSTED)
        return True
    return False
