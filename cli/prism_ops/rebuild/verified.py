"""Which blocks a replayed copy holds whole, and so where a rebuild may take rows away."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from prism_core.family import FAMILIES
from prism_core.topics import Topic
from prism_domain.coverage.verdict import judge_blocks
from prism_domain.store.accounts import derive_accounts
from prism_domain.store.chain_tables import ChainTables
from prism_ops.temp_tables import TempTables, copy_of, same_key
from prism_runtime.postgres.compose import joined
from prism_runtime.postgres.connection import column

_LONGEST_SKIP = 1000  # a block imported under a wrong slot can claim any number
_JUDGED_AT_ONCE = 500

_BOTH = "{manifests} t JOIN {copy} s ON {same_key} WHERE {on_s}"
_PROVEN_EMPTY = """
WITH m AS (
    SELECT {height} AS height, {parent} AS parent, {hash} AS hash, {parent_hash} AS parent_hash,
        proof
    FROM {copy} m WHERE {on_m})
SELECT h FROM m JOIN m p ON (p.height, p.hash) = (m.parent, m.parent_hash),
    generate_series(m.parent + 1, least(m.height - 1, m.parent + %s)) h
WHERE m.proof <> 'by address'
    AND NOT EXISTS (SELECT FROM chains WHERE chain_id = {chain} AND finalized < m.height)
EXCEPT SELECT {height} FROM {manifests} t WHERE {on_t}
"""
# An earlier --from-raw revises a block on the refracted topics only; it is the same block.
_SUPERSEDED = """
SELECT height FROM revisions r LEFT JOIN pg_temp.revisions c USING (chain_id, height)
WHERE chain_id = {chain} AND height = ANY(%(heights)s) AND r.revision > coalesce(c.revision, 0)
    AND NOT (%(from_raw)s AND EXISTS (
        SELECT FROM {both} AND t.{hash} = s.{hash} AND t.{height} = r.height))
UNION
SELECT s.{height} FROM {both} AND t.{height} = ANY(%(heights)s)
    AND t.rules_version > s.rules_version
"""


def windows(heights: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    return (heights[start : start + size] for start in range(0, len(heights), size))


def needed_for(chosen: Sequence[Topic[Any]], among: Sequence[Topic[Any]]) -> list[Topic[Any]]:
    """The topics to replay. Manifests come first: they carry every block's revision.

    Transactions always come, since they tell which rows a later version of the rules has outdated.
    """
    families = {topic.family for topic in chosen}
    payers = {table for family in families for table in FAMILIES[family].payer_tables}
    needed = [
        t
        for t in among
        if t in chosen or t.table in payers or (t.kind == "blocks" and t.family in families)
    ]
    return sorted(needed, key=lambda topic: topic.kind != "blocks")


class VerifiedCopy:
    """Of one chain, the `heights` that the copy has any row of, and those that it holds `whole`."""

    def __init__(
        self, temp: TempTables, tables: ChainTables, chosen: Sequence[Topic[Any]], from_raw: bool
    ) -> None:
        self._connection, self._tables, self._from_raw = temp.connection, tables, from_raw
        connection, manifest = temp.connection, tables.manifest
        self._both = tables.sql(_BOTH, copy=copy_of(manifest), same_key=same_key(manifest))
        self.whole: set[int] = set()
        with temp.filling():
            derive_accounts(connection, tables, None)
            held = (
                tables.sql("SELECT {height} FROM {table} t WHERE {on_t}", table=copy_of(topic))
                for topic in tables.topics
            )
            self.heights: list[int] = sorted(column(connection, joined(held, " UNION ")))
            replayed = needed_for(chosen, tables.topics)
            for window in windows(self.heights, _JUDGED_AT_ONCE):
                verdicts = judge_blocks(connection, tables, window, among=replayed, afresh=True)
                self.whole.update(v.block.height for v in verdicts if not v.problem)
        # A copy that decoded less than the stored one has nothing to correct.
        worse = "SELECT s.{height} FROM {both} AND s.dead_letters > t.dead_letters"
        self.whole.difference_update(column(connection, tables.sql(worse, both=self._both)))

    def proven_empty(self) -> set[int]:
        """Heights between two linked blocks of the copy, once no fork can bring a block there."""
        query = self._tables.sql(_PROVEN_EMPTY, copy=copy_of(self._tables.manifest))
        return set(column(self._connection, query, [_LONGEST_SKIP])).difference(self.heights)

    def superseded(self, among: Collection[int]) -> list[int]:
        """Heights that live writing has revised, or decoded again, since the copy was read."""
        params = {"heights": list(among), "from_raw": self._from_raw}
        return column(self._connection, self._tables.sql(_SUPERSEDED, both=self._both), params)

    def current(self, heights: Collection[int]) -> list[int]:
        return sorted(set(heights).difference(self.superseded(heights)))
