"""Appends to the log of block events, as the last step of a chain's round."""

from collections.abc import Collection

from prism_domain.coverage.plans import planned
from prism_runtime.postgres.connection import Connection

NEW_BLOCKS = "prism_block_events"
"""The channel on which a trigger tells of a block that may give events, such as a payment."""

# The chains take turns here alone, so that the log commits in order. Its numbers come from the
# clock, so that a reader's last one lies below all new ones in a restored database.
_TAKE_TURN = """
SELECT setval('block_events_sequence_seq', greatest(
    nextval('block_events_sequence_seq'), (extract(epoch FROM now()) * 1e6)::int8))
FROM (
    SELECT pg_advisory_xact_lock(hashtext('prism.block_events'))
    WHERE cardinality(%(heights)s::int8[]) > 0
        OR EXISTS (SELECT FROM block_checks WHERE chain_id = %(chain)s AND whole AND NOT emitted)
    OFFSET 0) turn
"""

# A repair also empties a block for a moment, so its absence alone is no withdrawal.
_WITHDRAWN = """
INSERT INTO block_events (chain_id, height, kind, hash, origin)
SELECT chain_id, height, 'withdrawn', hash, origin FROM (
    SELECT DISTINCT ON (height, hash) * FROM block_events
    WHERE chain_id = %(chain)s AND height = ANY(%(heights)s) ORDER BY height, hash, sequence DESC
) e
WHERE kind = 'confirmed' AND coalesce(
    (SELECT hash <> e.hash FROM final_blocks WHERE (chain_id, height) = (e.chain_id, e.height)),
    (SELECT hash <> e.hash FROM block_checks WHERE (chain_id, height) = (e.chain_id, e.height)),
    EXISTS (
        SELECT FROM withdrawn_blocks JOIN revisions USING (chain_id, height)
        WHERE (chain_id, height, hash) = (e.chain_id, e.height, e.hash)
            AND coalesce(withdrawal, revision) >= revision - 1))
ORDER BY height DESC
"""

# A block that the first release decoded has no version, and takes today's watch list. One that
# was put into a stride is news only to the wallets that were watched then.
_WHOLE = """
WITH due AS (
    UPDATE block_checks SET emitted = true WHERE chain_id = %(chain)s AND whole AND NOT emitted
    RETURNING height, hash, origin, least(nullif(asked_version, 0), rules_version) AS rules_version
)
INSERT INTO block_events (chain_id, height, kind, hash, origin, rules_version)
SELECT %(chain)s, height, kind, hash, origin,
    coalesce(nullif(rules_version, 0), (SELECT max(version) FROM rule_versions), 0)
FROM due d,
    LATERAL (SELECT coalesce((
        SELECT kind FROM block_events WHERE (chain_id, height, hash) = (%(chain)s, d.height, d.hash)
        ORDER BY sequence DESC LIMIT 1
    ), (
        SELECT 'finalized' FROM revisions
        WHERE (chain_id, height, before_events) = (%(chain)s, d.height, d.hash)
    )) OFFSET 0) earlier (last),
    unnest('{confirmed,finalized}'::text[]) kind
WHERE CASE kind
    WHEN 'confirmed' THEN coalesce(last, 'withdrawn') = 'withdrawn'
    ELSE last IS DISTINCT FROM 'finalized' AND EXISTS (
        SELECT FROM final_blocks
        WHERE (chain_id, height, hash) = (%(chain)s, d.height, d.hash) AND stored)
END
ORDER BY height, kind
"""


def emit_block_events(connection: Connection, chain_id: int, checked: Collection[int]) -> None:
    params = {"chain": chain_id, "heights": list(checked)}
    if planned(connection, _TAKE_TURN, params):
        if checked:
            planned(connection, _WITHDRAWN, params)
        planned(connection, _WHOLE, params)
