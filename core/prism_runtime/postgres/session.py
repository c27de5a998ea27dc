"""A connection that waits for PostgreSQL to come back, and then does the work again."""

import asyncio
import selectors
import sys
from collections.abc import Awaitable, Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial
from typing import TypeVar

import psycopg

from prism_runtime.health import Health
from prism_runtime.logs import describe
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import POSTGRESQL, SERVICE, Connection, connect_to
from prism_runtime.postgres.schema import require_schema
from prism_runtime.retry import CONTENTION, OUTAGE
from prism_runtime.settings import Settings
from prism_runtime.stop import Stop

T = TypeVar("T")

CONTENDED = (psycopg.errors.DeadlockDetected, psycopg.errors.SerializationFailure)
_AWAY: tuple[type[psycopg.Error], ...] = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.ReadOnlySqlTransaction,  # a failover left us on the standby
    psycopg.errors.UndefinedTable,
    psycopg.errors.UndefinedColumn,
)
_PAST_A_LIMIT = "54"  # psycopg counts this class as operational, but waiting would not help
# Not migrated, read-only, out of disk or memory: no other process would fare better.
_FOR_EVERYONE = ("42", "25006", "53")

# A server goes back in time only with a new start, or with tables that are loaded anew.
_IDENTITY = """
SELECT pg_postmaster_start_time(), oid, pg_relation_filenode('consumed')
FROM pg_database WHERE datname = current_database()
"""


class Replaced(Exception):
    """What this process remembers of the database may no longer be there, so it must start over."""


class Session:
    def __init__(
        self, settings: Settings, health: Health, name: str, idle_seconds: int = 0
    ) -> None:
        """After `idle_seconds` of silence, the server ends the session and frees its locks."""
        self._settings, self._health, self._name = settings, health, name
        self._idle_seconds = idle_seconds
        self._connection: Connection | None = None
        self._listening: Connection | None = None

    def run(self, work: Callable[[Connection], T]) -> T:
        """`work` must be safe to repeat."""
        failures = 0

        def attempt() -> T:
            if self._health.database_replaced:
                raise Replaced
            self._connection = self._connection or self._connect()
            return CONTENTION.call(partial(work, self._connection), on=CONTENDED)

        def failed(error: psycopg.Error) -> None:
            nonlocal failures
            state, unreachable = error.sqlstate or "", self._connection is None
            if state.startswith(_PAST_A_LIMIT):
                raise error
            self.close()
            if failures:  # the first may only be a connection from before a restart
                old = isinstance(error, psycopg.ProgrammingError)
                problem = (
                    "the tables are missing or old; run `prism migrate`" if old else describe(error)
                )
                self._health.lost(POSTGRESQL, problem, self._name)
                if unreachable or state.startswith(_FOR_EVERYONE):
                    self._health.beat(self._name)
                else:
                    self._health.failed(self._name, problem)
            failures += 1

        result = OUTAGE.call(attempt, on=_AWAY, failed=failed)
        self._health.found(POSTGRESQL, self._name)
        return result

    async def run_async(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        """The same for work that waits on others between its queries."""
        while True:
            connection = self.run(_checked)
            with suppress(*_AWAY):  # the next check tells of it, and waits
                return await work(connection)
            self.close()
            await asyncio.sleep(OUTAGE.delay(0))

    def rest(self, channels: Collection[str], seconds: float, stopping: Stop) -> set[str]:
        """Waits for a NOTIFY, and returns the channels that may have had one since the last."""
        with suppress(*_AWAY):  # the next work tells of it
            if connection := self._connection:
                if connection is self._listening:
                    return _notified(connection, seconds, stopping)
                connection.execute(joined((sql("LISTEN {c}", c=c) for c in channels), "; "))
                self._listening = connection
                return set(channels)
        stopping.wait(min(seconds, OUTAGE.longest))
        return set()

    def _connect(self) -> Connection:
        with ExitStack() as on_failure:
            opened = connect_to(self._settings.database, True, f"{SERVICE} {self._name}")
            connection = on_failure.enter_context(opened)
            connection.prepare_threshold = sys.maxsize  # plans are kept, but only on request
            require_schema(connection)
            require_same_database(connection, self._health)
            if self._idle_seconds:
                limit = "SELECT set_config('idle_session_timeout', %s, false)"
                connection.execute(limit, [f"{self._idle_seconds}s"])
            on_failure.pop_all()
        return connection

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


def _notified(connection: Connection, seconds: float, stopping: Stop) -> set[str]:
    """The library's own wait wakes ten times a second."""
    heard = list(connection.notifies(timeout=0))
    with selectors.PollSelector() as waiting:
        for each in (connection, stopping):
            waiting.register(each, selectors.EVENT_READ)
        if not heard and waiting.select(seconds):
            heard = list(connection.notifies(timeout=0))
    return {notice.channel for notice in heard}


def _checked(connection: Connection) -> Connection:
    connection.execute("")
    return connection


def database_identity(connection: Connection) -> tuple[object, ...] | None:
    return connection.execute(_IDENTITY, prepare=True).fetchone()


def require_same_database(connection: Connection, health: Health) -> None:
    identity = database_identity(connection)
    health.database = health.database or identity
    health.database_replaced |= identity != health.database
    if health.database_replaced:
        raise Replaced
