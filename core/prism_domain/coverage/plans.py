"""Keeps the plans of each round's queries, which take longer to plan than to run.

Only a service's session keeps them. On any other connection these are plain queries.
"""

import time
from collections.abc import Collection
from typing import Any, LiteralString, TypeVar
from weakref import WeakKeyDictionary

from psycopg import Cursor
from psycopg.rows import class_row
from psycopg.sql import SQL, Composed

from prism_runtime.postgres.connection import Connection

T = TypeVar("T")

# A plan that was made for a small table must not last while that grows. They last for so many
# seconds of use, so a bad one is replaced all the sooner.
_FIRST_USE, _LONGEST_USE = 0.1, 2
_used = WeakKeyDictionary[Connection, tuple[float, float]]()
"""For how long in all, and when they are next made anew."""


HEIGHTS = SQL("(SELECT %(heights)s::int8[])::int8[]")
"""The planner cannot count these, and so has no reason to plan again for a few."""

WITHIN: LiteralString = "t.{height} BETWEEN %(lowest)s::int8 AND %(highest)s::int8"
"""Rules out the other partitions of `t`, in a kept plan too."""


def of_heights(heights: Collection[int]) -> dict[str, Any]:
    """The parameters of those two."""
    ends = {"lowest": min(heights, default=0), "highest": max(heights, default=0)}
    return {"heights": list(heights), **ends}


def planned(connection: Connection, query: str | Composed, params: Any) -> list[tuple[Any, ...]]:
    """On a partitioned table it needs `WITHIN`, or a kept plan would visit every partition."""
    return planned_on(connection.cursor(), query, params)


def planned_as(kind: type[T], connection: Connection, query: str, params: Any) -> list[T]:
    return planned_on(connection.cursor(row_factory=class_row(kind)), query, params)


def planned_on(cursor: Cursor[T], query: str | Composed, params: Any) -> list[T]:
    connection, began = cursor.connection, time.monotonic()
    cursor.execute(query, params, prepare=True)
    used, due = _used.get(connection, (0, _FIRST_USE))
    if (used := used + time.monotonic() - began) > due:
        connection.execute("DISCARD PLANS")
        due = used + min(used, _LONGEST_USE)
    _used[connection] = used, due
    return [] if cursor.rownumber is None else cursor.fetchall()
