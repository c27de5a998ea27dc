"""Works out a chain's complete range from its checked blocks."""

from dataclasses import replace
from typing import LiteralString

from psycopg.types.json import Jsonb

from prism_domain.coverage.plans import planned
from prism_domain.coverage.unproven import Unproven, find_unproven, listed_gaps
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection

_HOLES_AT_MOST = 400

OPEN_DEAD_LETTERS = """
dead_letters d WHERE NOT EXISTS (
    SELECT FROM block_checks c
    WHERE (c.chain_id, c.height) = (d.chain_id, d.height) AND c.dead_letters = 0
) AND NOT EXISTS (
    SELECT FROM accepted_gaps a
    WHERE a.chain_id = d.chain_id AND d.height BETWEEN a.first AND a.last
) AND NOT EXISTS (
    SELECT FROM withdrawn_blocks w
    WHERE (w.chain_id, w.height) = (d.chain_id, d.height) AND w.withdrawn_at > d.created_at
) AND NOT EXISTS (
    SELECT FROM chains k WHERE k.chain_id = d.chain_id AND d.height < k.retained_from
    AND NOT EXISTS (SELECT FROM block_checks WHERE (chain_id, height) = (d.chain_id, d.height))
)"""

# A block that passes over stored ones is a fork's, or was imported under a wrong slot. And only
# its child shows an imported block's slot, so until then it proves no slot of ingest's skipped.
_MAY_END_THE_RANGE = """
height >= %(start)s AND height < %(limit)s
AND NOT (%(ingested)s AND origin = 'import' AND parent + 1 < height AND NOT EXISTS (
    SELECT FROM final_blocks f WHERE (f.chain_id, f.height) = (c.chain_id, c.height) AND stored))
AND NOT EXISTS (
    SELECT FROM block_checks p
    WHERE p.chain_id = c.chain_id AND p.height > c.parent AND p.height < c.height)
"""
_FETCHED_FOR_SOME = """
SELECT height + 1 FROM block_checks
WHERE chain_id = %(chain)s AND origin = 'fetch' AND scope = 'watched' AND height < %(start)s
    AND (SELECT scope <> 'watched' FROM block_checks
        WHERE chain_id = %(chain)s AND height >= %(start)s ORDER BY height LIMIT 1)
ORDER BY height DESC LIMIT 1
"""
_SAVE = sql(
    """
UPDATE chains SET (indexed, complete_from, complete_through, gaps, dead_letters) = (
    %(indexed)s, %(from)s, %(through)s, %(gaps)s, (
        SELECT count(DISTINCT (coalesce(height, -1 - "offset"), tx_index))
        FROM {open_letters} AND coalesce(d.chain_id, 0) = %(chain)s))
WHERE chain_id = %(chain)s
""",
    open_letters=sql(OPEN_DEAD_LETTERS),
).as_string()


def update_range(connection: Connection, chain_id: int) -> None:
    ((start, head, retained_from, source_gaps),) = connection.execute(
        "SELECT start, head, retained_from, source_gaps FROM chains WHERE chain_id = %s", [chain_id]
    ).fetchall()

    def height(where: LiteralString = "true", highest: bool = True, **params: int) -> int | None:
        query = sql(
            """SELECT height FROM block_checks c WHERE chain_id = {chain} AND {where}
            ORDER BY height {order} LIMIT 1""",
            chain=chain_id,
            where=sql(where),
            order=sql("DESC" if highest else "ASC"),
        )
        return next((found for (found,) in planned(connection, query, params)), None)

    ingested = start is not None
    if not ingested:  # only imports so far: speak of the newest linked run
        start = height("NOT (whole AND linked) AND NOT linked") or 0
    start, holes = open_holes(connection, chain_id, max(start, retained_from), head)
    limit = min((hole.first for hole in holes), default=2**62)
    through = height(_MAY_END_THE_RANGE, start=start, limit=limit, ingested=ingested)
    begin = None
    if through is not None:
        # A backfill that reaches up to the start extends the range downwards.
        broken = height("NOT (whole AND linked) AND height <= %(top)s", top=through)
        low = max(broken or 0, _above_history(connection, chain_id, start))
        lowest = height("height >= %(low)s AND whole", highest=False, low=low)
        begin = min(start, lowest or 0)
    gaps = Jsonb(listed_gaps(holes, source_gaps, head))
    params = {"indexed": height(), "from": begin, "through": through, "gaps": gaps}
    planned(connection, _SAVE, params | {"chain": chain_id})


def _above_history(connection: Connection, chain_id: int, start: int) -> int:
    """A block that was fetched for some wallets does not join a range that has everyone's rows."""
    found = planned(connection, _FETCHED_FOR_SOME, {"chain": chain_id, "start": start})
    return int((found and found[0][0]) or 0)


def open_holes(
    connection: Connection, chain_id: int, start: int, head: int | None
) -> tuple[int, list[Unproven]]:
    """The range starts again after an accepted gap, so that what it claims stays true."""
    query = "SELECT first, last FROM accepted_gaps WHERE chain_id = %s ORDER BY first"
    accepted = connection.execute(query, [chain_id]).fetchall()
    holes: list[Unproven] = []
    for hole in find_unproven(connection, chain_id, start, head, accepted):
        uncovered = hole.first
        for first, last in accepted:
            uncovered = last + 1 if first <= uncovered <= last else uncovered
        if uncovered <= hole.last:
            holes.append(replace(hole, first=uncovered))
        elif not holes:
            start = hole.last + 1
        if len(holes) >= _HOLES_AT_MOST:
            break
    return start, holes
