"""Follows the log of block events, and makes events of those blocks' rows for watched wallets.

Each round is one transaction, on one snapshot of the rows.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from pydantic import BaseModel
from sqlalchemy import BigInteger, Integer, Select, Table, Text, bindparam, cast, func, select, true
from sqlalchemy.dialects.postgresql import ARRAY

from prism_core.chain import chain_name
from prism_core.family import EVM_FAMILY, SOLANA_FAMILY, family_of
from prism_core.key_material import servable
from prism_decode.projections import balance_changes
from prism_decode.watch import EVERY_CHAIN
from prism_domain.events.decoded import RETURNS, queue_notices
from prism_domain.events.event import Block, EventRow, Fact, event_of, save_events, turn
from prism_domain.events.webhooks.filters import (
    BALANCE_CHANGE,
    CONFIRMED,
    FINALIZED,
    PAYMENT,
    WITHDRAWN,
)
from prism_domain.ledger import evm
from prism_domain.ledger.evm import EvmPayment
from prism_domain.ledger.fields import row_model
from prism_domain.ledger.finality import finalized
from prism_domain.ledger.solana import Payment, payment_rows
from prism_domain.tables import PROJECTED, asset_transfers, watched_addresses
from prism_runtime import metrics
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, scalar
from prism_runtime.postgres.selects import Compiled

BLOCKS_AT_ONCE = 20

# A block is news if ingest brought it, or it fills a gap in ingest's range, or was fetched ahead of
# that: the log names it only once. Below what retention has dropped, that is only one that ingest
# had just got when the log first named it, and not one that a rebuild restores. In a new database,
# what an earlier one emitted is not known, and a repeat is better than a loss. A block with a
# decoder's events stays news, so that its rows are settled.
_NOTICES = sql(
    """
WITH due AS (
    (SELECT * FROM block_events WHERE sequence > (SELECT read_through FROM notifier)
    ORDER BY sequence LIMIT %(most)s)
    UNION ALL
    (SELECT e.* FROM deferred_blocks JOIN block_events e USING (sequence)
    JOIN block_checks c USING (chain_id, height) WHERE c.whole LIMIT %(most)s)
)
SELECT e.sequence, e.kind, e.happened_at, e.chain_id, e.height, e.hash,
    coalesce(first.rules_version, e.rules_version),
    CASE WHEN c.whole THEN c.hash END,
    (e.origin = 'ingest'
        OR e.height >= chains.start AND (e.origin = 'fetch' OR e.height <= chains.head))
        AND (e.height >= chains.retained_from
            OR e.origin = 'ingest'
                AND coalesce(received > first.happened_at - interval '1 day', false))
        AND coalesce(received >= (SELECT began_at FROM notifier) - interval '30 days', true)
    OR EXISTS (SELECT FROM decoded_notices WHERE sequence = first.sequence)
    OR EXISTS (
        SELECT FROM events WHERE (chain_id, height, hash) = (e.chain_id, e.height, e.hash)
            AND type LIKE '%%.%%.confirmed' AND in_feed AND made_at >= first.happened_at),
    {returns}
FROM due e JOIN chains USING (chain_id) LEFT JOIN block_checks c USING (chain_id, height)
CROSS JOIN LATERAL (
    SELECT (SELECT created_at FROM manifests WHERE (chain_id, height) = (e.chain_id, e.height))
    OFFSET 0) block (received)
LEFT JOIN LATERAL (
    SELECT sequence, happened_at, rules_version FROM block_events
    WHERE (chain_id, height, hash) = (e.chain_id, e.height, e.hash) ORDER BY sequence LIMIT 1
) first ON true
ORDER BY e.sequence
""",
    returns=RETURNS,
)
_MOVE_ON = """
WITH done AS (DELETE FROM deferred_blocks WHERE sequence = ANY(%(done)s::int8[])),
    deferred AS (INSERT INTO deferred_blocks SELECT unnest(%(deferred)s::int8[]))
UPDATE notifier SET read_through = greatest(read_through, %(last)s)
"""

_CONFIRMED = """
WITH emitted AS (
    SELECT *, bool_or(type LIKE '%%.finalized') OVER (PARTITION BY height, hash) AS settled
    FROM events WHERE chain_id = %s AND height = ANY(%s) AND type NOT LIKE '%%.%%.%%')
SELECT height, hash, type, wallet, account, asset, body FROM emitted
WHERE type LIKE '%%.confirmed' AND NOT settled ORDER BY sequence
"""


class _Notice(NamedTuple):
    sequence: int
    step: str
    at: datetime
    block: Block
    version: int
    """The one under which it was first whole, so that history fetched since then adds nothing."""
    whole_hash: str | None
    news: bool
    returns: int


def announce(connection: Connection) -> bool:
    """Returns whether more may be waiting."""
    with turn(connection):
        found = connection.execute(_NOTICES, {"most": BLOCKS_AT_ONCE})
        notices = [
            _Notice(sequence, step, at, Block(chain_id, height, hash_), *rest)
            for sequence, step, at, chain_id, height, hash_, *rest in found
        ]
        if not notices:
            return False
        # A final block that is being repaired has its turn once it is whole, and holds up no other.
        deferred = [n for n in notices if n.step == FINALIZED and not n.whole_hash]
        ready = [notice for notice in notices if notice not in deferred]
        made = save_events(connection, list(_events(connection, ready)), in_feed=True)
        queue_notices(connection, [notice.sequence for notice in ready if notice.news])
        moved = {"done": [n.sequence for n in ready], "deferred": [n.sequence for n in deferred]}
        connection.execute(_MOVE_ON, moved | {"last": notices[-1].sequence})
    for kind in made:
        metrics.EVENTS.labels(kind).inc()
    return len(notices) >= BLOCKS_AT_ONCE


def _events(connection: Connection, notices: list[_Notice]) -> Iterator[EventRow]:
    stored, announced = _facts(connection, notices)
    for notice in notices:
        block, emitted = notice.block, announced[notice.block]
        rows = stored[block] if notice.step != WITHDRAWN else {}
        for key, fact in rows.items():
            if key not in emitted or (notice.returns and notice.step == CONFIRMED):
                emitted[key] = fact
                yield event_of(fact, CONFIRMED, notice.at, notice.returns)
        if notice.step != CONFIRMED:
            # So each that was confirmed is settled, even one that a repair has removed since.
            for key, fact in emitted.items():
                step = FINALIZED if key in rows else WITHDRAWN
                yield event_of(rows.get(key, fact), step, notice.at, notice.returns)


_Facts = defaultdict[Block, dict[tuple[str, str], Fact]]


def _facts(connection: Connection, notices: list[_Notice]) -> tuple[_Facts, _Facts]:
    """Those that the tables hold now, and those that were announced before."""
    stored, announced = _Facts(dict), _Facts(dict)
    anyone = scalar(connection, "SELECT true FROM watched_addresses LIMIT 1")
    for chain_id in {notice.block.chain_id for notice in notices} if anyone else ():
        own = [notice for notice in notices if notice.block.chain_id == chain_id]
        for fact in confirmed_facts(connection, chain_id, [n.block.height for n in own]):
            announced[fact.block][fact.type_prefix, fact.data["id"]] = fact
        versions = {
            notice.block: notice.version
            for notice in own
            if notice.whole_hash == notice.block.hash and (notice.news or announced[notice.block])
        }
        for fact in read_facts(connection, versions) if versions else ():
            stored[fact.block][fact.type_prefix, fact.data["id"]] = fact
    return stored, announced


class _Source(NamedTuple):
    type_prefix: str
    model: type[BaseModel]
    rows: Select[Any]
    table: Table
    wallet: str
    account: str | None = None


_CHANGES = PROJECTED[balance_changes.PROJECTION.table]
_SOURCES = {
    SOLANA_FAMILY: [
        _Source(
            PAYMENT, Payment, payment_rows(), asset_transfers, "destination_owner", "destination"
        ),
        _Source(
            BALANCE_CHANGE,
            row_model(balance_changes.PROJECTION, "BalanceChange"),
            select(_CHANGES, finalized(_CHANGES)),
            _CHANGES,
            "owner",
            "account",
        ),
    ],
    EVM_FAMILY: [
        _Source(PAYMENT, EvmPayment, evm.payment_rows(kind), kind.table, "to_address")
        for kind in evm.KINDS
    ],
}


def read_facts(connection: Connection, versions: Mapping[Block, int]) -> Iterator[Fact]:
    """The rows of one chain's blocks, exactly as the API serves them.

    Each block is read for the wallets that its version of the rules lists.
    """
    by_height = {block.height: block for block in versions}
    chain_id = next(iter(versions)).chain_id
    family = family_of(chain_id)
    given = {
        "chain": chain_id,
        "heights": [block.height for block in versions],
        "hashes": [block.hash for block in versions],
        "versions": list(versions.values()),
        "lowest": min(by_height),
        "highest": max(by_height),
    }
    for source in _SOURCES[family]:
        for row in _query(source).rows(connection, **given):
            data = source.model.model_validate(row).model_dump(mode="json")
            data |= {"chain": chain_name(chain_id), "label": servable(row["label"])}
            wallet, account = row["wallet"], row[source.account] if source.account else None
            asset = row.get("mint") or row.get("token") or family.native
            block, other = by_height[row["height"]], account if account != wallet else None
            yield Fact(block, source.type_prefix, wallet, other, asset, data)


def confirmed_facts(connection: Connection, chain_id: int, heights: list[int]) -> Iterator[Fact]:
    """As they were announced, since a withdrawal takes the rows away.

    None of a finalized block, which the log names anew if it is dropped and then stored again.
    """
    for height, hash_, kind, *parties, body in connection.execute(_CONFIRMED, [chain_id, heights]):
        wallet, account, asset = parties
        prefix, data = kind.rpartition(".")[0], json.loads(body)["data"]
        yield Fact(Block(chain_id, height, hash_), prefix, wallet, account, asset, data)


@cache
def _query(source: _Source) -> Compiled:
    row, listed, chain = source.table.c, watched_addresses.c, bindparam("chain", 0, BigInteger)
    arrays = {"heights": BigInteger, "hashes": Text, "versions": Integer}
    given: list[Any] = [cast(bindparam(name, None), ARRAY(kind)) for name, kind in arrays.items()]
    asked = func.unnest(*given).table_valued("height", "hash", "version").render_derived()
    ends = [row[name] for name in (source.wallet, source.account) if name]
    watched = (
        select(listed.label)
        .where(listed.address.in_(ends), listed.chain_id.in_([EVERY_CHAIN, chain]))
        .where(listed.added <= asked.c.version)
        .where(func.coalesce(listed.removed > asked.c.version, true()))
        .order_by(listed.label.is_(None), listed.address != ends[0], listed.chain_id.desc())
        .limit(1)
        .correlate_except(watched_addresses)
        .lateral()
    )
    # Rows of another block can lie among a block's own until the watermark has looked again.
    own: list[Any]
    if "slot" in row:
        height, own = row.slot, [row.block_mark.in_([0, func.block_mark(asked.c.hash)])]
    else:
        height, own = row.block_number, [row.chain_id == chain, row.block_hash == asked.c.hash]
    tables = asked.join(source.table, height == asked.c.height).join(watched, true())
    return Compiled(
        source.rows.add_columns(asked.c.height, watched.c.label, ends[0].label("wallet"))
        .select_from(tables)
        .where(*own, height.between(bindparam("lowest", 0), bindparam("highest", 0)))
        .order_by(*(row[name] for name in _key(source.table)))
    )


def _key(table: Table) -> list[str]:
    names = ("slot", "block_number", "tx_index", "log_index", "ordinal")
    return [name for name in names if name in table.c]
