"""Creates or upgrades the tables and the topics."""

import psycopg
from alembic import command
from alembic.config import Config
from sqlalchemy import NullPool, create_engine, text

from prism_core.admin import create_topics
from prism_core.clock import now_us
from prism_core.errors import PrismError
from prism_core.journal import position_key, read_journal, write_entry
from prism_core.kafka import Publisher
from prism_core.pb.pipeline_pb2 import JournalEntry, Position
from prism_core.settings import Settings

_STORED_POSITIONS = """
SELECT chain_id, genesis, start,
    greatest(least(coalesce(complete_through, -1), finalized), start - 1)
FROM chains WHERE saved_at_us > 0
"""


def migrate(settings: Settings) -> None:
    upgrade_tables(settings.database)
    create_topics(settings)
    _restore_positions(settings)


def _restore_positions(settings: Settings) -> None:
    """With a new Kafka beside old tables, ingest goes on where they end, on the same cluster."""
    with psycopg.connect(settings.database, connect_timeout=10) as connection:
        stored = connection.execute(_STORED_POSITIONS).fetchall()
    journal = read_journal(settings) if stored else {}
    for chain_id, genesis, start, head in stored:
        if position_key(chain_id) not in journal:
            position = Position(
                chain_id=chain_id, genesis=genesis, start=start, head=head, saved_at_us=now_us()
            )
            write_entry(
                Publisher(settings), position_key(chain_id), JournalEntry(position=position)
            )


def upgrade_tables(database_url: str, revision: str = "head") -> None:
    """One transaction under a lock, so it is safe to repeat and to run twice at once."""
    engine = create_engine(
        "postgresql+psycopg://",
        creator=lambda: psycopg.connect(database_url, connect_timeout=10),
        poolclass=NullPool,
    )
    with engine.begin() as connection:
        encoding = connection.scalar(text("SHOW server_encoding"))
        if encoding != "UTF8":
            raise PrismError(
                f"DATABASE_URL: the database's encoding is {encoding}; memos need UTF8"
            )
        connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('prism.migrate'))"))
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "prism_migrations:.")
        command.upgrade(config, revision)
