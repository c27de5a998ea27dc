"""Creates or upgrades the tables."""

import psycopg
from alembic import command
from alembic.config import Config
from sqlalchemy import NullPool, create_engine, text

from prism_core.errors import PrismError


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
