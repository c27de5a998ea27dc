"""What keeps an expired range, whatever the limit: entries and events to be made, and finality."""

from typing import NamedTuple

from psycopg.rows import class_row
from psycopg.sql import Literal
from psycopg.types.json import Jsonb

from prism_domain.coverage.grants import UNPOSTED, read
from prism_domain.coverage.history import OPEN
from prism_domain.events.webhooks.awaited import EVM_FINALITY_AWAITED
from prism_domain.retention.drop import drop_range
from prism_domain.status.finality_pace import DEEPEST_REORG
from prism_domain.status.problems import RETIRED
from prism_domain.store.partitions import Range
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection

_PATIENCE = 60  # seconds, until the status tells of a hold
_CHECKING_PATIENCE = 600
_POSTING_PATIENCE = 3600  # an upgrade posts a whole store
_FINALITY_PATIENCE = 24 * 3600  # a rollup may be hours late, and a stall has its own problem

# With no wallet and no webhook a block gives no events, so a notifier need not run. Nor for an
# import. A block below `retained_from` is not repaired, so it is waited for only while it arrives.
_WAITING = sql(
    """
WITH logged AS NOT MATERIALIZED (
    SELECT * FROM block_events
    WHERE chain_id = %(chain_id)s AND height >= %(low)s AND height < %(high)s
), stored AS NOT MATERIALIZED (
    SELECT * FROM block_checks
    WHERE chain_id = %(chain_id)s AND height >= %(low)s AND height < %(high)s
), unsettled AS (
    SELECT height FROM logged e WHERE kind = 'confirmed' AND NOT EXISTS (
        SELECT FROM logged WHERE (height, hash) = (e.height, e.hash) AND sequence > e.sequence
    ) AND EXISTS (
        SELECT FROM events WHERE (chain_id, height, hash) = (e.chain_id, e.height, e.hash))
)
SELECT %(high)s <= greatest(c.start, c.retained_from) AND EXISTS (
        SELECT FROM history_requests r WHERE {open} AND r.chain_id = c.chain_id
            AND r.first < %(high)s AND coalesce(r.top >= %(low)s, true)
    ) OR %(high)s <= c.retained_from AND watching AND (
        EXISTS (SELECT FROM stored WHERE seen_at > now() - interval '1 min') OR EXISTS (
            SELECT FROM partitions WHERE (chain_id, low) = (c.chain_id, %(low)s)
                AND created_at > now() - interval '1 min')
    ) AS filling,
    watching AND {unposted} && int8range(%(low)s, %(high)s) AS unposted,
    -- A node that never answers must not fill the disk, so this wait has an end.
    (SELECT min(height) FROM stored s JOIN entries e USING (chain_id, height)
        WHERE c.observed_at > now() - interval '2 hours' AND c.finalized IS NOT NULL
            AND seen_at > now() - interval '1 hour' AND height >= c.start
            AND height > (SELECT checked FROM holdings WHERE id = e.holding)
            AND EXISTS (SELECT FROM watched_addresses WHERE address = wallet AND removed IS NULL)
    ) AS unchecked,
    EXISTS (
        SELECT FROM logged e
        WHERE (sequence > (SELECT read_through FROM notifier)
                OR sequence IN (TABLE deferred_blocks)
                    AND EXISTS (SELECT FROM stored WHERE height = e.height AND whole))
            AND ((origin = 'ingest' OR height >= c.start) AND (
                    heard OR rules_version < (
                        SELECT max(removed) FROM watched_addresses WHERE removed IS NOT NULL))
                OR EXISTS (SELECT FROM events WHERE (chain_id, height) = (e.chain_id, e.height)))
    ) AS unread,
    (SELECT min(d.name) FROM decoded_notices n JOIN logged USING (sequence)
        JOIN decoders d ON d.id = n.decoder WHERE EXISTS (
            SELECT FROM webhooks w, unnest(w.types) type WHERE starts_with(type, d.name || '.'))
    ) AS decoder,
    (SELECT min(height) FROM stored s
        WHERE heard AND NOT retired AND NOT whole AND height >= c.start
            AND (height >= c.retained_from OR seen_at > now() - interval '10 min')
            AND NOT EXISTS (
                SELECT FROM accepted_gaps
                WHERE chain_id = c.chain_id AND s.height BETWEEN first AND last)
    ) AS incomplete,
    NOT retired AND EXISTS (
        SELECT FROM stored WHERE height > c.finalized AND height >= c.start) AS ahead,
    (SELECT min(height) FROM unsettled) AS unsettled,
    c.finalized IS NULL AS untold,
    -- Finality will not come: the chain is given up, has none, or has no node left to prove it.
    retired OR c.chain_id > 0 AND coalesce(c.finalized::text, c.finality->>'finalized') IS NULL
        AND %(high)s <= c.head - {deepest_reorg} AND NOT {awaited}
    OR c.finalized IS NOT NULL AND EXISTS (
        SELECT FROM accepted_gaps WHERE chain_id = c.chain_id
            AND last >= (SELECT max(height) FROM unsettled)
            AND accepted_at < now() - interval '1 hour') AS hopeless
FROM chains c, LATERAL (SELECT
    EXISTS (SELECT FROM watched_addresses WHERE removed IS NULL) AS watching,
    EXISTS (TABLE webhooks)
        OR EXISTS (SELECT FROM watched_addresses WHERE removed IS NULL) AS heard,
    EXISTS (SELECT FROM reports WHERE (stage, chain_id) = ({retired}, c.chain_id)) AS retired
OFFSET 0) facts
WHERE c.chain_id = %(chain_id)s
""",
    open=OPEN,
    unposted=read(sql("c.chain_id"), UNPOSTED),
    awaited=EVM_FINALITY_AWAITED,
    deepest_reorg=DEEPEST_REORG,
    retired=Literal(RETIRED),
)
# The feed then says `expired` to every cursor.
_TELL_READERS = """
UPDATE notifier SET expired_through = setval('events_sequence_seq', greatest(
    nextval('events_sequence_seq'), (extract(epoch FROM now()) * 1e6)::int8))
"""
_NOTE = """
UPDATE chains SET retention_hold = hold || jsonb_build_object('seen', seen, 'since', CASE
    WHEN retention_hold @> hold THEN retention_hold->'since' ELSE seen END)
FROM (SELECT chain_id AS id, %s::jsonb->chain_id::text AS hold FROM chains) held,
    to_jsonb(extract(epoch FROM now())) seen
WHERE chain_id = id AND coalesce(hold, retention_hold) IS NOT NULL
"""


class _Waiting(NamedTuple):
    filling: bool
    """It lies below ingest's blocks, and a history or a backfill is writing to it."""
    unposted: bool
    unchecked: int | None
    """By the reconciler, which can repair a block only while it is stored."""
    unread: bool
    decoder: str | None
    incomplete: int | None
    ahead: bool
    """Of the node's finalized height."""
    unsettled: int | None
    untold: bool
    """The node names no finalized block."""
    hopeless: bool


class Held(Exception):
    def __init__(self, reason: str, patience: int = _PATIENCE) -> None:
        super().__init__(reason)
        self.patience = patience


class Filling(Exception):
    """The range waits for the rest of its blocks. That holds up no other, and is no problem."""


def drop_unless_held(connection: Connection, heights: Range) -> int:
    """Returns how many rows went. Raises Held or Filling."""

    def last_look() -> None:
        if _require_free(connection, heights):
            connection.execute(_TELL_READERS)

    _require_free(connection, heights)
    return drop_range(connection, heights, last_look)


def _require_free(connection: Connection, heights: Range) -> bool:
    """Returns whether confirmed events will be left unsettled."""
    bounds = heights._asdict()
    (waiting,) = connection.cursor(row_factory=class_row(_Waiting)).execute(_WAITING, bounds)
    if waiting.filling:
        raise Filling
    if waiting.unposted:
        raise Held("expired blocks wait for the writer to make their entries", _POSTING_PATIENCE)
    if waiting.unread:
        raise Held("expired blocks wait for `prism notifier` to make their events")
    if waiting.decoder:
        raise Held(f"expired blocks wait for the events of the decoder {waiting.decoder}")
    if waiting.incomplete is not None:
        raise Held(f"block {waiting.incomplete} is incomplete, and has yet to give its events")
    if waiting.ahead:
        raise Held("expired blocks are not final yet", _FINALITY_PATIENCE)
    if waiting.unsettled is not None and not waiting.hopeless:
        reason = f"block {waiting.unsettled} has confirmed events, and is not final"
        raise Held(reason, _FINALITY_PATIENCE if waiting.untold else _PATIENCE)
    if waiting.unchecked is not None:
        raise Held(
            f"block {waiting.unchecked} has entries that the reconciler has yet to check",
            _CHECKING_PATIENCE,
        )
    return waiting.unsettled is not None


def note_holds(connection: Connection, holds: dict[int, tuple[int, Held]]) -> None:
    """For the status. Takes, by chain, the lowest height of the held range and its hold."""
    noted = {
        chain_id: {"low": low, "reason": str(held), "patience": held.patience}
        for chain_id, (low, held) in holds.items()
    }
    connection.execute(_NOTE, [Jsonb(noted)])
