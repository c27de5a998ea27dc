"""Reads all that a block is judged by: its manifest, its rows' counts, and what else is known."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

from prism_core.topic import Topic
from prism_domain.coverage.verdict import Basis, Check, Found, Tally
from prism_domain.store.chain_tables import ChainTables
from prism_runtime.postgres.compose import joined
from prism_runtime.postgres.connection import Connection

FIRST_PROJECTIONS = (
    *("account", "asset-transfer", "failed", "memo", "success", "token-transfer", "transfer"),
)
"""What a manifest that names none had looked for."""

FINAL_HASH = """coalesce(
    (SELECT hash FROM final_blocks WHERE chain_id = {chain} AND height = {at}),
    (SELECT CASE WHEN parent < {at} THEN '' END FROM block_checks
    WHERE chain_id = {chain} AND height = (
        SELECT min(height) FROM final_blocks
        WHERE chain_id = {chain} AND height > {at} AND stored)))
"""
"""Of the finalized chain's block at a height: empty if it has none, and null if unknown."""

_TALLY = """(
    SELECT ARRAY[count(*), count(*) FILTER (WHERE t.rules_version = m.rules_version),
        count(*) FILTER (WHERE t.rules_version = 0),
        count(*) FILTER (WHERE t.rules_version > m.rules_version),
        count(*) FILTER (WHERE {foreign})]
    FROM {table} t WHERE {on_t} AND t.{height} = m.{height})"""

_BLOCKS = """
SELECT m.{height}, {parent}, m.{hash}, m.{parent_hash}, m.dead_letters, m.counts,
    m.rules_version, m.projections,
    -- A list that the tables lack can be claimed for no wallet.
    CASE WHEN m.scope = 'all' OR EXISTS (SELECT FROM rule_versions WHERE version = m.rules_version)
        THEN m.scope ELSE '' END,
    m.proof, m.origin,
    {final_hash},
    m.proof <> 'counts' AND EXISTS (
        SELECT FROM short_blocks s
        WHERE (s.chain_id, s.height, s.hash) = ({chain}, m.{height}, m.{hash})
            AND {votes} > most_votes),
    c.hash, c.dead_letters, c.problem, c.sequence, c.whole,
    c.rules_version, c.projections, c.scope, c.proof, c.origin, {tallies}
FROM (
    SELECT *, block_mark(m.{hash}) AS mark FROM {manifests} m
    WHERE {on_m} AND m.{height} = ANY(%(heights)s) OFFSET 0
) m
LEFT JOIN block_checks c ON (c.chain_id, c.height, c.hash) = ({chain}, m.{height}, m.{hash})
ORDER BY 1
"""


def find_blocks(
    connection: Connection,
    tables: ChainTables,
    heights: Sequence[int],
    among: Collection[Topic[Any]] | None = None,
) -> list[Found]:
    """Those of the heights that have a manifest. `among` leaves the other tables uncounted."""
    counted = tuple(topic for topic in tables.events if among is None or topic in among)
    rows = connection.execute(_query(tables, counted), {"heights": list(heights)})
    return [_found(tables, counted, row) for row in rows]


@cache
def _query(tables: ChainTables, counted: tuple[Topic[Any], ...]) -> str:
    tallies = [tables.sql(_TALLY, table=str(topic.table)) for topic in counted]
    final_hash = tables.sql(FINAL_HASH, at=tables.sql("m.{height}"))
    return tables.sql(_BLOCKS, tallies=joined(tallies), final_hash=final_hash).as_string()


def _found(tables: ChainTables, counted: Sequence[Topic[Any]], row: Sequence[Any]) -> Found:
    height, parent, hash_, parent_hash, dead_letters, counts, version, named, *rest = row
    scope, proof, origin, final_hash, short, *rest = rest
    # A later release's refractor may name projections that this one has no table for.
    projections = sorted({t.kind for t in tables.topics}.intersection(named or FIRST_PROJECTIONS))
    tallies = {
        str(topic.table): Tally(counts.get(topic.kind, 0), *tally)._replace(
            lasting=topic.table in tables.by_wallet
        )
        for topic, tally in zip(counted, rest[10:], strict=True)
        if topic.kind in projections
    }
    earlier = Check._make([*rest[:5], Basis(*rest[5:10])]) if rest[0] is not None else None
    basis = Basis(version, projections, scope, proof, origin)
    return Found(
        *(height, parent, hash_, parent_hash, dead_letters),
        *(basis, tallies, final_hash, short, earlier),
    )
