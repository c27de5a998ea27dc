"""The API's own read-only pool, and what becomes of a query when PostgreSQL is away."""

import asyncio
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any

import psycopg
from fastapi import Depends, Request
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import (
    DeadlockDetected,
    InsufficientPrivilege,
    QueryCanceled,
    SerializationFailure,
    UndefinedColumn,
    UndefinedTable,
)
from sqlalchemy import Executable, exc, text
from sqlalchemy.ext.asyncio import create_async_engine

from prism_domain.tables import metadata
from prism_runtime.health import Health
from prism_runtime.logs import describe
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.schema import require_schema_or_close
from prism_runtime.retry import CONTENTION
from prism_runtime.settings import Settings

Row = dict[str, Any]

POSTGRES = "PostgreSQL"
KEPT_CONNECTIONS = 5
MAX_CONNECTIONS = 20

# The URL may override these. Without them, a host that vanished holds requests for minutes.
_PATIENCE = {
    "application_name": "prism-api",
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
# Set after connecting, so that `options` in the URL are kept and cannot undo these.
_SESSION = (
    "SET default_transaction_read_only = on; SET statement_timeout = {timeout};"
    " SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET jit = off"
)
# Null for a table that is missing.
_READABLE = """
SELECT t AS name, has_table_privilege(to_regclass(t), 'SELECT') AS readable
FROM unnest(CAST(:names AS text[])) t
"""
_NOT_MIGRATED = "the database lacks Prism's tables; run `prism migrate`"
_NOT_GRANTED = "the database role may not read Prism's tables"
# A replica ends a query that holds up its replay. The next attempt sees a newer snapshot.
_CONFLICT = SerializationFailure | DeadlockDetected
_ATTEMPTS = 3
_AWAY = "the database is unavailable"
_FROZEN_SECONDS = 2  # past the statement's own limit


class QueryFailed(Exception):
    """Its message is safe to show to any client."""


class Database:
    def __init__(self, settings: Settings, health: Health) -> None:
        url = settings.database_read_url or settings.database
        self._parameters: dict[str, Any] = _PATIENCE | conninfo_to_dict(url)
        self._timeout_ms = settings.api_statement_timeout_ms
        self._health = health
        self._engine = create_async_engine(
            "postgresql+psycopg://",
            async_creator=self._connect,
            isolation_level="AUTOCOMMIT",
            pool_size=KEPT_CONNECTIONS,
            max_overflow=MAX_CONNECTIONS - KEPT_CONNECTIONS,
            pool_timeout=10,
            use_native_hstore=False,
        )

    async def _connect(self) -> psycopg.AsyncConnection[Any]:
        # Never prepare: a generic plan locks every partition, and cannot use a LIKE prefix.
        connection = await psycopg.AsyncConnection.connect(
            autocommit=True, prepare_threshold=None, client_encoding="UTF8", **self._parameters
        )
        await connection.execute(sql(_SESSION, timeout=self._timeout_ms))
        await require_schema_or_close(connection)
        return connection

    async def rows(self, statement: Executable | str, **values: object) -> list[Row]:
        try:
            return await self._persevere(statement, values)
        except exc.TimeoutError as error:
            raise QueryFailed("every database connection is busy; try again") from error
        except exc.DBAPIError as error:
            if isinstance(error.orig, QueryCanceled):
                raise QueryFailed(
                    f"the query took more than {self._timeout_ms} ms; narrow its filters"
                ) from error
            if isinstance(error.orig, UndefinedTable | UndefinedColumn):
                raise QueryFailed(_NOT_MIGRATED) from error
            if isinstance(error.orig, InsufficientPrivilege):
                raise QueryFailed(f"{_NOT_GRANTED}: {describe(error.orig)}") from error
            if isinstance(error.orig, _CONFLICT):
                raise QueryFailed("the query conflicted with other work; try again") from error
            if isinstance(error.orig, psycopg.OperationalError):
                self._health.lost(POSTGRES, describe(error.orig))
                raise QueryFailed(_AWAY) from error
            raise

    async def _persevere(self, statement: Executable | str, values: Row) -> list[Row]:
        for failures in range(_ATTEMPTS - 1):
            try:
                return await self._execute(statement, values)
            except exc.DBAPIError as error:
                # After a lost connection, the pool has dropped every one from before the restart.
                if not (error.connection_invalidated or isinstance(error.orig, _CONFLICT)):
                    raise
            await asyncio.sleep(CONTENTION.delay(failures))
        return await self._execute(statement, values)

    async def _execute(self, statement: Executable | str, values: Row) -> list[Row]:
        async with self._engine.connect() as connection:
            with self._unless_frozen((await connection.get_raw_connection()).driver_connection):
                if isinstance(statement, str):  # composed for psycopg
                    result = await connection.exec_driver_sql(statement, values)
                else:
                    result = await connection.execute(statement, values)
            names = list(result.keys())
            return [dict(zip(names, row, strict=True)) for row in result.all()]

    @contextmanager
    def _unless_frozen(self, connection: Any) -> Iterator[None]:
        """A server that stands still ends no query, and heeds no cancellation; so we hang up."""
        seconds, frozen = self._timeout_ms / 1000 + _FROZEN_SECONDS, False

        def hang_up() -> None:
            nonlocal frozen
            frozen = True
            with (
                suppress(OSError, psycopg.Error),
                socket.socket(fileno=os.dup(connection.fileno())) as line,
            ):
                line.shutdown(socket.SHUT_RDWR)

        timer = asyncio.get_running_loop().call_later(seconds, hang_up)
        try:
            yield
        except exc.DBAPIError as error:
            if not frozen:
                raise
            self._health.lost(POSTGRES, f"it did not answer in {seconds:g} s")
            raise QueryFailed(f"{_AWAY}: PostgreSQL did not answer in {seconds:g} s") from error
        finally:
            timer.cancel()

    async def value(self, statement: Executable) -> Any:
        """The first column of the first row, or None."""
        rows = await self.rows(statement)
        return next(iter(rows[0].values())) if rows else None

    async def check(self) -> None:
        """Raises QueryFailed unless the database answers and every table can be read."""
        tables = await self.rows(text(_READABLE).bindparams(names=list(metadata.tables)))
        if any(table["readable"] is None for table in tables):
            hint = "if it has run, check the role's search_path and its USAGE on the schema"
            self._health.lost(POSTGRES, f"{_NOT_MIGRATED}; {hint}")
            raise QueryFailed(_NOT_MIGRATED)
        if denied := [table["name"] for table in tables if not table["readable"]]:
            self._health.lost(POSTGRES, f"{_NOT_GRANTED}, such as {denied[0]}; grant it SELECT")
            raise QueryFailed(_NOT_GRANTED)
        self._health.found(POSTGRES)
        self._health.started = True

    async def close(self) -> None:
        await self._engine.dispose()


async def _of_app(request: Request) -> Database:
    database: Database = request.app.state.database
    return database


Db = Annotated[Database, Depends(_of_app)]
