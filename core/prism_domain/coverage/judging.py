"""Gives blocks their verdicts, and removes the rows that later rules no longer give."""

from collections.abc import Collection, Sequence, Set
from typing import Any

from psycopg.sql import Literal

from prism_core.chain import ALL
from prism_core.topic import Topic
from prism_domain.coverage.tally import find_blocks
from prism_domain.coverage.verdict import Found, Verdict, judge
from prism_domain.store.chain_tables import ChainTables
from prism_runtime.postgres.compose import joined
from prism_runtime.postgres.connection import Connection

_DECODED_AGAIN = """
SELECT tx_index FROM {table} s
WHERE {on_s} AND {height} = %(height)s AND rules_version = %(version)s
"""
_OUTDATED = """
DELETE FROM {table} t
WHERE {on_t} AND {height} = %(height)s AND rules_version < %(version)s AND {again}
"""


def judged(
    connection: Connection,
    tables: ChainTables,
    heights: Sequence[int],
    shrunk: Set[int] = frozenset(),
    among: Collection[Topic[Any]] | None = None,
    afresh: bool = False,
) -> list[tuple[Found, Verdict]]:
    """Each height that has a manifest, once the rows that its rules have outdated are gone."""

    def look(heights: Sequence[int]) -> dict[int, tuple[Found, Verdict]]:
        found = find_blocks(connection, tables, heights, among)
        found = [block._replace(earlier=None) for block in found] if afresh else found
        return {block.height: (block, judge(block, block.height in shrunk)) for block in found}

    verdicts = look(heights)
    if mixed := [block for block, verdict in verdicts.values() if verdict.surplus]:
        for block in mixed:
            _remove_outdated(connection, tables, block)
        # What is left is of transactions that only an earlier list kept. No wallet loses its rows.
        unfiltered = [block.height for block in mixed if block.basis.scope == ALL]
        for height, (block, verdict) in look(unfiltered).items():
            verdicts[height] = block, verdict._replace(problem=verdict.problem or verdict.surplus)
    return list(verdicts.values())


def _remove_outdated(connection: Connection, tables: ChainTables, block: Found) -> None:
    payers = (tables.sql(_DECODED_AGAIN, table=table) for table in tables.kind.payer_tables)
    decoded = tables.sql("tx_index IN ({payers})", payers=joined(payers, " UNION ALL "))
    params = {"height": block.height, "version": block.basis.rules_version}
    for table, tally in block.tallies.items():
        if tally.has_surplus:
            again = Literal(block.basis.scope == ALL) if table in tables.per_block else decoded
            connection.execute(tables.sql(_OUTDATED, table=table, again=again), params)
