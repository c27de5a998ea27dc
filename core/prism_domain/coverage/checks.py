"""Keeps `block_checks`: each stored block's verdict, and whether it links to its parent."""

from collections.abc import Collection, Set
from typing import Any

from psycopg.sql import Literal

from prism_core.chain import UNKNOWN_HASH
from prism_domain.coverage.accounts import accounts_behind, awaiting_accounts
from prism_domain.coverage.claims import rules_subjects
from prism_domain.coverage.folding import FOLDED_HEIGHTS, unfold
from prism_domain.coverage.grants import (
    CHECKED,
    KEPT,
    ROWS,
    RULES,
    SEARCHED,
    THIS_CHAIN,
    read,
    revoke,
)
from prism_domain.coverage.plans import planned
from prism_domain.coverage.spans import Span
from prism_domain.coverage.verdict import ORPHAN, StoredBlock, Verdict, judge_blocks
from prism_domain.ledger.posting import post_blocks
from prism_domain.store.accounts import derive_accounts
from prism_domain.store.block_facts import note_final
from prism_domain.store.chain_tables import ChainTables
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column

_CHANGES_AT_ONCE = 2000

_TAKE_CHANGES = """
WITH taken AS (
    DELETE FROM changes
    WHERE ctid = ANY(ARRAY(SELECT ctid FROM changes WHERE chain_id = %s LIMIT %s))
    RETURNING *
), totals AS (
    INSERT INTO row_totals AS old SELECT chain_id, table_name, sum(delta) FROM taken GROUP BY 1, 2
    ON CONFLICT (chain_id, table_name) DO UPDATE SET total = old.total + excluded.total
)
SELECT height, table_name, min(delta) FROM taken GROUP BY 1, 2
"""

# From the server's clock, so that a block is numbered after all that clients have seen, also in a
# rebuilt database, or when the highest number went with a withdrawn block.
_NEXT_SEQUENCE = """
SELECT greatest(max(sequence) + 1, (extract(epoch FROM clock_timestamp()) * 1e6)::int8)
FROM block_checks WHERE chain_id = %s
"""
_SAVE = """
INSERT INTO block_checks AS old (
    chain_id, height, parent, hash, parent_hash, dead_letters, problem, sequence, whole,
    rules_version, projections, scope, proof, origin, asked_version)
VALUES (%(chain)s, %(height)s, %(parent)s, %(hash)s, %(parent_hash)s, %(dead_letters)s,
    %(problem)s, %(sequence)s, %(whole)s,
    %(rules_version)s, %(projections)s, %(scope)s, %(proof)s, %(origin)s, %(asked_version)s)
ON CONFLICT (chain_id, height) DO UPDATE SET (
    parent, hash, parent_hash, dead_letters, problem, sequence, whole,
    rules_version, projections, scope, proof, origin, asked_version, emitted
) = (
    excluded.parent, excluded.hash, excluded.parent_hash, excluded.dead_letters, excluded.problem,
    excluded.sequence, excluded.whole, excluded.rules_version, excluded.projections,
    excluded.scope, excluded.proof, excluded.origin, excluded.asked_version,
    old.emitted AND old.hash = excluded.hash)
"""
# Under a lookback, a block may still be granted to the versions that it had before. Skipped heights
# that have expired stay granted, since nothing would grant them again.
_GRANTED = sql(
    """
SELECT least(h, 1 + greatest(coalesce(c.parent, h),
        (SELECT retained_from - 1 FROM chains WHERE chain_id = %(chain)s AND retained_from <= h),
        (SELECT max(height) FROM block_checks WHERE chain_id = %(chain)s AND height < h))), h,
    CASE WHEN v.lookback IS NOT TRUE AND c.asked_version IN (0, c.rules_version)
        THEN c.rules_version END
FROM unnest(%(heights)s::int8[]) h
LEFT JOIN block_checks c ON (c.chain_id, c.height) = (%(chain)s, h)
LEFT JOIN rule_versions v ON v.version = c.rules_version
WHERE c.whole OR h <@ {checked}
""",
    checked=read(THIS_CHAIN, CHECKED),
).as_string()
# What a rebuild restored as kept is lost with the rows of a block that has been stored since.
_UNKEEP = """
WITH lost AS (
    SELECT h FROM unnest(%(heights)s::int8[]) h, chains
    WHERE chain_id = %(chain)s AND h >= retained_from
), blocks AS (DELETE FROM kept_blocks WHERE chain_id = %(chain)s AND height IN (TABLE lost))
TABLE lost
"""
_LOOKBACKS = "SELECT version FROM rule_versions WHERE lookback AND version = ANY(%s)"

# Children are the next few blocks (more than one on a fork), or else still wait for this parent.
_RELINK = sql(
    """
UPDATE block_checks c SET linked = NOT c.linked
WHERE chain_id = %(chain)s AND height = ANY(ARRAY(
    SELECT next.height FROM unnest(%(heights)s::int8[]) h, LATERAL (
        SELECT height FROM block_checks WHERE chain_id = %(chain)s AND height >= h
        ORDER BY height LIMIT 4) next
    UNION
    SELECT height FROM block_checks
    WHERE chain_id = %(chain)s AND NOT (whole AND linked) AND parent = ANY(%(heights)s)
)) AND NOT parent <@ {folded} AND linked <> (height = 0 OR EXISTS (
    SELECT FROM block_checks p
    WHERE p.chain_id = c.chain_id AND p.height = c.parent
        AND c.parent_hash IN (p.hash, {unknown})))
""",
    unknown=Literal(UNKNOWN_HASH),
    folded=FOLDED_HEIGHTS,
).as_string()
_UNCHECK = """
WITH gone AS (
    DELETE FROM block_checks WHERE chain_id = %(chain)s AND height = ANY(%(heights)s) RETURNING *)
UPDATE revisions r SET before_events = gone.hash FROM gone
WHERE (r.chain_id, r.height) = (gone.chain_id, gone.height) AND emitted IS NULL
"""
_NONE_STORED = "DELETE FROM final_blocks WHERE chain_id = %s AND height = ANY(%s) AND hash = ''"


def take_changes(connection: Connection, tables: ChainTables) -> tuple[set[int], set[int]]:
    """The heights to check, and those of them that lost rows."""
    taken = planned(connection, _TAKE_CHANGES, [tables.chain_id, _CHANGES_AT_ONCE])
    heights, shrunk, balances = set(), set(), []
    for height, table, delta in taken:
        if delta < 0:
            shrunk.add(height)
        if table == tables.accounts.table and delta >= 0:
            balances.append(height)
        else:
            heights.add(height)
    if balances:
        heights.update(awaiting_accounts(connection, tables, max(balances)))
    return heights, shrunk


def check_blocks(
    connection: Connection, tables: ChainTables, heights: Set[int], shrunk: Set[int] = frozenset()
) -> None:
    """Revokes what no longer holds. The watermark grants a block when it reaches it."""
    chain_id = tables.chain_id
    unfold(connection, tables, heights)
    every = judge_blocks(connection, tables, sorted(heights), shrunk)
    blocks = [verdict.block for verdict in every]
    verdicts = [verdict for verdict in every if not verdict.stands]
    if far := {b.parent for b in blocks if not b.earlier and b.parent + 1 < b.height}:
        unfold(connection, tables, far)
    counted = [verdict.block for verdict in verdicts if not verdict.problem]
    # Waiting for these blocks' account records would take the watermark back.
    if rebased := [block.height for block in counted if block.is_rebased]:
        derive_accounts(connection, tables, rebased)
    behind = accounts_behind(connection, tables, [block.height for block in counted])

    ((following,),) = planned(connection, _NEXT_SEQUENCE, [chain_id])
    rows = [
        _check(tables, verdict, verdict.block.height in behind, following + number)
        for number, verdict in enumerate(verdicts)
    ]
    _revoke_changed(connection, chain_id, verdicts, {r["height"] for r in rows if r["whole"]})
    if len(rows) == 1:  # the usual case, for which a pipeline costs more than it saves
        planned(connection, _SAVE, rows[0])
    else:
        connection.cursor().executemany(_SAVE, rows)
    note_final(connection, chain_id, _final_hashes(blocks))
    if gone := heights - {block.height for block in blocks}:
        uncheck(connection, chain_id, gone)
        connection.execute(_NONE_STORED, [chain_id, list(gone)])
    planned(connection, _RELINK, {"chain": chain_id, "heights": list(heights)})
    post_blocks(connection, chain_id, heights - {v.block.height for v in every if v.stands})


def uncheck(connection: Connection, chain_id: int, heights: Collection[int]) -> None:
    """For heights whose blocks are gone."""
    params = {"chain": chain_id, "heights": list(heights)}
    _revoke_blocks(connection, chain_id, heights)
    for statement in (_UNCHECK, _RELINK):
        connection.execute(statement, params)


def _check(
    tables: ChainTables, verdict: Verdict, behind: bool, next_sequence: int
) -> dict[str, Any]:
    block, problem, earlier = verdict.block, verdict.problem, verdict.block.earlier
    sequence = earlier.sequence if earlier and earlier.dead_letters == block.dead_letters else None
    if problem != ORPHAN:  # its rows are still there, until it is withdrawn
        sequence = None if problem else sequence or next_sequence
    problem = tables.accounts.table if behind else problem
    return {
        **block._asdict(),
        **block.basis._asdict(),
        "chain": tables.chain_id,
        "problem": problem,
        "sequence": sequence,
        "whole": not problem and not block.dead_letters,
    }


def _final_hashes(blocks: list[StoredBlock]) -> dict[int, str]:
    """The walk of finality has passed a folded block that was lost, and does not come again."""
    known = {
        block.parent: block.parent_hash
        for block in blocks
        if block.final_hash == block.hash and not block.earlier
        if block.parent < block.height and block.parent_hash != UNKNOWN_HASH
    }
    return known | {b.height: b.final_hash for b in blocks if b.final_hash is not None}


def _revoke_changed(
    connection: Connection, chain_id: int, verdicts: list[Verdict], whole: Set[int]
) -> None:
    """A lookback keeps every wallet that the earlier rules kept, so those rules keep their heights.

    Or a wallet's history would cut the live rules' range into as many pieces as it has blocks.
    """
    changed, redone = set[int](), dict[int, int]()
    for block in (verdict.block for verdict in verdicts):
        if not (block.earlier and block.was_whole and block.height in whole):
            changed.add(block.height)
        elif block.earlier.basis != block.basis:
            redone[block.height] = block.basis.rules_version
    lookbacks = column(connection, _LOOKBACKS, [list(redone.values())]) if redone else []
    widened = {height for height, version in redone.items() if version in lookbacks}
    _revoke_blocks(connection, chain_id, changed | (redone.keys() - widened))
    _revoke_blocks(connection, chain_id, widened, rules_too=False)


def _revoke_blocks(
    connection: Connection, chain_id: int, heights: Collection[int], rules_too: bool = True
) -> None:
    """All that their checks have spoken for. Naming the versions spares a look at every one."""
    asked = {"chain": chain_id, "heights": list(heights)}
    found = planned(connection, _GRANTED, asked) if heights else []
    versions = {version for *_, version in found} if rules_too else set()
    rules = [RULES] if None in versions else {n for v in versions for n in rules_subjects(v)}
    spans = [Span(first, last) for first, last, _ in found]
    revoke(connection, chain_id, spans, CHECKED, SEARCHED, ROWS, *rules)
    if found and rules_too:
        restored = planned(connection, _UNKEEP, asked | {"heights": [h for _, h, _ in found]})
        if unexpired := {height for (height,) in restored}:
            revoke(connection, chain_id, [s for s in spans if s.last in unexpired], KEPT)
