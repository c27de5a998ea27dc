"""Carries finality down the parent hashes, from each block that a node called final."""

from collections.abc import Collection
from dataclasses import asdict

from psycopg.sql import Literal
from psycopg.types.json import Jsonb

from prism_core.chain import UNKNOWN_HASH
from prism_core.family import SOLANA_FAMILY
from prism_domain.coverage.plans import planned
from prism_domain.coverage.verdict import ORPHAN
from prism_domain.status.finality_pace import FinalityPace, Heights
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection

_BLOCKS_AT_ONCE = 10_000

DUE_CLAIMS = sql(
    """
final_blocks f, LATERAL (
    SELECT * FROM block_checks WHERE (chain_id, height) = (f.chain_id, f.height) OFFSET 0) c
WHERE NOT f.stored AND f.chain_id = chains.chain_id
    AND f.height <= (SELECT max(height) FROM block_checks WHERE chain_id = chains.chain_id)
    AND (c.hash = f.hash OR c.problem IS DISTINCT FROM {orphan})
""",
    orphan=Literal(ORPHAN),
)
"""Claims on a stored block that are neither followed yet, nor known to name another."""

# A walk ends at a height that has a claim of its own, so no block is visited twice.
_WALK = sql(
    """
WITH RECURSIVE walk AS (
    SELECT c.height, c.hash, c.parent, c.parent_hash FROM chains, {due}
        AND chains.chain_id = %(chain)s AND c.hash = f.hash
    UNION ALL
    SELECT p.* FROM walk w, LATERAL (
        SELECT height, hash, parent, parent_hash FROM block_checks p
        WHERE (p.chain_id, p.height, p.hash) = (%(chain)s, w.parent, w.parent_hash)
            AND p.height < w.height AND NOT EXISTS (
                SELECT FROM final_blocks WHERE (chain_id, height) = (p.chain_id, p.height))
        OFFSET 0) p
), reached AS (
    SELECT DISTINCT * FROM (SELECT * FROM walk LIMIT %(most)s) w
), claims AS (
    SELECT height, hash, true AS stored FROM reached
    UNION ALL
    SELECT parent, parent_hash, false FROM reached
    WHERE parent < height AND parent_hash <> {unknown}
    UNION ALL
    SELECT passed.height, '', false FROM reached r, LATERAL (
        SELECT height FROM block_checks
        WHERE chain_id = %(chain)s AND height > r.parent AND height < r.height OFFSET 0) passed
), saved AS (
    INSERT INTO final_blocks AS old (chain_id, height, hash, stored)
    SELECT DISTINCT ON (height) %(chain)s, * FROM claims ORDER BY height, stored DESC, hash DESC
    ON CONFLICT (chain_id, height) DO UPDATE SET stored = true
    WHERE excluded.stored AND old.hash = excluded.hash
)
UPDATE block_checks SET emitted = false
WHERE chain_id = %(chain)s AND height = ANY(ARRAY(SELECT height FROM reached)) AND emitted
""",
    due=DUE_CLAIMS,
    unknown=Literal(UNKNOWN_HASH),
).as_string()
_CONTRADICTED = sql(
    "SELECT f.height FROM chains, {due} AND chains.chain_id = %(chain)s AND c.hash <> f.hash",
    due=DUE_CLAIMS,
).as_string()

# Yellowstone names a finalized slot and no hash, and a leader can make two blocks for one slot.
# The stored one counts if 32 confirmed blocks build on it, which is the depth of Solana's lockouts.
_ROOTED = """
WITH RECURSIVE root AS (
    SELECT c.height, c.hash FROM chains k
    JOIN block_checks c ON (c.chain_id, c.height) = (k.chain_id, k.finalized)
    WHERE k.chain_id = %(chain)s AND k.saved_at_us > 0 AND NOT EXISTS (
        SELECT FROM final_blocks WHERE (chain_id, height) = (c.chain_id, c.height))
), above AS MATERIALIZED (
    SELECT height, hash, parent, parent_hash FROM block_checks
    WHERE chain_id = %(chain)s AND height > (SELECT height FROM root) ORDER BY height LIMIT 64
), line AS (
    SELECT height, hash, 0 AS depth FROM root
    UNION ALL
    SELECT a.height, a.hash, depth + 1 FROM line l
    JOIN above a ON (a.parent, a.parent_hash) = (l.height, l.hash) AND a.height > l.height
)
INSERT INTO final_blocks (chain_id, height, hash)
SELECT %(chain)s, height, hash FROM root WHERE (SELECT max(depth) FROM line) >= 32
ON CONFLICT DO NOTHING
"""

# Whoever fetches such a parent later is told by the node that it is final.
_LONE_PARENTS = """
DELETE FROM final_blocks WHERE chain_id = %(chain)s AND NOT stored AND height = ANY(ARRAY(
    SELECT c.parent FROM history_blocks h JOIN block_checks c USING (chain_id, height)
    WHERE chain_id = %(chain)s AND height = ANY(%(heights)s) AND c.origin = 'fetch'
        AND height < (SELECT complete_from FROM watermarks WHERE chain_id = %(chain)s)
        AND NOT EXISTS (
            SELECT FROM block_checks WHERE (chain_id, height) = (c.chain_id, c.parent))))
"""

# Not the newest block, which Yellowstone alone cannot prove, nor one from before ingest's range.
_HEIGHTS = """
SELECT finality, extract(epoch FROM now())::float8, greatest(tip, head), finalized, final_through,
    EXISTS (
        SELECT FROM block_checks WHERE chain_id = c.chain_id
            AND height BETWEEN greatest(final_through + 1, start) AND finalized AND height < indexed
            AND finalized IS NOT NULL)
FROM chains c, LATERAL (
    SELECT max(height) AS final_through FROM final_blocks
    WHERE chain_id = c.chain_id AND stored AND hash <> '') f
WHERE chain_id = %s AND saved_at_us > 0
"""


def forget_lone_parents(connection: Connection, chain_id: int, heights: Collection[int]) -> None:
    """Each round looks at every open claim, and those in a wallet's history would never close."""
    planned(connection, _LONE_PARENTS, {"chain": chain_id, "heights": list(heights)})


def claim_rooted_slot(connection: Connection, chain_id: int) -> None:
    """For a finalized slot whose link ingest no longer holds."""
    if SOLANA_FAMILY.has(chain_id):
        planned(connection, _ROOTED, {"chain": chain_id})


def follow_claims(connection: Connection, chain_id: int) -> set[int]:
    """Returns the heights at which another block is stored than the finalized chain's."""
    params = {"chain": chain_id, "most": _BLOCKS_AT_ONCE}
    planned(connection, _WALK, params)
    return {height for (height,) in planned(connection, _CONTRADICTED, params)}


def note_finality_pace(connection: Connection, chain_id: int) -> None:
    """For the status, which judges whether finality moves as it should."""
    for saved, now, *heights in planned(connection, _HEIGHTS, [chain_id]):
        before = FinalityPace(**saved)
        if (pace := before.after(Heights(*heights), now)) != before:
            update = "UPDATE chains SET finality = %s WHERE chain_id = %s"
            connection.execute(update, [Jsonb(asdict(pace)), chain_id])
