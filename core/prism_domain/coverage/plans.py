"""Keeps the plans of each round's queries, which take longer to plan than to run.

Only a service's session keeps them. On any other connection these are plain queries.
"""

import time
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from psycopg import Cursor
from psycopg.rows import class_row
from psycopg.sql import Composed

from prism_runtime.postgres.connection import Connection

T = TypeVar("T")

# A plan that was made for a small table must not last while that grows. A bad one is slow, and so
# is replaced all the sooner.
_SECONDS_OF_USE = 1
_used = WeakKeyDictionary[Connection, float]()


def planned(connection: Connection, query: str | Composed, params: Any) -> list[tuple[Any, ...]]:
    """Not where a constant would rule partitions out: a kept plan would visit every one."""
    return planned_on(connection.cursor(), query, params)


def planned_as(kind: type[T], connection: Connection, query: str, params: Any) -> list[T]:
    return planned_on(connection.cursor(row_factory=class_row(kind)), query, params)


def planned_on(cursor: Cursor[T], query: str | Composed, params: Any) -> list[T]:
    connection, began = cursor.connection, time.monotonic()
    cursor.execute(query, params, prepare=True)
    _used[connection] = _used.get(connection, 0) + time.monotonic() - began
    if _used[connection] > _SECONDS_OF_USE:
        del _used[connection]
        connection.execute("DISCARD PLANS")
    return [] if cursor.rownumber is None else cursor.fetchall()
