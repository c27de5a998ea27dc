"""Creates or upgrades the tables and the topics."""

import logging
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from psycopg.rows import namedtuple_row
from sqlalchemy import NullPool, create_engine, engine, text

from prism_core import topics
from prism_core.errors import PrismError
from prism_domain.coverage.finality import follow_claims
from prism_domain.coverage.watermark import grant_checked
from prism_domain.ledger.posting import finalize_entries, post_old_blocks
from prism_domain.ledger.settlement import settle_observations
from prism_domain.store.journal_rows import refill_journal
from prism_domain.store.locks import own_watermark, share_rows
from prism_domain.watchlist.rule_rows import restore_rules
from prism_ops.stopping import stop_old_services
from prism_runtime.kafka.clients import require_topics
from prism_runtime.kafka.topic_setup import (
    check_topics,
    create_missing,
    create_topics,
    set_retention,
)
from prism_runtime.postgres.connection import Connection, column, connect, connect_to
from prism_runtime.postgres.schema import schema_version
from prism_runtime.settings import Settings
from prism_writer.consumed import note_empty_partitions
from prism_writer.ledger_topics import LedgerTopics

OLDEST_POSTGRES = 15

HOLD_MIGRATIONS = "SELECT pg_advisory_lock_shared(hashtext('prism.migrate'))"
"""Until the connection closes."""

OWN_MIGRATIONS = "SELECT pg_advisory_xact_lock(hashtext('prism.migrate'))"
"""Until the transaction ends."""

_TRY_LOCK = "SELECT pg_try_advisory_xact_lock(hashtext('prism.migrate'))"
_SERVER = """
SELECT current_setting('server_version_num')::int / 10000 AS major,
    current_setting('server_encoding') AS encoding,
    current_setting('transaction_read_only')::bool AS read_only,
    current_setting('search_path') AS search_path,
    quote_ident(current_user) AS role,
    quote_ident(current_database()) AS database,
    quote_ident(current_schema()) AS schema,
    has_schema_privilege(current_schema(), 'CREATE') AS may_create,
    has_database_privilege(current_database(), 'TEMPORARY') AS may_stage
"""
_UNFOLLOWED = """
SELECT FROM final_blocks JOIN block_checks USING (chain_id, height, hash)
WHERE chain_id = %s AND NOT stored AND emitted IS NULL LIMIT 1
"""

log = logging.getLogger(__name__)


def migrate(
    settings: Settings, retention: bool = False, release: str | None = None, force: bool = False
) -> None:
    """With `retention`, topics that exist get the retention settings too."""
    database = settings.database
    check_topics(settings)
    upgrade_tables(database, release=release, force=force)
    if retention:
        set_retention(settings)
    # No service starts before every topic exists, so none can come before what is restored.
    create_missing(settings, [topics.CONTROL, topics.JOURNAL])
    with connect(settings) as connection:
        connection.execute("SELECT pg_advisory_lock(hashtext('prism.migrate'))")
        refill_journal(connection, settings)
        restore_rules(connection, settings)
        create_topics(settings)
        note_empty_partitions(connection, settings)
        carry_over_claims(connection)
        LedgerTopics(settings, waiting=lambda: require_topics(settings)).refill(connection)


def carry_over_claims(connection: Connection) -> None:
    """Before any writer has run, what was complete or final is so again, and has its entries."""
    for chain_id in column(connection, "SELECT chain_id FROM chains"):
        more = True
        while more:
            with connection.transaction():
                connection.execute(share_rows(chain_id))
                connection.execute(own_watermark(chain_id))
                grant_checked(connection, chain_id)
                if more := bool(connection.execute(_UNFOLLOWED, [chain_id]).rowcount):
                    follow_claims(connection, chain_id)
                finalize_entries(connection, chain_id)
                more = more or post_old_blocks(connection, chain_id)
                more = more or settle_observations(connection, chain_id)


def upgrade_tables(
    database_url: str, revision: str | None = None, release: str | None = None, force: bool = False
) -> None:
    """One transaction under a lock, so it is safe to repeat and to run twice at once."""
    session, revision = _own_session(database_url), revision or schema_version()
    server = create_engine("postgresql+psycopg://", creator=lambda: session, poolclass=NullPool)
    with server.begin() as connection:
        if not connection.scalar(text(_TRY_LOCK)):
            log.info("waiting for another migration, or for `prism export`, to end")
        connection.execute(text(OWN_MIGRATIONS))
        stop_old_services(session, revision, release, force)
        try:
            command.upgrade(alembic_config(connection), revision)
        except CommandError as error:
            raise PrismError(
                f"DATABASE_URL: {error}; the table alembic_version is a newer Prism's, "
                "or another program's, beside which Prism needs a schema of its own"
            ) from error


def alembic_config(connection: engine.Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "prism_migrations:.")
    return config


def _own_session(database_url: str) -> Connection:
    connection = connect_to(database_url, own_session=True)
    if problem := unfit(connection):
        connection.close()
        raise PrismError(f"DATABASE_URL: {problem}")
    connection.execute("SET application_name = 'prism-migrate'")  # so no other waits for it to go
    connection.autocommit = False
    return connection


def unfit(connection: Connection) -> str | None:
    """Why Prism's tables cannot be kept here."""
    found: Any = connection.cursor(row_factory=namedtuple_row).execute(_SERVER).fetchone()
    if found.major < OLDEST_POSTGRES:
        return f"the server is PostgreSQL {found.major}; Prism needs {OLDEST_POSTGRES} or later"
    if found.encoding != "UTF8":
        return f"the database's encoding is {found.encoding}; memos need UTF8"
    if found.read_only:
        return "the server is read-only; a replica belongs in DATABASE_READ_URL"
    if found.schema is None:
        return f"search_path ({found.search_path}) names no schema that role {found.role} may use"
    if not found.may_create:
        return (
            f"role {found.role} may not create tables in schema {found.schema}; give it a schema "
            f"of its own, or run GRANT CREATE ON SCHEMA {found.schema} TO {found.role}"
        )
    if not found.may_stage:
        return (
            f"role {found.role} may not create the temporary tables that the writer needs; "
            f"run GRANT TEMPORARY ON DATABASE {found.database} TO {found.role}"
        )
    return None
