"""What fetched history proves, and how far a request has come."""

from typing import Literal

from psycopg.sql import Composable, Composed

from prism_runtime.postgres.compose import sql

RAW_BATCH = -1
"""The batch of a segment that was read from raw blocks, for all of its request's wallets."""

State = Literal["waiting", "running", "retrying", "done", "failed", "stopped", "expired"]
OPEN = sql("state IN ('waiting', 'running', 'retrying')")

EVM_CHAINS = "SELECT chain_id FROM chains WHERE chain_id > 0"
SEVERAL_CHAINS = "several EVM chains are indexed, so a start needs a chain id"

# A height that the complete range has no block at was withdrawn, and has no rows to wait for.
LAST_UNMET = sql("""(
    SELECT b.height FROM history_blocks b JOIN chains c USING (chain_id)
    WHERE b.segment = s.id AND NOT b.met
        AND (b.height BETWEEN c.complete_from AND c.complete_through AND NOT EXISTS (
            SELECT FROM block_checks WHERE (chain_id, height) = (b.chain_id, b.height))) IS NOT TRUE
    ORDER BY b.height DESC LIMIT 1)""")
"""The highest block that the segment `s` needs, and that the tables do not hold whole."""

_HELD_FROM = sql("greatest(s.first, s.kept_from, {unmet} + 1)", unmet=LAST_UNMET)
_OF_WALLET = sql(
    """s.request = h.request AND s.batch IN ({raw}, h.batch)
    AND (w.removed IS NULL OR s.listed_at < w.removed)""",
    raw=RAW_BATCH,
)

# A block that ingest replaced after the wallet was removed has not been looked at for it.
# Skipped slots above a segment go with it, since a covered range only starts at a block.
_CLAIMS = """
SELECT {held_from} AS first, s.final, s.batch = {raw} AS raw,
    least(greatest(s.last, (
        SELECT min(height) - 1 FROM block_checks
        WHERE chain_id = s.chain_id AND height > s.last AND s.last >= k.complete_from
    )), k.complete_through, (
        SELECT min(height) - 1 FROM revisions r JOIN block_checks c USING (chain_id, height)
        WHERE w.removed IS NOT NULL AND NOT s.final AND chain_id = s.chain_id
            AND r.height BETWEEN s.first AND s.last AND c.rules_version >= w.removed
            AND NOT (SELECT lookback FROM rule_versions WHERE version = c.rules_version))) AS last
FROM watched_addresses w JOIN history_wallets h ON h.entry = w.id
JOIN history_segments s ON {of_wallet}
JOIN chains k ON k.chain_id = s.chain_id AND k.complete_through IS NOT NULL
WHERE w.address IN ({wallets}) AND (w.removed IS NULL OR w.removed IS NOT NULL)
    AND s.chain_id = %(chain)s::bigint AND s.projections @> %(projections)s::text[]
"""


def claims_of(wallets: Composable) -> Composed:
    """Their stretches. `first` is above `last` in one that has nothing left."""
    return sql(_CLAIMS, wallets=wallets, held_from=_HELD_FROM, of_wallet=_OF_WALLET, raw=RAW_BATCH)


CLAIMS_SQL = claims_of(sql("%(wallet)s::text")).as_string()
