"""The watermark: one round checks what changed, follows finality, and moves the complete range."""

from collections.abc import Collection, Iterable, Set
from functools import cache
from itertools import starmap

from psycopg.sql import Literal
from psycopg.types.json import Jsonb

from prism_core.chain import MAX_HEIGHT, PARENT_LINKS
from prism_domain.coverage.block_events import emit_block_events
from prism_domain.coverage.checks import check_blocks, take_changes, uncheck
from prism_domain.coverage.claims import grant_blocks
from prism_domain.coverage.finality import (
    DUE_CLAIMS,
    claim_rooted_slot,
    follow_claims,
    forget_lone_parents,
    note_finality_pace,
)
from prism_domain.coverage.gaps import listed_gaps, open_holes
from prism_domain.coverage.grants import (
    CHAIN,
    DECODER,
    KEPT,
    RULES,
    UNPOSTED,
    Subject,
    grant,
    revoke,
)
from prism_domain.coverage.history import prove_history
from prism_domain.coverage.plans import planned
from prism_domain.coverage.spans import Span, inside, singly, without
from prism_domain.ledger.posting import finalize_entries, post_old_blocks
from prism_domain.ledger.settlement import posted_below, settle_observations
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.locks import own_watermark, rows_key
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column, scalar

_BUSY = sql(
    """SELECT chain_id FROM changes
    UNION SELECT chain_id FROM chains WHERE EXISTS (SELECT FROM {due})
    UNION SELECT chain_id FROM coverage JOIN chains USING (chain_id) WHERE subject = {unposted}
    UNION SELECT chain_id FROM chains w WHERE EXISTS (
        SELECT FROM observations
        WHERE chain_id = w.chain_id AND NOT settled AND height < {posted_below})""",
    posted_below=posted_below(sql("w.chain_id")),
    unposted=Literal(UNPOSTED),
    due=DUE_CLAIMS,
).as_string()

_UNSETTLED = """
SELECT FROM chains c JOIN watermarks USING (chain_id)
WHERE head > coalesce(complete_through, -1) OR gaps <> '[]'
    OR EXISTS (SELECT FROM block_checks WHERE chain_id = c.chain_id AND problem IS NOT NULL)
LIMIT 1
"""
# A chain whose rows are being revised has its turn next time, and holds up no other.
_TAKE_TURN = "{own_watermark} WHERE pg_try_advisory_xact_lock_shared({rows})"
_ADD_CHAIN = "INSERT INTO chains VALUES (%s) ON CONFLICT DO NOTHING"

# No trigger tells when a loss is noticed.
_STUCK = """
SELECT height FROM block_checks
WHERE chain_id = %(chain)s AND NOT (whole AND linked) AND problem IS NOT NULL
    AND height > (SELECT coalesce(complete_through, -1) FROM watermarks WHERE chain_id = %(chain)s)
    AND seen_at < now() - interval '10 s'
ORDER BY height LIMIT 5
"""
_POSITION = """
SELECT start, head, retained_from, source_gaps, complete_from, complete_through
FROM chains JOIN watermarks USING (chain_id) WHERE chain_id = %s
"""
_SPOKEN_FOR = """
SELECT least(parent + 1, h), h FROM unnest(%(heights)s::int8[]) h
LEFT JOIN block_checks ON (chain_id, height) = (%(chain)s, h)
"""
_UNKEEP = """
DELETE FROM kept_blocks WHERE chain_id = %(chain)s AND height = ANY(%(heights)s) RETURNING height
"""
_RANGE = """
SELECT complete_from, complete_through FROM watermarks
WHERE chain_id = %s AND complete_from IS NOT NULL
"""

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

# A block that passes over stored ones is a fork's, or was imported under a wrong slot, unless they
# are final ones in its stride. And only its child shows an imported block's slot, so until then it
# proves no slot of ingest's skipped.
# A backfill that reaches up to the start extends the range downwards. But a block that was fetched
# for some wallets does not join a range that has everyone's rows.
_ENDS = """
SELECT (
    SELECT height FROM block_checks WHERE chain_id = %(chain)s AND whole AND height >= greatest(0, (
        SELECT height FROM block_checks
        WHERE chain_id = %(chain)s AND NOT (whole AND linked) AND height <= top.height
        ORDER BY height DESC LIMIT 1
    ), (
        SELECT height + 1 FROM block_checks
        WHERE chain_id = %(chain)s AND origin = 'fetch' AND scope = 'watched' AND height < %(start)s
            AND (SELECT scope <> 'watched' FROM block_checks
                WHERE chain_id = %(chain)s AND height >= %(start)s ORDER BY height LIMIT 1)
        ORDER BY height DESC LIMIT 1))
    ORDER BY height LIMIT 1), top.height
FROM (
    SELECT height FROM ( -- in order first, or a kept plan may test every block before it sorts
        SELECT chain_id, height, parent, origin, proof FROM block_checks
        WHERE chain_id = %(chain)s AND height >= %(start)s AND height < %(limit)s
        ORDER BY height DESC OFFSET 0) c
    WHERE NOT (%(ingested)s AND origin = 'import' AND parent + 1 < height AND NOT EXISTS (
            SELECT FROM final_blocks f
            WHERE (f.chain_id, f.height) = (c.chain_id, c.height) AND stored))
        AND (SELECT true FROM block_checks p
            WHERE p.chain_id = c.chain_id AND p.height > c.parent AND p.height < c.height
                AND NOT (c.proof = 'by address' AND EXISTS (
                    SELECT FROM final_blocks
                    WHERE (chain_id, height, hash) = (p.chain_id, p.height, p.hash)))
            ORDER BY p.height LIMIT 1) IS NULL
    ORDER BY height DESC LIMIT 1) top
"""
_LAST_UNLINKED = """
SELECT height FROM block_checks WHERE chain_id = %s AND NOT (whole AND linked) AND NOT linked
ORDER BY height DESC LIMIT 1
"""
_SAVE = sql(
    """
UPDATE chains SET (indexed, gaps, dead_letters) = (
    (SELECT height FROM block_checks WHERE chain_id = %(chain)s ORDER BY height DESC LIMIT 1),
    %(gaps)s, (
        SELECT count(DISTINCT (coalesce(height, -1 - "offset"), tx_index))
        FROM {open_letters} AND coalesce(d.chain_id, 0) = %(chain)s))
WHERE chain_id = %(chain)s
""",
    open_letters=sql(OPEN_DEAD_LETTERS),
).as_string()


def advance(connection: Connection, every_chain: bool) -> bool:
    """Returns whether any chain had something to check."""
    busy = {chain_id for (chain_id,) in planned(connection, _BUSY, None)}
    known = column(connection, "SELECT chain_id FROM chains") if every_chain else []
    for chain_id in sorted(busy.union(known)):
        with connection.transaction():
            if planned(connection, _take_turn(chain_id), None):
                _advance_chain(connection, chain_id, every_chain)
    return bool(busy)


@cache
def _take_turn(chain_id: int) -> str:
    locks = {"own_watermark": own_watermark(chain_id), "rows": rows_key(chain_id)}
    return sql(_TAKE_TURN, **locks).as_string()


def is_unsettled(connection: Connection) -> bool:
    """Whether a chain is short of what ingest has published, or has a block that is in doubt."""
    return bool(planned(connection, _UNSETTLED, None))


def _advance_chain(connection: Connection, chain_id: int, thorough: bool) -> None:
    tables = tables_of(chain_id)
    planned(connection, _ADD_CHAIN, [chain_id])
    heights, shrunk = take_changes(connection, tables)
    if thorough:
        heights.update(column(connection, _STUCK, {"chain": chain_id}))
    if heights:
        check_blocks(connection, tables, heights, shrunk)
    if thorough:
        claim_rooted_slot(connection, chain_id)
    if orphans := follow_claims(connection, chain_id):
        check_blocks(connection, tables, orphans)
    if heights:
        forget_lone_parents(connection, chain_id, heights)
    if heights or orphans or thorough:  # finality alone seldom moves it
        _move_range(connection, chain_id, heights | orphans)
    if thorough:
        note_finality_pace(connection, chain_id)
    finalize_entries(connection, chain_id)
    post_old_blocks(connection, chain_id)
    settle_observations(connection, chain_id)
    emit_block_events(connection, chain_id, heights | orphans)


def check_now(connection: Connection, chain_id: int, heights: Set[int]) -> None:
    """In a transaction that owns the chain's rows, so that no reader sees a stale claim."""
    check_blocks(connection, tables_of(chain_id), heights)
    _move_range(connection, chain_id, heights)


def retreat(connection: Connection, chain_id: int, heights: Collection[int]) -> None:
    """The watermark falls back, and cannot pass again, in the transaction that takes the rows."""
    asked = {"chain": chain_id, "heights": list(heights)}
    revoke(connection, chain_id, starmap(Span, connection.execute(_SPOKEN_FOR, asked)), DECODER)
    uncheck(connection, chain_id, heights)
    revoke(connection, chain_id, singly(column(connection, _UNKEEP, asked)), KEPT, RULES)
    complete = starmap(Span, connection.execute(_RANGE, [chain_id]))
    if inside(complete, Span(min(heights), max(heights))):
        revoke(connection, chain_id, [Span(min(heights), MAX_HEIGHT)], CHAIN)
    prove_history(connection, chain_id, singly(heights))


def grant_checked(connection: Connection, chain_id: int, changed: Iterable[Span] = ()) -> None:
    """Brings every claim up to the complete range, and to what has `changed` outside it."""
    prove_history(connection, chain_id, [*grant_blocks(connection, chain_id), *changed])


def _move_range(connection: Connection, chain_id: int, checked: Collection[int]) -> None:
    ((start, head, retained_from, source_gaps, *ends),) = planned(connection, _POSITION, [chain_id])
    before = [] if ends[0] is None else [Span(*ends)]
    ingested = start is not None
    if not ingested:  # only imports so far: speak of the newest linked run
        start = scalar(connection, _LAST_UNLINKED, [chain_id]) or 0
    start, holes = open_holes(connection, chain_id, max(start, retained_from), head)
    limit = min((hole.first for hole in holes), default=2**62)
    asked = {"chain": chain_id, "start": start, "limit": limit, "ingested": ingested}
    now = [Span(min(start, low or 0), top) for low, top in planned(connection, _ENDS, asked)]
    revoke(connection, chain_id, without(before, now), CHAIN)
    reached = without(now, before)
    grant(connection, chain_id, {Subject(CHAIN, PARENT_LINKS): reached})
    grant_checked(connection, chain_id, [*reached, *singly(checked)])
    gaps = Jsonb(listed_gaps(holes, source_gaps, head))
    planned(connection, _SAVE, {"chain": chain_id, "gaps": gaps})
