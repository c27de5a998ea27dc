"""What the tables say of a height, for whoever is about to decode or publish it again."""

from collections.abc import Collection
from typing import NamedTuple

from prism_core.pb.pipeline_pb2 import RawBlock
from prism_core.topics import EVM_INTERNAL_TRANSFER
from prism_domain.coverage.folding import folded_hashes
from prism_domain.coverage.verdict import FINAL_HASH, PROJECTIONS_OF
from prism_domain.store.chain_tables import tables_of
from prism_runtime.postgres.compose import joined
from prism_runtime.postgres.connection import Connection

_OLDER = """
SELECT tx_index FROM {table} t WHERE {on_t} AND t.{height} = h AND {scope} IS DISTINCT FROM 'all'
    AND (t.rules_version = 0 OR (t.rules_version >= m.rules_version) IS NOT TRUE)
"""
_STORED = """
SELECT h, coalesce(r.revision, 0), m.{hash}, {final_hash}, coalesce(m.rules_version, 0), {scope},
    CASE WHEN m.{hash} IS NOT NULL THEN {projections} END,
    ARRAY(SELECT unnest(m.kept) UNION {older} ORDER BY 1), m.counts, ARRAY({traced}),
    ARRAY(SELECT DISTINCT rules_version FROM balance_changes WHERE {chain} = 0 AND slot = h)
FROM unnest(%(heights)s::int8[]) h
LEFT JOIN revisions r ON (r.chain_id, r.height) = ({chain}, h)
LEFT JOIN {manifests} m ON {on_m} AND m.{height} = h AND m.{height} = ANY(%(heights)s)
"""
_ELSEWHERE = """
SELECT CASE hash WHEN %(hash)s THEN height ELSE parent END FROM (
    SELECT * FROM manifests WHERE chain_id = %(chain)s AND height > %(parent)s
    ORDER BY height LIMIT 4
) next WHERE %(hash)s IN (hash, parent_hash) ORDER BY hash = %(hash)s LIMIT 1
"""


class Stored(NamedTuple):
    revision: int = 0
    hash: str | None = None
    """None with no manifest."""
    final_hash: str | None = None
    """That of the finalized chain's block, if known; empty if it has none here."""
    rules_version: int = 0
    scope: str | None = None
    projections: list[str] | None = None
    kept: Collection[int] = ()
    """The transactions that a list other than its version's kept."""
    counts: dict[str, int] | None = None
    traced: Collection[int] = ()
    """The transactions that have internal transfers."""
    balance_versions: Collection[int] = ()
    """The versions of its balance changes."""

    def loses_traces_to(self, block: RawBlock) -> bool:
        """Whether that is a copy of the same block, without the call traces that this one had."""
        had = self.traced or EVM_INTERNAL_TRANSFER.kind in (self.projections or ())
        return bool(had) and self.hash == block.hash and not block.traced


def read_stored(
    connection: Connection, chain_id: int, heights: Collection[int]
) -> dict[int, Stored]:
    tables = tables_of(chain_id)
    older = joined((tables.sql(_OLDER, table=t) for t in tables.kind.payer_tables), " UNION ")
    final_hash, projections = tables.sql(FINAL_HASH, at="h"), tables.sql(PROJECTIONS_OF)
    query = tables.sql(_STORED, older=older, final_hash=final_hash, projections=projections)
    found = {h: Stored(*row) for h, *row in connection.execute(query, {"heights": list(heights)})}
    for height, hash_ in folded_hashes(connection, chain_id, heights).items():
        found[height] = found[height]._replace(final_hash=hash_)
    return found


def known_slot(connection: Connection, chain_id: int, hash_: str, parent: int) -> int | None:
    """Where a block lies, if it is stored or its child is."""
    params = {"chain": chain_id, "hash": hash_, "parent": parent}
    found = connection.execute(_ELSEWHERE, params).fetchone()
    return found[0] if found else None
