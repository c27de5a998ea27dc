"""Follows the log of block events, and makes events of those blocks' rows for watched wallets.

Each round is one transaction, on one snapshot of the rows.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from psycopg.sql import Literal

from prism_domain.coverage.grants import UNPOSTED
from prism_domain.events.decoded import RETURNS, queue_notices
from prism_domain.events.event import (
    Block,
    EventRow,
    Fact,
    before_finality,
    event_of,
    events_of,
    fact_of,
    save_events,
    turn,
)
from prism_domain.events.facts import read_facts
from prism_domain.events.webhooks.filters import (
    CONFIRMED,
    FINALIZED,
    WITHDRAWN,
)
from prism_domain.ledger.tokens import AWAITS_BALANCES
from prism_runtime import metrics
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, scalar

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
    {returns}, e.kind = 'finalized' AND {awaits}
FROM due e JOIN chains USING (chain_id) LEFT JOIN block_checks c USING (chain_id, height)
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
    unposted=Literal(UNPOSTED),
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
    awaits_balances: bool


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
        # A final block that is being repaired or reconciled has its turn later, and holds up none.
        deferred = [
            n for n in notices if n.step == FINALIZED and (not n.whole_hash or n.awaits_balances)
        ]
        ready = [notice for notice in notices if notice not in deferred]
        events = before_finality(connection, list(_events(connection, ready)))
        made = save_events(connection, events, in_feed=True)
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
                yield from events_of(rows.get(key, fact), step, notice.at, notice.returns)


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


def confirmed_facts(connection: Connection, chain_id: int, heights: list[int]) -> Iterator[Fact]:
    """As they were announced, since a withdrawal takes the rows away.

    None of a finalized block, which the log names anew if it is dropped and then stored again.
    """
    for height, hash_, *event in connection.execute(_CONFIRMED, [chain_id, heights]):
        yield fact_of(Block(chain_id, height, hash_), *event)
