"""Chooses the block events that the notifier's next transaction takes from the log.

A round is bounded by rows. A larger block has one to itself and is never split: a repair between
two parts could give a payment another id, under which it would be told again.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import accumulate, takewhile
from typing import NamedTuple

from psycopg.sql import Literal

from prism_domain.coverage.grants import UNPOSTED
from prism_domain.events.decoded import RETURNS
from prism_domain.events.event import Block
from prism_domain.events.webhooks.filters import WITHDRAWN
from prism_domain.ledger.tokens import AWAITS_BALANCES
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection

ROWS_AT_ONCE = 500
BLOCKS_AT_ONCE = 200

_COUNT = """(SELECT count(*) FROM (
    SELECT FROM {table} WHERE (chain_id, height) = (e.chain_id, e.height) AND {which}
    LIMIT {most}) counted)"""
ENTRIES_OF_BLOCK = sql(_COUNT, table="entries", which=sql("true"), most=ROWS_AT_ONCE + 1)
"""Of the block `e`, counted until they overflow a round. Each row that gives events has one."""
_EVENTS_OF_BLOCK = sql(
    _COUNT, table="events", which=sql("type NOT LIKE '%%.%%.%%'"), most=ROWS_AT_ONCE + 1
)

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
    JOIN block_checks c USING (chain_id, height) WHERE c.whole AND NOT {awaits}
    LIMIT %(most)s)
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
    {returns}, NOT made AND e.kind = 'finalized' AND (c.whole IS NOT TRUE OR {awaits}),
    CASE WHEN NOT made
        THEN coalesce(CASE WHEN e.kind <> 'withdrawn' THEN nullif({entries}, 0) END, {told}) END
FROM due e JOIN chains USING (chain_id) LEFT JOIN block_checks c USING (chain_id, height)
CROSS JOIN LATERAL (SELECT e.sequence = ANY((SELECT read_ahead FROM notifier)::int8[])) ahead (made)
CROSS JOIN LATERAL (
    SELECT (SELECT created_at FROM manifests WHERE (chain_id, height) = (e.chain_id, e.height))
    OFFSET 0) block (received)
LEFT JOIN LATERAL (
    SELECT sequence, happened_at, rules_version FROM block_events
    WHERE (chain_id, height, hash) = (e.chain_id, e.height, e.hash) ORDER BY sequence LIMIT 1
) first ON true
WHERE NOT EXISTS (SELECT FROM coverage WHERE subject = {unposted} AND chain_id = ANY(ARRAY(
    SELECT chain_id FROM chains)) AND EXISTS (TABLE watched_addresses))
ORDER BY e.sequence
""",
    returns=RETURNS,
    awaits=AWAITS_BALANCES,
    entries=ENTRIES_OF_BLOCK,
    told=_EVENTS_OF_BLOCK,
    unposted=Literal(UNPOSTED),
).as_string()
_SHARED_WALLETS = """
SELECT n.sequence, wallet
FROM unnest(%(sequences)s::int8[], %(chains)s::int8[], %(heights)s::int8[]) n (sequence, c, h),
    LATERAL (SELECT DISTINCT wallet FROM entries WHERE (chain_id, height) = (c, h)) own
WHERE wallet IN (
    SELECT wallet FROM block_events e,
        LATERAL (SELECT wallet FROM entries WHERE (chain_id, height) = (e.chain_id, e.height)
        OFFSET 0) own
    WHERE sequence = ANY(%(small)s::int8[]))
"""
_MOVE_ON = """
WITH done AS (DELETE FROM deferred_blocks WHERE sequence = ANY(%(done)s::int8[])),
    deferred AS (INSERT INTO deferred_blocks SELECT unnest(%(deferred)s::int8[]))
UPDATE notifier SET read_through = greatest(read_through, %(last)s), read_ahead = ARRAY(
    SELECT n FROM unnest(read_ahead || %(ahead)s::int8[]) n WHERE n <> ALL(%(done)s::int8[]))
"""


class Notice(NamedTuple):
    """A block event."""

    sequence: int
    step: str
    at: datetime
    block: Block
    version: int
    """The one under which it was first whole, so that history fetched since then adds nothing."""
    whole_hash: str | None
    news: bool
    returns: int
    deferred: bool
    """A final block that is being repaired or reconciled has its turn later, and holds up none."""
    rows: int | None
    """Its entries, or else its events. None if it was taken ahead of its turn."""

    @property
    def weight(self) -> int:
        return 0 if self.deferred else self.rows or 0


class Round(NamedTuple):
    in_turn: Sequence[Notice]
    ahead: Sequence[Notice]
    more: bool

    @property
    def to_announce(self) -> list[Notice]:
        """A block that this round confirms has no events yet to weigh its withdrawal by."""
        due = [n for n in (*self.in_turn, *self.ahead) if not n.deferred and n.rows is not None]
        busy = {notice.block for notice in due if notice.rows}
        return [notice for notice in due if notice.block in busy]


def fitting(rows: Iterable[int]) -> int:
    """Takes each block's rows, and returns how many of the blocks make a round."""
    sums = list(accumulate(rows))
    most = max(ROWS_AT_ONCE, next(filter(None, sums), 0))
    return sum(total <= most for total in sums)


def next_round(connection: Connection) -> Round:
    found = connection.execute(_NOTICES, {"most": BLOCKS_AT_ONCE})
    notices = [
        Notice(sequence, step, at, Block(chain_id, height, hash_), *rest)
        for sequence, step, at, chain_id, height, hash_, *rest in found
    ]
    in_turn = notices[: fitting(notice.weight for notice in notices)]
    if any(notice.weight > ROWS_AT_ONCE for notice in in_turn):
        ahead = list(_passing(connection, notices))
        if ahead := ahead[: fitting(notice.weight for notice in ahead)]:
            return Round([], ahead, more=True)
    return Round(in_turn, [], more=len(in_turn) < len(notices) or len(notices) >= BLOCKS_AT_ONCE)


def _passing(connection: Connection, notices: Sequence[Notice]) -> Iterator[Notice]:
    """The small blocks that share no wallet with one that waits, so each wallet's order stays.

    None passes a withdrawal, whose entries are gone.
    """
    waiting = list(takewhile(lambda n: n.step != WITHDRAWN, filter(lambda n: n.weight, notices)))
    if not (small := {notice.sequence for notice in waiting if notice.weight <= ROWS_AT_ONCE}):
        return
    asked = {
        "sequences": [notice.sequence for notice in waiting],
        "chains": [notice.block.chain_id for notice in waiting],
        "heights": [notice.block.height for notice in waiting],
        "small": list(small),
    }
    wallets, held = defaultdict[int, set[str]](set), set[str]()
    for sequence, wallet in connection.execute(_SHARED_WALLETS, asked):
        wallets[sequence].add(wallet)
    for notice in waiting:
        own = wallets[notice.sequence]
        if notice.sequence in small and own and own.isdisjoint(held):
            yield notice
        else:
            held |= own


def move_on(connection: Connection, taken: Round) -> None:
    moved = {
        "done": [notice.sequence for notice in taken.in_turn if not notice.deferred],
        "deferred": [notice.sequence for notice in taken.in_turn if notice.deferred],
        "ahead": [notice.sequence for notice in taken.ahead],
        "last": max((notice.sequence for notice in taken.in_turn), default=0),
    }
    connection.execute(_MOVE_ON, moved)
