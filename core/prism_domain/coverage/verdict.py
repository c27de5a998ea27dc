"""Judges a block by its manifest and its rows, which two versions of the rules may have given."""

from collections.abc import Collection, Mapping, Sequence, Set
from functools import cache
from typing import Any, NamedTuple

from psycopg.rows import namedtuple_row
from psycopg.sql import Literal

from prism_core.chain import ALL
from prism_core.topic import Topic
from prism_domain.coverage.plans import HEIGHTS, WITHIN, of_heights, planned_on
from prism_domain.store.chain_tables import ChainTables
from prism_runtime.postgres.compose import joined
from prism_runtime.postgres.connection import Connection

# Problems that are not the name of a table with the wrong number of rows.
ORPHAN = "not on the finalized chain"
FOREIGN = "rows of another block"
SHORT = "came short"

# The first release's manifests, which its topics still hold, name no projections and no scope.
PROJECTIONS_OF = """coalesce(nullif(m.projections, ARRAY[]::text[]),
    string_to_array('account asset-transfer failed memo success token-transfer transfer', ' '))"""

# A list that the tables lack can be claimed for no wallet.
BASIS = (
    "m.rules_version, "
    + PROJECTIONS_OF
    + """ AS projections, CASE
    WHEN {scope} = 'all' THEN 'all'
    WHEN EXISTS (SELECT FROM rule_versions WHERE version = m.rules_version) THEN m.scope
    ELSE '' END AS scope, m.proof, m.origin, m.asked_version"""
)
"""The columns of Basis, from the manifest `m`."""

FINAL_HASH = """coalesce(
    (SELECT hash FROM final_blocks WHERE chain_id = {chain} AND height = {at}),
    (SELECT hash FROM kept_blocks WHERE chain_id = {chain} AND height = {at} AND final),
    (SELECT CASE WHEN parent < {at} THEN ''
        WHEN parent = {at} THEN nullif(parent_hash, repeat('1', 32)) END -- UNKNOWN_HASH
    FROM block_checks WHERE chain_id = {chain} AND height = (
        SELECT min(height) FROM final_blocks
        WHERE chain_id = {chain} AND height > {at} AND stored)))
"""
"""Of the finalized chain's block at a height: empty if it has none, and null if unknown."""

_TALLY = """(
    SELECT ARRAY[count(*), count(*) FILTER (WHERE t.rules_version = m.rules_version),
        count(*) FILTER (WHERE t.rules_version > m.rules_version),
        count(*) FILTER (WHERE {foreign})]
    FROM {table} t WHERE {on_t} AND t.{height} = m.{height} AND {within})"""
_BLOCKS = """
SELECT m.{height} AS height, {parent} AS parent, m.{hash} AS hash, m.{parent_hash} AS parent_hash,
    m.dead_letters, m.counts, {basis}, {final_hash} AS final_hash,
    m.proof <> 'counts' AND EXISTS (
        SELECT FROM short_blocks s
        WHERE (s.chain_id, s.height, s.hash) = ({chain}, m.{height}, m.{hash})
            AND {votes} > most_votes) AS short,
    (SELECT to_json(c) FROM block_checks c
    WHERE (c.chain_id, c.height, c.hash) = ({chain}, m.{height}, m.{hash})) AS earlier,
    ARRAY[{tallies}]::int8[] AS tallies
FROM (
    SELECT *, block_mark(t.{hash}) AS mark FROM {manifests} t
    WHERE {on_t} AND t.{height} = ANY({heights}) AND {within} OFFSET 0
) m ORDER BY 1
"""
_DECODED_AGAIN = """
SELECT tx_index FROM {table} s
WHERE {on_s} AND {height} = %(height)s AND rules_version = %(version)s
"""
_OUTDATED = """
DELETE FROM {table} t
WHERE {on_t} AND {height} = %(height)s AND rules_version < %(version)s AND {again}
"""


class Basis(NamedTuple):
    """What a check stands on, and so what it can be claimed for."""

    rules_version: int
    projections: list[str]
    scope: str
    proof: str
    origin: str
    asked_version: int

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Basis":
        return cls._make(row[name] for name in cls._fields)


class Tally(NamedTuple):
    """One table's rows at one height, by the version that they were decoded under."""

    total: int
    exact: int
    later: int
    foreign: int
    wanted: int
    lasting: bool
    """Its rows of earlier versions stay, whatever this one gives."""

    @property
    def has_surplus(self) -> bool:
        return self.total > self.wanted and not self.lasting


class Check(NamedTuple):
    """Of a row of block_checks."""

    dead_letters: int
    sequence: int | None
    whole: bool
    basis: Basis


class StoredBlock(NamedTuple):
    height: int
    parent: int
    hash: str
    parent_hash: str
    dead_letters: int
    final_hash: str | None
    """That of the finalized chain's block here, if known; empty if it has none."""
    short: bool
    basis: Basis
    tallies: Mapping[str, Tally]
    """Of the tables that the manifest looked for."""
    earlier: Check | None
    """The last check of the same block."""

    @property
    def was_whole(self) -> bool:
        return bool(self.earlier and self.earlier.whole)

    @property
    def is_rebased(self) -> bool:
        """It was whole, and has been decoded again with other rules, projections or scope."""
        return bool(self.earlier and self.was_whole and self.earlier.basis[:3] != self.basis[:3])


class Verdict(NamedTuple):
    block: StoredBlock
    problem: str | None = None
    stands: bool = False
    """The block is being decoded again, and its earlier check holds until that is done."""
    surplus: str | None = None
    """A table that has all the rows of the manifest's version, and some of an earlier one too."""


def judge_blocks(
    connection: Connection,
    tables: ChainTables,
    heights: Sequence[int],
    shrunk: Set[int] = frozenset(),
    among: Collection[Topic[Any]] | None = None,
    afresh: bool = False,
) -> list[Verdict]:
    """Each height that has a manifest, once the rows that its rules have outdated are gone.

    `shrunk` heights have lost rows since their last check. `among` leaves other tables uncounted.
    """
    counted = tuple(topic for topic in tables.events if among is None or topic in among)

    def look(heights: Sequence[int]) -> dict[int, Verdict]:
        cursor = connection.cursor(row_factory=namedtuple_row)
        rows = planned_on(cursor, _query(tables, counted), of_heights(heights))
        blocks = (_stored_block(tables, counted, row, afresh) for row in rows)
        return {block.height: _judge(block, block.height in shrunk) for block in blocks}

    verdicts = look(heights)
    if mixed := [verdict.block for verdict in verdicts.values() if verdict.surplus]:
        for block in mixed:
            _remove_outdated(connection, tables, block)
        # What is left is of transactions that only an earlier list kept. No wallet loses its rows.
        unfiltered = [block.height for block in mixed if block.basis.scope == ALL]
        for height, verdict in look(unfiltered).items():
            verdicts[height] = verdict._replace(problem=verdict.problem or verdict.surplus)
    return list(verdicts.values())


@cache
def _query(tables: ChainTables, counted: tuple[Topic[Any], ...]) -> str:
    within = tables.sql(WITHIN)
    tallies = (tables.sql(_TALLY, table=str(topic.table), within=within) for topic in counted)
    return tables.sql(
        _BLOCKS,
        heights=HEIGHTS,
        within=within,
        basis=tables.sql(BASIS),
        tallies=joined(tallies),
        final_hash=tables.sql(FINAL_HASH, at=tables.sql("m.{height}")),
    ).as_string()


def _stored_block(
    tables: ChainTables, counted: Sequence[Topic[Any]], row: Any, afresh: bool
) -> StoredBlock:
    tallies = {
        str(topic.table): Tally._make(
            [*tally, row.counts.get(topic.kind, 0), topic.table in tables.by_wallet]
        )
        for topic, tally in zip(counted, row.tallies, strict=True)
        if topic.kind in row.projections
    }
    last = None if afresh else row.earlier
    return StoredBlock(
        row.height,
        row.parent,
        row.hash,
        row.parent_hash,
        row.dead_letters,
        row.final_hash,
        row.short,
        Basis.of(row._asdict()),
        tallies,
        last and Check(last["dead_letters"], last["sequence"], last["whole"], Basis.of(last)),
    )


def _judge(block: StoredBlock, lost_rows: bool) -> Verdict:
    """Of everything but accounts."""
    tallies = block.tallies
    if block.final_hash not in (None, block.hash):
        return Verdict(block, ORPHAN)
    if any(tally.foreign for tally in tallies.values()):
        return Verdict(block, FOREIGN)
    if block.short:
        return Verdict(block, SHORT)
    problem = next((t for t, tally in tallies.items() if not _agrees(tally, block.basis)), None)
    if not (problem or block.dead_letters):
        return Verdict(block, surplus=next((t for t, n in tallies.items() if n.has_surplus), None))
    changing = block.is_rebased or any(tally.later for tally in tallies.values())
    return Verdict(block, problem, stands=changing and block.was_whole and not lost_rows)


def _agrees(tally: Tally, basis: Basis) -> bool:
    if not basis.rules_version:
        return tally.total == tally.wanted
    # Later rows may have taken the place of this version's, or be extra.
    return tally.exact == tally.wanted and not tally.later


def _remove_outdated(connection: Connection, tables: ChainTables, block: StoredBlock) -> None:
    payers = (tables.sql(_DECODED_AGAIN, table=table) for table in tables.family.payer_tables)
    decoded = tables.sql("tx_index IN ({payers})", payers=joined(payers, " UNION ALL "))
    params = {"height": block.height, "version": block.basis.rules_version}
    for table, tally in block.tallies.items():
        if tally.has_surplus:
            again = Literal(block.basis.scope == ALL) if table in tables.per_block else decoded
            connection.execute(tables.sql(_OUTDATED, table=table, again=again), params)
