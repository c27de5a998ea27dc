"""Keeps the plans of each round's queries, which take longer to plan than to run."""

import sys
from typing import Any

from psycopg.sql import Composed

from prism_runtime.postgres.connection import Connection

RENEWAL_SECONDS = 10


def renew_plans(connection: Connection) -> None:
    """Plans are kept from now on. One made for a small table must not last while that grows."""
    connection.prepare_threshold = sys.maxsize  # so only on request
    connection.execute("DISCARD PLANS")


def planned(connection: Connection, query: str | Composed, params: Any) -> list[tuple[Any, ...]]:
    """Not for a partitioned table: a kept plan would visit every partition."""
    cursor = connection.execute(query, params, prepare=True)
    return cursor.fetchall() if cursor.description else []
