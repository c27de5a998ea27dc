"""Reads one chain's tables in one snapshot, in the form in which the truth is kept."""

from collections import Counter, defaultdict
from contextlib import contextmanager
from typing import NamedTuple

import psycopg


class Difference(NamedTuple):
    table: str
    height: int
    missing: int
    surplus: int
    """Doubled or wrong."""


@contextmanager
def snapshot(url):
    """Every statement sees the same moment, and nothing is kept."""
    with psycopg.connect(url, connect_timeout=10) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        with connection.transaction(force_rollback=True):
            yield connection


def claimed(connection, chain_id):
    """The heights that the watermark calls complete."""
    sql = "SELECT complete_from, complete_through FROM watermarks WHERE chain_id = %s"
    first, last = connection.execute(sql, [chain_id]).fetchone() or (None, None)
    return range(0) if last is None else range(first, last + 1)


class Stored:
    def __init__(self, connection, truth, versions):
        self._connection, self._truth, self._versions = connection, truth, versions
        self._layout = truth.layout
        self.claimed = claimed(connection, truth.layout.chain_id)

    def _counts(self, table):
        """By height, then by the version of the rules."""
        sql = f"SELECT {self._layout.height}, rules_version, count(*) FROM {table} GROUP BY 1, 2"
        counts = defaultdict(dict)
        for height, version, count in self._connection.execute(sql):
            counts[height][version] = count
        return counts

    def _rows(self, table, heights):
        layout = self._layout
        columns = ", ".join(f"{column}::text" for column in layout.columns[table])
        sql = f"SELECT {layout.height}, {columns} FROM {table} WHERE {layout.height} = ANY(%s)"
        stored = defaultdict(Counter)
        for row in self._connection.execute(sql, [list(heights)]):
            stored[row[0]][hash(row[1:])] += 1
        return stored

    def _states(self):
        layout = self._layout
        sql = f"SELECT {layout.height}, {layout.account} FROM {layout.accounts}"
        return {name: (height, int(state)) for height, name, state in self._connection.execute(sql)}
