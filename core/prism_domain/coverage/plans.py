"""Keeps the plans of each round's queries, which take longer to plan than to run."""

import sys
from typing import Any, TypeVar

from psycopg.rows import class_row
from psycopg.sql import Composed

from prism_runtime.postgres.connection import Connection

T = TypeVar("T")

RENEWAL_SECONDS = 10


def renew_plans(connection: Connection) -> None:
    """Plans are kept from now on. One made for a small table must not last while that grows."""
    connection.prepare_threshold = sys.maxsize  # so only on request
    connection.execute("DISCARD PLANS")


def planned(connection: Connection, query: str | Composed, params: Any) -> list[tuple[Any, ...]]:
    """Not for a partitioned table: a kept plan would visit every partition."""
    cursor = connection.execute(query, params, prepare=True)
    return cursor.fetchall() if cursor.description else []


def planned_as(kind: type[T], connection: Connection, query: str, params: Any) -> list[T]:
    cursor = connection.cursor(row_factory=class_row(kind))
    return cursor.execute(query, params, prepare=True).fetchall()
