"""Gives a new journal the positions that the tables hold."""

from prism_core.pb.pipeline_pb2 import JournalEntry, Position
from prism_domain.journal import position_key, read_journal, write_entry
from prism_runtime.clock import now_us
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.connection import Connection
from prism_runtime.settings import Settings

_STORED = """
SELECT chain_id, genesis, start,
    greatest(least(coalesce(complete_through, -1), finalized), start - 1)
FROM chains JOIN watermarks USING (chain_id) WHERE saved_at_us > 0
"""


def restore_positions(connection: Connection, settings: Settings) -> None:
    """Ingest then goes on where the tables end, on the same cluster."""
    stored = connection.execute(_STORED).fetchall()
    journal = read_journal(settings) if stored else {}
    for chain_id, genesis, start, head in stored:
        if position_key(chain_id) not in journal:
            position = Position(
                chain_id=chain_id, genesis=genesis, start=start, head=head, saved_at_us=now_us()
            )
            write_entry(
                Publisher(settings), position_key(chain_id), JournalEntry(position=position)
            )
