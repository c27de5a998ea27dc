"""Queues a replay, a part at a time: the events that exist, then those that history never gave."""

import logging
import time
from itertools import takewhile
from typing import Any

from psycopg.types.json import Jsonb

from prism_core.chain import SOLANA
from prism_domain.events.event import (
    WANTS,
    Block,
    batches,
    events_of,
    replaying,
    save_events,
    snapshot,
)
from prism_domain.events.facts import read_facts
from prism_domain.events.rounds import BLOCKS_AT_ONCE, ENTRIES_OF_BLOCK, fitting
from prism_domain.events.webhooks.filters import CONFIRMED, FINALIZED
from prism_domain.events.webhooks.requests import REQUEUE, WAKE_COURIERS
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, scalar

_EVENTS_AT_ONCE = 2000
_WAIT_SECONDS = 0.05

_ASKED = """
SELECT number, id, merchant, replay, (replay->>'since')::timestamptz FROM webhooks
WHERE replay IS NOT NULL ORDER BY random() LIMIT 1
"""
_QUEUE = """
INSERT INTO deliveries (webhook, event, subject)
SELECT w.number, e.sequence, e.subject FROM events e JOIN webhooks w ON {wants}
LEFT JOIN merchant_events own ON (own.event, own.merchant) = (e.sequence, w.merchant)
WHERE w.number = %(webhook)s AND (w.merchant IS NULL OR own.event IS NOT NULL) AND {which}
ON CONFLICT (webhook, event) DO UPDATE SET {again}
"""
_MADE_SINCE = sql(
    _QUEUE,
    wants=WANTS,
    again=REQUEUE,
    which=sql("""e.sequence > %(after)s AND e.sequence <= %(through)s AND made_at >= %(since)s
        AND own.in_feed IS NOT FALSE"""),
)
# Those in the feed that were made since then have been queued, by that or when they were made.
# An event can be history to a merchant, and in the feed of those who had the wallet earlier.
_OF_BLOCKS = sql(
    _QUEUE,
    wants=WANTS,
    again=REQUEUE,
    which=sql("""e.id = ANY(%(ids)s)
        AND (made_at < %(since)s
            OR NOT coalesce(own.in_feed, e.in_feed OR e.sequence <= %(last_event)s))"""),
)
_NEXT_EVENTS = """
SELECT max(sequence) FROM (
    SELECT sequence FROM events WHERE sequence > %(after)s AND sequence <= %(last_event)s
    ORDER BY sequence LIMIT %(most)s) part
"""
_NOW = "SELECT coalesce(max(version), 0), now() FROM rule_versions"
_FIRST = """
SELECT height FROM manifests WHERE chain_id = %(chain)s AND block_time >= %(since)s
ORDER BY block_time, height LIMIT 1
"""
_FINAL_BLOCKS = sql(
    """
SELECT height, hash, {entries}, EXISTS (
    SELECT FROM block_events WHERE (chain_id, height) = (e.chain_id, e.height) AND (
        sequence > (SELECT read_through FROM notifier) OR sequence IN (TABLE deferred_blocks)))
FROM block_checks e JOIN final_blocks USING (chain_id, height, hash)
WHERE chain_id = %(chain)s AND height >= %(height)s AND whole AND stored AND emitted IS NOT FALSE
ORDER BY height LIMIT %(most)s
""",
    entries=ENTRIES_OF_BLOCK,
)

log = logging.getLogger(__name__)


def replay_some(connection: Connection) -> bool:
    """Returns whether there was any to do. Its place is kept in the webhook's `replay`."""
    if not connection.execute(_ASKED).fetchone():
        return False
    with replaying(connection), snapshot(connection):
        for number, webhook_id, merchant, place, since in connection.execute(_ASKED).fetchall():
            given = {"after": 0, "chain": SOLANA} | place
            given |= {"webhook": number, "merchant": merchant, "since": since}
            moved = _queue_events(connection, given) or _queue_blocks(connection, given)
            rest = Jsonb(place | moved) if moved else None
            connection.execute("UPDATE webhooks SET replay = %s WHERE number = %s", [rest, number])
            connection.execute(WAKE_COURIERS)
            if not moved:
                log.info("the replay for %s is queued", webhook_id)
    return True


def _queue_events(connection: Connection, given: dict[str, Any]) -> dict[str, Any]:
    through = scalar(connection, _NEXT_EVENTS, given | {"most": _EVENTS_AT_ONCE})
    if through is None:
        return {}
    connection.execute(_MADE_SINCE, given | {"through": through})
    return {"after": through}


def _queue_blocks(connection: Connection, given: dict[str, Any]) -> dict[str, Any]:
    chain_id, height = given["chain"], given.get("height")
    if height is None:
        height = scalar(connection, _FIRST, given)
    asked = {"chain": chain_id, "height": height, "most": BLOCKS_AT_ONCE}
    found = connection.execute(_FINAL_BLOCKS, asked).fetchall()
    if not found:
        following = scalar(
            connection, "SELECT min(chain_id) FROM chains WHERE chain_id > %s", [chain_id]
        )
        return {"chain": following, "height": None} if following else {}
    # It waits for a block's turn in the log, which gives the feed its events, but history none.
    read = list(takewhile(lambda row: not row[3], found))
    blocks = [Block(chain_id, *row[:2]) for row in read[: fitting(row[2] for row in read)]]
    if not blocks:
        time.sleep(_WAIT_SECONDS)
        return {"height": height}
    ((version, now),) = connection.execute(_NOW).fetchall()
    facts = read_facts(connection, dict.fromkeys(blocks, int(version)))
    events = (e for f in facts for step in (CONFIRMED, FINALIZED) for e in events_of(f, step, now))
    merchant = given["merchant"]
    for batch in batches(event for event in events if not merchant or merchant in event.labels):
        save_events(connection, batch, in_feed=False)
        connection.execute(_OF_BLOCKS, given | {"ids": [event.id for event in batch]})
    return {"height": blocks[-1].height + 1}
