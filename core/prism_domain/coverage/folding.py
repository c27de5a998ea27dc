"""Folds the bookkeeping of old, final blocks that gave no row into one range, and back.

Inside that range a manifest stands for a whole, linked and final block whose events were emitted.
So whatever may change such a height first unfolds it, together with the blocks on either side.
"""

import time
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from psycopg.errors import LockNotAvailable
from psycopg.rows import class_row

from prism_core.chain import chain_name
from prism_domain.coverage.grants import CHECKED, FOLDED, THIS_CHAIN, Subject, grant, read, revoke
from prism_domain.coverage.plans import planned
from prism_domain.coverage.spans import Span, spans_of
from prism_domain.coverage.verdict import BASIS, PROJECTIONS_OF
from prism_domain.store.chain_tables import ChainTables, tables_of
from prism_domain.store.locks import own_rows
from prism_runtime import metrics
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import Connection, column, scalar

_BLOCKS_AT_ONCE = 500
_PASSES = 200  # in the time that a block waits

FOLDED_HEIGHTS = read(THIS_CHAIN, FOLDED)

_CANDIDATES = sql(
    """SELECT ({checked} - {folded}) * int8multirange(int8range(0, coalesce((
    SELECT max(height) FROM final_blocks WHERE chain_id = %(chain)s AND stored), 0)))""",
    checked=read(THIS_CHAIN, CHECKED),
    folded=FOLDED_HEIGHTS,
)
_SOUND = """({c}.whole AND {c}.linked AND {c}.height <@ checked AND EXISTS (
    SELECT FROM final_blocks
    WHERE (chain_id, height, hash) = ({c}.chain_id, {c}.height, {c}.hash) AND stored))"""

# The ends of a run keep their checks, and so does the block that the complete range starts at.
_BATCH = """
SELECT c.height, first, last, c.seen_at < cutoff AS old,
    {is_sound} AND c.emitted IS NOT FALSE
        -- No orphan lies beside it, and it is not being decoded again.
        AND (SELECT bool_and((m.{height}, m.{hash}, m.rules_version, {projections} <@ c.projections)
                = (c.height, c.hash, c.rules_version, true))
            FROM {manifests} m WHERE {on_m} AND m.{height} BETWEEN first AND last)
        AND NOT EXISTS (SELECT FROM changes WHERE {here})
        AND NOT EXISTS (
            SELECT FROM block_events e WHERE {here} AND (happened_at >= cutoff
                OR sequence > (SELECT read_through FROM notifier) AND EXISTS (TABLE webhooks)
                OR EXISTS (SELECT FROM decoded_notices WHERE sequence = e.sequence)
                OR EXISTS (SELECT FROM deferred_blocks WHERE sequence = e.sequence))) AS settled,
    c.parent < c.height AND c.parent <@ checked
        AND (c.parent < start AND c.height >= start) IS NOT TRUE AND {has_no_rows} AS idle
FROM (
    SELECT {checked} AS checked, {folded} AS folded,
        now() - %(hours)s * interval '1 hour' AS cutoff,
        (SELECT start FROM chains WHERE chain_id = {chain}) OFFSET 0) facts,
    (SELECT * FROM block_checks WHERE chain_id = {chain} AND height BETWEEN %(first)s AND %(last)s
    ORDER BY height LIMIT %(most)s) c
LEFT JOIN LATERAL (
    SELECT * FROM block_checks WHERE chain_id = {chain} AND height > c.height
    ORDER BY height LIMIT 1) child ON true
CROSS JOIN LATERAL (
    SELECT least(c.parent + 1, c.height), CASE WHEN c.height + 1 <@ folded THEN c.height
        WHEN child.parent = c.height AND {child_is_sound} THEN child.height - 1 END
    OFFSET 0) own (first, last)
ORDER BY c.height
"""
_NO_ROW = """(SELECT true FROM {table} t WHERE {on_t} AND t.{height} = c.height
    AND t.{height} BETWEEN %(first)s AND %(last)s LIMIT 1) IS NULL"""
_NOT_NAMED = "(SELECT true FROM {table} WHERE {here} LIMIT 1) IS NULL"
_NEED_A_CHECK = ("events", "decoded_blocks", "history_blocks", "dead_letters", "entries")
_FOLDED_AWAY = ("block_checks", "final_blocks", "block_events")


class _Block(NamedTuple):
    height: int
    first: int
    last: int | None
    """Of the heights that it accounts for; None unless its child is final too."""
    old: bool
    settled: bool | None
    idle: bool


class Folder:
    """Takes the blocks that were checked at least `hours` ago, a batch at a time."""

    def __init__(self, hours: float) -> None:
        self._hours, self._due = hours, 0.0
        self._left: list[tuple[int, Span]] = []

    def step(self, connection: Connection) -> bool:
        """Returns whether this pass has more to do."""
        if self._hours and not self._left and time.monotonic() >= self._due:
            self._due = time.monotonic() + max(self._hours * 3600 / _PASSES, 1)
            self._left = [
                (chain_id, span)
                for chain_id in column(connection, "SELECT chain_id FROM chains")
                for span in spans_of(scalar(connection, _CANDIDATES, {"chain": chain_id}))
            ]
        if self._left:
            chain_id, span = self._left.pop()
            with suppress(LockNotAvailable), connection.transaction():  # the next pass has it
                connection.execute("SET LOCAL lock_timeout = '200ms'")
                connection.execute(own_rows(chain_id))
                blocks = self._fold(connection, chain_id, span)
                if len(blocks) == _BLOCKS_AT_ONCE and any(block.old for block in blocks):
                    self._left.append((chain_id, Span(blocks[-1].height + 1, span.last)))
        return bool(self._left)

    def _fold(self, connection: Connection, chain_id: int, span: Span) -> list[_Block]:
        asked = span._asdict() | {"hours": self._hours, "most": _BLOCKS_AT_ONCE}
        cursor = connection.cursor(row_factory=class_row(_Block))
        blocks = cursor.execute(_batch(tables_of(chain_id)), asked).fetchall()
        due = {
            b: Span(b.first, b.last) for b in blocks if b.old and b.settled and b.last is not None
        }
        grant(connection, chain_id, {Subject(FOLDED, "final"): due.values()})
        idle = [block.height for block in due if block.idle]
        for table in _FOLDED_AWAY if idle else ():
            delete = sql("DELETE FROM {t} WHERE chain_id = %s AND height = ANY(%s)", t=table)
            connection.execute(delete, [chain_id, idle])
        metrics.BLOCKS_FOLDED.labels(chain_name(chain_id)).inc(len(idle))
        return blocks


@cache
def _batch(tables: ChainTables) -> str:
    here = sql("(chain_id, height) = (c.chain_id, c.height)")
    absent = [tables.sql(_NO_ROW, table=str(topic.table)) for topic in tables.events]
    absent += [sql(_NOT_NAMED, table=table, here=here) for table in _NEED_A_CHECK]
    return tables.sql(
        _BATCH,
        here=here,
        projections=sql(PROJECTIONS_OF),
        is_sound=sql(_SOUND, c="c"),
        child_is_sound=sql(_SOUND, c="child"),
        has_no_rows=joined(absent, " AND "),
        checked=read(tables.chain_id, CHECKED),
        folded=read(tables.chain_id, FOLDED),
    ).as_string()


_TOUCHED = sql(
    """SELECT h FROM unnest(%(heights)s::int8[]) h
    WHERE int8range(h - 1, h + 1, '[]') && {folded}""",
    folded=FOLDED_HEIGHTS,
).as_string()
_ONE_AT_A_TIME = "SELECT FROM coverage WHERE (chain_id, subject) = (%s, %s) FOR UPDATE"
_AROUND = """
SELECT coalesce((SELECT max(height) FROM manifests WHERE chain_id = {chain} AND height < h), h),
    coalesce((SELECT min(height) FROM manifests WHERE chain_id = {chain} AND height > h), h)
FROM unnest(%s::int8[]) h
"""
_RESTORE = """
WITH checks AS (
    INSERT INTO block_checks (chain_id, height, parent, hash, parent_hash, sequence, dead_letters,
        whole, linked, emitted, rules_version, projections, scope, proof, origin, asked_version)
    SELECT {chain}, m.{height}, {parent}, m.{hash}, m.{parent_hash},
        extract(epoch FROM m.created_at) * 1e6, 0, true, true, NULL, {basis}
    FROM {manifests} m WHERE {on_m} AND m.{height} = ANY(%(heights)s) AND m.{height} <@ {folded}
    ON CONFLICT DO NOTHING RETURNING *
)
INSERT INTO final_blocks (chain_id, height, hash, stored)
SELECT {chain}, height, hash, true FROM checks ON CONFLICT DO NOTHING
"""


def unfold(connection: Connection, tables: ChainTables, heights: Collection[int]) -> None:
    """In a transaction that holds the chain's rows, before it changes a manifest."""
    chain_id = tables.chain_id
    found = planned(connection, _TOUCHED, {"chain": chain_id, "heights": list(heights)})
    if touched := [height for (height,) in found]:
        connection.execute(_ONE_AT_A_TIME, [chain_id, FOLDED])
        around = [Span(*row) for row in connection.execute(tables.sql(_AROUND), [touched])]
        restore = tables.sql(_RESTORE, basis=tables.sql(BASIS), folded=read(chain_id, FOLDED))
        ends = {end for span in around for end in span}
        connection.execute(restore, {"heights": [*touched, *ends]})
        revoke(connection, chain_id, around, FOLDED)


_FOLDED_HASHES = sql(
    """SELECT h, CASE height WHEN h THEN hash ELSE '' END
    FROM unnest(%(heights)s::int8[]) h, LATERAL (
        SELECT * FROM manifests WHERE chain_id = %(chain)s AND height >= h
        ORDER BY height LIMIT 1) m
    WHERE h <@ {folded} AND parent < h""",
    folded=FOLDED_HEIGHTS,
)


def folded_hashes(
    connection: Connection, chain_id: int, heights: Collection[int]
) -> dict[int, str]:
    """The final block at each of the heights that is folded: empty if the chain skipped it."""
    asked = {"chain": chain_id, "heights": list(heights)}
    if not planned(connection, _TOUCHED, asked):  # which spares planning for the partitions
        return {}
    return dict(connection.execute(_FOLDED_HASHES, asked).fetchall())
