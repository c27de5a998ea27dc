"""Tries PostgreSQL: its version, this role's rights, pooling, and the tables' version."""

from contextlib import suppress
from typing import NamedTuple

import psycopg
from alembic.script import ScriptDirectory
from psycopg.errors import InsufficientPrivilege, UndefinedColumn, UndefinedTable

from prism_core.key_material import SHORTEST, looks_secret
from prism_ops.doctor.findings import Notes
from prism_ops.migrate import alembic_config, unfit
from prism_runtime.logs import describe
from prism_runtime.postgres.connection import (
    Connection,
    open_connection,
    scalar,
    shares_sessions,
)
from prism_runtime.settings import Settings

_CONNECTIONS = 50  # docs/infrastructure.md counts them
_REACH = "check the URL and its password, and that this machine may reach the server"
_TIMEOUTS = """
SELECT string_agg(name || ' = ' || current_setting(name), ', ') FROM pg_settings
WHERE setting <> '0'
    AND name IN ('statement_timeout', 'lock_timeout', 'idle_session_timeout', 'transaction_timeout')
"""
_ROOM = """
SELECT least(current_setting('max_connections')::int, nullif(rolconnlimit, -1),
    (SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database()))
FROM pg_roles WHERE rolname = current_user
"""
_OWNED = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = to_regclass('chains')"
_LABELS = "SELECT address, label FROM watched_addresses WHERE length(label) >= %s ORDER BY id"
_WATCHED = """
SELECT starts_with(address, '0x'), count(DISTINCT address) FROM watched_addresses
WHERE removed IS NULL GROUP BY 1
"""
_MOST_NAMED = 100


class Examined(NamedTuple):
    notes: list[Notes]
    genesis: dict[int, str]
    """Of each chain in the tables."""
    watched: dict[bool, int]
    """How many wallets, by whether they are EVM ones. Empty if the tables cannot tell."""


def examine_postgres(settings: Settings) -> Examined:
    found = Examined([notes := Notes("PostgreSQL")], {}, {})
    if not settings.database_url:
        notes.ok("server", "DATABASE_URL is not set, so `prism up` runs its own")
    else:
        try:
            with open_connection(settings.database_url) as connection:
                _server(notes, connection, settings.database_url)
                found.genesis.update(_primary(notes, connection))
                with suppress(UndefinedTable, UndefinedColumn, InsufficientPrivilege):
                    counts: dict[bool, int] = dict(connection.execute(_WATCHED))
                    found.watched.update({False: 0, True: 0} | counts)
        except psycopg.Error as error:
            notes.fault("connection", describe(error), _REACH)
    if url := settings.database_read_url:
        found.notes.append(notes := Notes("DATABASE_READ_URL"))
        try:
            with open_connection(url) as connection:
                _server(notes, connection, url)
                if scalar(
                    connection, "SELECT has_table_privilege(to_regclass('chains'), 'SELECT')"
                ):
                    notes.ok("rights", "it may read Prism's tables")
                else:
                    advice = "run `prism migrate`, and grant it SELECT as in docs/infrastructure.md"
                    notes.warning("rights", "it cannot read Prism's tables", advice)
        except psycopg.Error as error:
            notes.fault("connection", describe(error), _REACH)
    return found


def _server(notes: Notes, connection: Connection, url: str) -> None:
    notes.ok("connection", f"PostgreSQL {scalar(connection, 'SHOW server_version')}")
    if shares_sessions(connection, url):
        advice = "use the server's direct address, or a pool in session mode"
        notes.fault("pooling", "a pooler in transaction mode shares Prism's sessions", advice)
    else:
        notes.ok("pooling", "each connection has a session of its own")
    if limits := scalar(connection, _TIMEOUTS):
        notes.ok("timeouts", f"{limits}; Prism sets its own")


def _primary(notes: Notes, connection: Connection) -> dict[int, str]:
    owned = scalar(connection, _OWNED)
    if problem := unfit(connection):
        finding, _, advice = problem.partition("; ")
        notes.fault("server", finding, advice or "correct DATABASE_URL, or the role's settings")
    elif owned is False:
        finding = "another role owns Prism's tables, so this one cannot add partitions"
        notes.fault("rights", finding, "use that role, or become a member of it")
    else:
        notes.ok("rights", "it may create tables and temporary tables")
    if (room := scalar(connection, _ROOM)) < _CONNECTIONS:
        finding = f"this role may open {room}, and one of each service can need {_CONNECTIONS}"
        notes.warning("connections", finding, "raise max_connections, or the role's limit")
    if not owned:
        if owned is None:
            advice = "run `prism migrate`, as `prism up` does by itself"
            notes.warning("tables", "Prism's do not exist yet", advice)
        return {}
    version = scalar(connection, "SELECT version_num FROM alembic_version")
    newest = ScriptDirectory.from_config(alembic_config()).get_current_head()
    size = scalar(connection, "SELECT pg_size_pretty(pg_database_size(current_database()))")
    if version == newest:
        notes.ok("tables", f"up to date, in a database of {size}")
    else:
        advice = "run `prism migrate` with the newest release"
        notes.warning("tables", f"at version {version}, and this Prism's is {newest}", advice)
    with suppress(UndefinedTable, UndefinedColumn):  # tables from before there were labels
        _labels(notes, connection)
    return dict(connection.execute("SELECT chain_id, genesis FROM chains WHERE genesis <> ''"))


def _labels(notes: Notes, connection: Connection) -> None:
    """Of removed wallets too, since their entries stay."""
    rows = connection.cursor().stream(_LABELS, [SHORTEST])
    if not (wallets := list({address: 0 for address, label in rows if looks_secret(label)})):
        notes.ok("labels", "none looks like a private key")
        return
    named = ", ".join(wallets[:_MOST_NAMED])
    if more := len(wallets[_MOST_NAMED:]):
        named += f", and {more:,} more that `prism watch list` marks as withheld"
    advice = (
        "if one is, move that wallet's funds to a new key, since others may have read it; "
        "then replace the label with `prism watch add ADDRESS --label TEXT`"
    )
    notes.warning(
        "labels", f"these wallets' look like private keys or seed phrases: {named}", advice
    )
