"""Stores requests for history, from the control topic, and the journal's account of the work."""

from collections.abc import Sequence

from prism_core.pb.pipeline_pb2 import HistorySegment, HistoryState, WatchChange
from prism_domain.store.block_facts import ask_for_check
from prism_domain.watchlist.wallets import is_evm
from prism_runtime.postgres.connection import Connection, scalar

# Segments on the journal name these batches, so the sizes can never change.
_SOLANA_BATCH, _EVM_BATCH = 100, 500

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
_BLOCKS = "INSERT INTO history_blocks SELECT %s, unnest(%s::int8[]), %s"


def write_request(connection: Connection, version: int, parts: Sequence[WatchChange]) -> None:
    """Takes all parts of a change, once the list has its wallets."""
    if not parts or parts[0].remove or not parts[0].HasField("history_from"):
        return
    change, addresses = parts[0], [address for part in parts for address in part.addresses]
    evm = any(map(is_evm, addresses))
    chain_id = change.chain_id or None if evm else 0
    connection.execute(_REQUEST, [version, evm, chain_id, change.history_from])
    size = _EVM_BATCH if evm else _SOLANA_BATCH
    asked = {"request": version, "size": size, "addresses": addresses, "chain": change.chain_id}
    connection.execute(_WALLETS, asked)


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
            ask_for_check(connection, chain_id, heights)
