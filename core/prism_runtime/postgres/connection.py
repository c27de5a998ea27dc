"""The connections of the writer and of the commands."""

from typing import Any

import psycopg
from psycopg.sql import Composed

from prism_core.errors import FatalError
from prism_runtime.settings import Settings

Connection = psycopg.Connection[tuple[Any, ...]]

POSTGRESQL = "PostgreSQL"
SERVICE = "prism-writer"
"""Begins the application name of every connection that is opened here."""
POOLED = (
    "it leads to a pooler in transaction mode, and Prism needs sessions of its own; "
    "use the server's direct address, or a pool in session mode"
)

_PROCESS = "SELECT pg_backend_pid()"
# Managed servers set limits on roles, under which a long batch or a wait for a lock would fail
# for ever. Ours only keeps a writer that vanishes mid-transaction from holding up the others.
# And an offset moves once its batch is committed, so a commit must outlast a crash.
_SESSION = """
SET statement_timeout = 0; SET lock_timeout = 0; SET idle_session_timeout = 0; SET jit = off;
SET idle_in_transaction_session_timeout = '60s';
SELECT set_config('synchronous_commit', 'local', false)
WHERE current_setting('synchronous_commit') = 'off';
SELECT set_config('transaction_timeout', '0', false)
WHERE current_setting('transaction_timeout', true) IS NOT NULL
"""


def connect(settings: Settings, own_session: bool = False) -> Connection:
    return connect_to(settings.database, own_session)


def connect_to(url: str, own_session: bool = False, name: str = SERVICE) -> Connection:
    """`own_session` is for work that keeps locks or temporary tables between transactions."""
    connection = open_connection(url, name)
    if own_session and shares_sessions(connection, url):
        connection.close()
        raise FatalError(f"DATABASE_URL: {POOLED}")
    connection.execute(_SESSION)
    return connection


def open_connection(url: str, name: str = SERVICE) -> Connection:
    return psycopg.connect(
        url,
        autocommit=True,
        prepare_threshold=None,  # a generic plan would visit every partition
        connect_timeout=5,
        keepalives_idle=10,
        keepalives_interval=5,
        keepalives_count=3,
        tcp_user_timeout=25_000,  # keepalives are not sent while data waits to be acknowledged
        client_encoding="UTF8",
        fallback_application_name=name,
    )


def shares_sessions(connection: Connection, url: str) -> bool:
    """Whether a pooler lends one server process to several clients, or several to one."""
    ours = {scalar(connection, _PROCESS)}
    if ours == {connection.info.backend_pid}:  # a pooler makes that number up
        return False
    with open_connection(url) as other:
        with other.transaction():
            theirs = scalar(other, _PROCESS)
        ours.update(scalar(connection, _PROCESS) for _ in range(3))
    return len(ours) > 1 or theirs in ours


def scalar(connection: Connection, query: str | Composed, params: Any = None) -> Any:
    row = connection.execute(query, params).fetchone()
    return row[0] if row else None


def column(connection: Connection, query: str | Composed, params: Any = None) -> list[Any]:
    return [row[0] for row in connection.execute(query, params)]
