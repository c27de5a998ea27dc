"""Wallets' history: the requests, the segments that were searched, and how far each is proven.

A segment names the only blocks in its heights that mention its wallets. Its other heights are
granted at once, and each of those blocks while the tables hold it whole, or its kept rows.
"""

from collections.abc import Collection, Sequence
from typing import Literal

from pydantic import BaseModel, Field

from prism_core.family import EVM_FAMILY, SOLANA_FAMILY, family_of_address
from prism_core.pb.pipeline_pb2 import HistorySegment, HistoryState, WatchChange
from prism_domain.coverage.claims import (
    ADDRESS_SEARCH,
    RAW_BATCH,
    RAW_BLOCKS,
    SEGMENT_FROM,
    SEGMENT_HEIGHTS,
    SEGMENT_OF_ENTRY,
)
from prism_domain.coverage.grants import (
    CHAIN,
    HISTORY,
    SEARCHED,
    THIS_CHAIN,
    Subject,
    grant,
    read,
    revoke,
)
from prism_domain.coverage.plans import planned
from prism_domain.coverage.spans import Span, multirange, singly, spans_of
from prism_domain.store.block_facts import ask_for_check
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, scalar

State = Literal["waiting", "running", "retrying", "done", "failed", "stopped", "expired"]
OPEN = sql("state IN ('waiting', 'running', 'retrying')")

EVM_CHAINS = "SELECT chain_id FROM chains WHERE chain_id > 0"
SEVERAL_CHAINS = "several EVM chains are indexed, so a start needs a chain id"

# Segments on the journal name these batches, so the sizes can never change.
_BATCH = {SOLANA_FAMILY: 100, EVM_FAMILY: 500}

_REQUEST = """
INSERT INTO history_requests AS old (request, evm, chain_id, first) VALUES (%s, %s, %s, %s)
ON CONFLICT (request) DO UPDATE SET (evm, chain_id, first) = (
    excluded.evm, coalesce(old.chain_id, excluded.chain_id), excluded.first)
"""
_WALLETS = """
INSERT INTO history_wallets
SELECT w.id, %(request)s, (place - 1) / %(size)s
FROM unnest(%(addresses)s::text[]) WITH ORDINALITY asked (address, place)
JOIN watched_addresses w USING (address)
WHERE w.chain_id = %(chain)s AND w.source = 'watch' AND w.removed IS NULL
    AND coalesce(w.merchant, '') = %(merchant)s
ON CONFLICT DO NOTHING
"""
_STATE = """
INSERT INTO history_requests AS old
    (request, chain_id, top, state, detail, progress, failures, saved_at_us)
VALUES (%s, %s, %s, %s, %s, %s, %s, %s)
ON CONFLICT (request) DO UPDATE
SET (chain_id, top, state, detail, progress, failures, saved_at_us) = (
    coalesce(excluded.chain_id, old.chain_id), excluded.top, excluded.state, excluded.detail,
    excluded.progress, excluded.failures, excluded.saved_at_us)
WHERE excluded.saved_at_us > old.saved_at_us
"""
_SEGMENT = """
INSERT INTO history_segments (request, batch, chain_id, first, last, listed_at, final, projections)
VALUES (%s, %s, %s, %s, %s, %s, %s, %s) ON CONFLICT DO NOTHING RETURNING id
"""
# The books topic gets them too, since the segment's claim rests on them.
_BLOCKS = """
WITH named AS (INSERT INTO history_blocks SELECT %s, unnest(%s::int8[]), %s RETURNING *)
INSERT INTO unpublished (chain_id, height)
SELECT chain_id, height FROM named JOIN block_checks USING (chain_id, height)
"""

LOOKED_AT = sql(
    """CASE WHEN c.proof = 'by address' AND c.origin = 'ingest'
    THEN c.asked_version ELSE c.rules_version END"""
)
"""The version whose wallets the check `c` has. Decoding a part of a block again adds none."""

READ_WHOLE = sql("({a} - {b})", a=read(THIS_CHAIN, CHAIN), b=read(THIS_CHAIN, SEARCHED))
"""Where a height with no block has none on the chain."""

# A block that is not stored there was withdrawn, and has no rows to wait for.
_JUDGED = sql(
    """
SELECT segment, batch, range_agg(at) FILTER (WHERE held), range_agg(at) FILTER (WHERE NOT held)
FROM unnest(%(heights)s::int8multirange) span, LATERAL (
    SELECT * FROM history_blocks
    WHERE chain_id = %(chain)s AND height >= lower(span) AND height < upper(span) OFFSET 0) b
JOIN history_segments s ON s.id = b.segment, int8range(b.height, b.height + 1) at, LATERAL (
    SELECT coalesce((
        SELECT whole AND scope <> '' AND {looked_at} >= s.request
            AND c.projections @> s.projections
        FROM block_checks c WHERE (c.chain_id, c.height) = (b.chain_id, b.height)
    ), (
        SELECT whole AND rules_version >= s.request AND k.projections @> s.projections
        FROM kept_blocks k WHERE (k.chain_id, k.height) = (b.chain_id, b.height)
    ), b.height <@ {complete}) OFFSET 0) judged (held)
GROUP BY 1, 2
""",
    looked_at=LOOKED_AT,
    complete=READ_WHOLE,
).as_string()

HIGHEST_MISSING = sql(
    """SELECT max(upper((
    SELECT range_agg(int8range(height, height + 1)) FROM history_blocks WHERE segment = s.id
) - {held})) - 1 FROM history_segments s WHERE request = %s""",
    held=SEGMENT_HEIGHTS,
)
"""Of the blocks that a request needs, and that the tables do not hold whole."""

PROVEN_FROM = sql(
    """SELECT max(held) FROM (SELECT first, {held} AS held FROM history_segments s
    WHERE request = %s) segments WHERE held > first""",
    held=SEGMENT_FROM,
)
"""Where a request's claim is cut short, if it is."""

# A request's segments lie end to end from its top, so the highest that is cut short ends them.
_LATEST = """(
    SELECT json_build_object(
        'from', r.first, 'complete_from', held.reached, 'progress', r.progress,
        'state', CASE WHEN lapsed THEN 'expired' ELSE r.state END,
        'detail', CASE WHEN lapsed
            THEN 'the tables no longer hold all of it; add the wallet with a start again'
            ELSE r.detail END)
    FROM (SELECT * FROM history_wallets WHERE entry = w.id ORDER BY request DESC LIMIT 1) h
    JOIN history_requests r USING (request), LATERAL (
        SELECT coalesce(max(held) FILTER (WHERE held > first), min(first)) AS reached
        FROM (SELECT s.first, {held_from} AS held FROM history_segments s WHERE {of_wallet}
            OFFSET 0) segments) held,
    LATERAL (SELECT r.state = 'done' AND held.reached > r.first AS lapsed) judged)"""
HISTORY_OF_ENTRY = sql(_LATEST, held_from=SEGMENT_FROM, of_wallet=SEGMENT_OF_ENTRY)
"""The latest request of the entry `w` of watched_addresses."""


class WalletHistory(BaseModel):
    first: int = Field(alias="from", description="The slot or block that was asked for")
    state: State = Field(
        description="`retrying` is tried again by itself, and `failed` only if asked for again"
    )
    progress: float = Field(description="An estimate from 0 to 1, for all the request's wallets")
    complete_from: int | None = Field(description="How far down the tables hold it")
    detail: str | None = Field(
        description="The step that is running, or what went wrong. Once it is `done`, what it does "
        "not count for, such as `tokens only`"
    )


def write_request(connection: Connection, version: int, parts: Sequence[WatchChange]) -> None:
    """Takes all parts of a change, once the list has its wallets."""
    if not parts or parts[0].remove or not parts[0].HasField("history_from"):
        return
    change, addresses = parts[0], [address for part in parts for address in part.addresses]
    family = family_of_address(addresses[0]) if addresses else SOLANA_FAMILY
    chain_id = (change.chain_id or None) if family.many_chains else family.only_chain
    connection.execute(_REQUEST, [version, family is EVM_FAMILY, chain_id, change.history_from])
    size = _BATCH[family]
    asked = {"request": version, "size": size, "addresses": addresses, "chain": change.chain_id}
    connection.execute(_WALLETS, asked | {"merchant": change.merchant})


def write_state(connection: Connection, state: HistoryState) -> None:
    known = [getattr(state, name) if state.HasField(name) else None for name in ("chain_id", "top")]
    rest = [state.state, state.detail or None, state.progress, state.failures, state.saved_at_us]
    connection.execute(_STATE, [state.request, *known, *rest])


def write_segment(connection: Connection, segment: HistorySegment) -> None:
    """Its blocks count as absent until the watermark has looked at them."""
    chain_id, heights = segment.chain_id, list(segment.heights)
    place = [segment.request, segment.batch, chain_id, segment.first, segment.last]
    basis = [segment.listed_at, segment.final, list(segment.projections)]
    with connection.transaction():
        if segment_id := scalar(connection, _SEGMENT, place + basis):
            connection.execute(_BLOCKS, [chain_id, heights, segment_id])
            subject = _subject(segment_id, segment.batch)
            grant(connection, chain_id, {subject: [Span(segment.first, segment.last)]})
            revoke(connection, chain_id, singly(heights), subject.name)
            ask_for_check(connection, chain_id, heights)


def prove_history(connection: Connection, chain_id: int, spans: Collection[Span]) -> None:
    """In the transaction that checked these heights, or took their blocks away."""
    asked = {"chain": chain_id, "heights": multirange(spans)}
    for segment, batch, held, missing in planned(connection, _JUDGED, asked) if spans else ():
        subject = _subject(segment, batch)
        grant(connection, chain_id, {subject: spans_of(held)})
        revoke(connection, chain_id, spans_of(missing), subject.name)


def _subject(segment: int, batch: int) -> Subject:
    return Subject(f"{HISTORY} {segment}", RAW_BLOCKS if batch == RAW_BATCH else ADDRESS_SEARCH)
