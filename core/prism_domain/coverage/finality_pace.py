"""Keeps each chain's record of how its finality moves, from which the status judges it."""

from dataclasses import asdict

from psycopg.types.json import Jsonb

from prism_domain.coverage.plans import planned
from prism_domain.status.finality_pace import FinalityPace, Heights
from prism_runtime.postgres.connection import Connection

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


def note_finality_pace(connection: Connection, chain_id: int) -> None:
    for saved, now, *heights in planned(connection, _HEIGHTS, [chain_id]):
        before = FinalityPace(**saved)
        if (pace := before.after(Heights(*heights), now)) != before:
            update = "UPDATE chains SET finality = %s WHERE chain_id = %s"
            connection.execute(update, [Jsonb(asdict(pace)), chain_id])
