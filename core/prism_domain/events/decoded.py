"""Events for users' tables. Each decoder has a queue, so neither payments nor another waits."""

import json
import logging
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

import psycopg
from sqlalchemy import select

from prism_core.chain import MAX_HEIGHT, chain_name
from prism_core.errors import PrismError
from prism_core.family import family_of
from prism_decode.decoders.plan import Table
from prism_domain.decoders.catalogue import Decoder, by_id
from prism_domain.decoders.coverage import proven_heights, read_coverage
from prism_domain.decoders.entries import table_counted
from prism_domain.decoders.rows import queried, served
from prism_domain.events.event import (
    Block,
    EventRow,
    before_finality,
    count_events,
    save_events,
    snapshot,
    table_event,
    turn,
)
from prism_domain.events.webhooks.filters import CONFIRMED, FINALIZED, WITHDRAWN
from prism_domain.store.chain_tables import family_name
from prism_runtime.logs import describe
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column, scalar
from prism_runtime.postgres.selects import Compiled

_BLOCKS_AT_ONCE = 10

RETURNS = sql("""(
    SELECT count(*) FROM block_events
    WHERE (chain_id, height, hash) = (e.chain_id, e.height, e.hash)
        AND sequence < e.sequence AND kind = 'withdrawn')""")
"""How often a reorg had brought the block of the block event `e` back."""

# By the rules under which the block was first whole, since a repair may bring it under others.
_QUEUE = sql(
    """
INSERT INTO decoded_notices SELECT e.sequence, d.id FROM decoders d, block_events e
WHERE e.sequence = ANY(%s::int8[])
    AND (kind = 'withdrawn' OR d.versions @> (
        SELECT rules_version FROM block_events
        WHERE (chain_id, height, hash) = (e.chain_id, e.height, e.hash) ORDER BY sequence LIMIT 1))
    AND EXISTS (
        SELECT FROM webhooks w, unnest(w.types) type
        WHERE starts_with(type, d.name || '.') AND coalesce(w.chain_id, e.chain_id) = e.chain_id)
    AND EXISTS (
        SELECT FROM decoder_editions x WHERE (x.decoder, x.edition) = (d.id, d.edition)
            AND x.family = {family} AND coalesce(x.chain_id, e.chain_id) = e.chain_id)
ON CONFLICT DO NOTHING
""",
    family=family_name(sql("e.chain_id")),
).as_string()
# One is due once the decoder has proven its block, or the block has gone.
_DUE = sql(
    """
decoded_notices n JOIN block_events e USING (sequence), LATERAL (
    SELECT kind = 'finalized' OR kind = 'confirmed' AND NOT EXISTS (
        SELECT FROM block_events WHERE (chain_id, height, hash) = (e.chain_id, e.height, e.hash)
            AND sequence > e.sequence AND kind = 'withdrawn') AS stands) later
WHERE n.decoder = d.id AND (NOT stands OR NOT d.active
    OR e.height <@ {proven} AND NOT EXISTS (SELECT FROM decoded_losses WHERE decoder = n.decoder))
""",
    proven=proven_heights(sql("e.chain_id"), sql("n.decoder")),
)
_NEXT = sql(
    "SELECT id, ARRAY(SELECT n.sequence FROM {due} ORDER BY 1 LIMIT %s) FROM decoders d"
    " WHERE id IN (SELECT decoder FROM decoded_notices)",
    due=_DUE,
)
_NOTICE = sql(
    """
SELECT kind, happened_at, e.chain_id, e.height, e.hash, stands, {returns},
    (SELECT counts FROM decoded_blocks
    WHERE (chain_id, height, decoder, hash) = (e.chain_id, e.height, n.decoder, e.hash))
FROM decoders d, {due} AND d.id = %s AND n.sequence = %s
""",
    due=_DUE,
    returns=RETURNS,
)
_ASKED = "SELECT DISTINCT unnest(types) FROM webhooks WHERE coalesce(chain_id, %(id)s) = %(id)s"
_CONFIRMED = """
SELECT type, body FROM events WHERE (chain_id, height, hash) = (%s, %s, %s)
    AND starts_with(type, %s || '.') AND type LIKE '%%.confirmed' ORDER BY sequence
"""
_DONE = "DELETE FROM decoded_notices WHERE (decoder, sequence) = (%s, %s)"

log = logging.getLogger(__name__)


class _Notice(NamedTuple):
    step: str
    at: datetime
    block: Block
    returns: int
    counts: dict[str, int]
    """Of its rows, by table and fit."""


def queue_notices(connection: Connection, sequences: Collection[int]) -> None:
    if sequences and scalar(connection, "SELECT true FROM decoders LIMIT 1"):
        connection.execute(_QUEUE, [list(sequences)])


def has_notices(connection: Connection) -> bool:
    return bool(scalar(connection, "SELECT true FROM decoded_notices LIMIT 1"))


def announce_decoded(connection: Connection) -> bool:
    """Returns whether more may be waiting."""
    more = False
    for decoder_id, sequences in connection.execute(_NEXT, [_BLOCKS_AT_ONCE]).fetchall():
        done = all(_announce(connection, decoder_id, sequence) for sequence in sequences)
        more |= done and len(sequences) == _BLOCKS_AT_ONCE
    return more


def _announce(connection: Connection, decoder_id: int, sequence: int) -> bool:
    """Returns whether the notice is done. Only the saving takes a turn from the payments."""
    with snapshot(connection):
        events = _read(connection, decoder_id, sequence)
    if events is None:
        return False
    with turn(connection) if events else nullcontext():
        if not connection.execute(_DONE, [decoder_id, sequence]).rowcount:
            return False  # another replica was quicker
        made = save_events(connection, events, in_feed=True)
    count_events(made)
    return True


def _read(connection: Connection, decoder_id: int, sequence: int) -> list[EventRow] | None:
    """None if they must wait."""
    connection.execute("SET LOCAL lock_timeout = '50ms'")
    if not (due := connection.execute(_NOTICE, [decoder_id, sequence]).fetchone()):
        return None
    step, at, chain_id, height, hash_, stands, returns, counts = due
    decoder = by_id(connection, [decoder_id])[decoder_id]
    if stands and height > _children_known_through(connection, decoder):
        return None
    notice = _Notice(step, at, Block(chain_id, height, hash_), returns, (stands and counts) or {})
    try:
        with connection.transaction():
            events = list(_events(connection, decoder, notice))
    except Exception as error:  # the tables are their user's, and may hold anything
        if connection.broken:
            raise
        busy = isinstance(error, psycopg.errors.LockNotAvailable)
        _warn_once(decoder.name, "its tables are locked" if busy else describe(error))
        return None
    return list(before_finality(connection, events))


def _children_known_through(connection: Connection, decoder: Decoder) -> int:
    """Above that, a block may yet get the rows of a contract that the factory has to name."""
    if not (decoder.active and decoder.plan.factory and decoder.plan.chain_id):
        return MAX_HEIGHT
    (coverage,) = read_coverage(connection, [decoder], decoder.plan.chain_id)
    return coverage.reach.last if coverage.reach else -1


@lru_cache(maxsize=256)
def _warn_once(name: str, cause: str) -> None:
    log.warning("decoder %s: its events wait: %s", name, cause)


def _events(connection: Connection, decoder: Decoder, notice: _Notice) -> Iterator[EventRow]:
    """A withdrawal is made from the confirmed event, since the row is gone by then."""
    block, key = notice.block, decoder.plan.key
    asked = set(column(connection, _ASKED, {"id": block.chain_id}))
    emitted: dict[tuple[Any, ...], dict[str, Any]] = {}
    for kind, body in connection.execute(_CONFIRMED, [*block, decoder.name]).fetchall():
        data = json.loads(body)["data"]
        emitted[kind.rpartition(".")[0], *map(data.get, key)] = data
    counts = Counter[str]()
    for name, count in notice.counts.items():
        counts[table_counted(name)] += count
    for table in (table for table in decoder.plan.tables if table.name in counts):
        prefix = f"{decoder.name}.{table.name}"
        confirms = not asked.isdisjoint(f"{prefix}.{step}" for step in (CONFIRMED, WITHDRAWN))
        finalizes = notice.step == FINALIZED and f"{prefix}.{FINALIZED}" in asked
        if not (confirms or finalizes):
            continue
        rows = _rows(connection, decoder, table, block)
        if len(rows) < counts[table.name] and not table.until:  # history will bring them back
            raise PrismError(f"rows of {table.name} are missing")
        for data in rows:
            known = emitted.pop((prefix, *map(data.get, key)), None)
            if confirms and (known is None or notice.step == CONFIRMED):
                yield table_event(block, prefix, key, data, CONFIRMED, notice.at, notice.returns)
            if finalizes:
                yield table_event(block, prefix, key, data, FINALIZED, notice.at)
    # So each that was confirmed is settled, even one that a repair has removed.
    step = notice.step if decoder.dropped else WITHDRAWN
    for (prefix, *_), data in emitted.items() if notice.step != CONFIRMED else ():
        if f"{prefix}.{step}" in asked:
            yield table_event(block, prefix, key, data, step, notice.at, notice.returns)


def _rows(
    connection: Connection, decoder: Decoder, table: Table, block: Block
) -> list[dict[str, Any]]:
    plan, rows = decoder.plan, queried(decoder.name, table)
    query = select(rows).where(rows.c[plan.height] == block.height)
    if family_of(block.chain_id).many_chains:
        query = query.where(rows.c.chain_id == block.chain_id)
    found = Compiled(query.order_by(*(rows.c[name] for name in plan.key))).rows(connection)
    return [served(table, row) | {"chain": chain_name(block.chain_id)} for row in found]
