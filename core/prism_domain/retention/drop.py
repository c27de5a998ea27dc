"""Drops one range's partitions. The totals and the watermark change in the same transaction."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from psycopg.errors import QueryCanceled
from psycopg.sql import Composed

from prism_core.chain import chain_name
from prism_core.topics import BALANCE_CHANGE, Topic
from prism_domain.coverage.checks import check_blocks
from prism_domain.coverage.complete_range import update_range
from prism_domain.retention.carry import carry_balances
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.locks import own_rows, partition_key
from prism_domain.store.partitions import OWN_PARTITIONS, lacking, partition_name
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import Connection, column, scalar

_ATTEMPTS = 3
_BY_HEIGHT = ("dead_letters", "final_blocks", "block_events", "short_blocks", "history_blocks")
_WITHIN = "chain_id = %(chain_id)s AND height >= %(low)s AND height < %(high)s"
_FORGET = """
WITH checks AS (DELETE FROM block_checks WHERE {within} RETURNING sequence),
    span AS (DELETE FROM partitions WHERE chain_id = %(chain_id)s AND low = %(low)s),
    history AS (
        UPDATE history_segments SET kept_from = %(high)s
        WHERE chain_id = %(chain_id)s AND greatest(first, kept_from) < %(high)s AND last >= %(low)s)
UPDATE chains SET retained_from = greatest(retained_from, %(high)s),
    retained_sequence = greatest(retained_sequence, (SELECT max(sequence) FROM checks))
WHERE chain_id = %(chain_id)s
"""
# The walk of finality goes on from this claim, if the range is ever stored again.
_MOVE_CLAIM = """
WITH spent AS (
    DELETE FROM final_blocks WHERE chain_id = %(chain_id)s AND NOT stored AND height < %(low)s
        AND height = (SELECT parent FROM block_checks WHERE {within} ORDER BY height LIMIT 1))
INSERT INTO final_blocks (chain_id, height, hash)
SELECT chain_id, parent, parent_hash FROM final_blocks JOIN (
    SELECT * FROM block_checks WHERE chain_id = %(chain_id)s AND height >= %(high)s
    ORDER BY height LIMIT 1) lowest USING (chain_id, height, hash)
WHERE stored ON CONFLICT DO NOTHING
"""
_LEFTOVERS = """
SELECT low FROM pg_inherits JOIN pg_class ON oid = inhrelid,
    LATERAL (SELECT substring(relname FROM '^' || %(prefix)s || '([0-9]+)$')::int8) l (low)
WHERE inhparent = %(table)s::regclass
    AND low < (SELECT retained_from FROM chains WHERE chain_id = %(chain)s)
    AND low NOT IN (SELECT low FROM partitions WHERE chain_id = %(chain)s)
"""


class Partition(NamedTuple):
    chain_id: int
    low: int
    high: int
    """The first height past it."""

    def of(self, topic: Topic[Any]) -> str:
        return partition_name(topic, self.chain_id, self.low)

    def __str__(self) -> str:
        return f"{chain_name(self.chain_id)} {self.low} to {self.high - 1}"


def drop_partition(
    connection: Connection, partition: Partition, last_look: Callable[[], object] = lambda: None
) -> int:
    """Returns how many rows went. Raises, with nothing changed, if others keep the tables busy.

    `last_look` is called once no block can come any more, and may raise too. It is part of the
    transaction, and may write to `notifier`.
    """
    chain_id, params = partition.chain_id, partition._asdict()
    tables = tables_of(chain_id)
    with connection.transaction():
        connection.execute("SET LOCAL lock_timeout = '5s'")
        key = partition_key(chain_id, partition.low)
        connection.execute(sql("SELECT pg_advisory_xact_lock({key})", key=key))
        absent = lacking(connection, chain_id, partition.low)
        rows = _drop(connection, partition, [t for t in tables.partitioned if t not in absent])
        last_look()
        for table in _BY_HEIGHT:
            delete = sql("DELETE FROM {table} WHERE {within}", table=table, within=sql(_WITHIN))
            connection.execute(delete, params)
        for statement in (_MOVE_CLAIM, _FORGET):
            connection.execute(sql(statement, within=sql(_WITHIN)), params)
        check_blocks(connection, tables, {partition.high - 1})  # the next has lost its parent
        update_range(connection, chain_id)
    return rows


def drop_leftovers(connection: Connection) -> None:
    """A writer of a release that had fewer tables drops a range from those alone."""
    for chain_id in column(connection, "SELECT chain_id FROM chains WHERE retained_from > 0"):
        for topic in tables_of(chain_id).partitioned:
            prefix = partition_name(topic, chain_id, "")
            params = {"chain": chain_id, "table": topic.table, "prefix": prefix}
            if column(connection, _LEFTOVERS, params):
                with connection.transaction():
                    connection.execute("SET LOCAL lock_timeout = '5s'")
                    connection.execute(OWN_PARTITIONS)
                    for low in column(connection, _LEFTOVERS, params):
                        _drop(connection, Partition(chain_id, low, low + 1), [topic])


def _drop(connection: Connection, partition: Partition, topics: Sequence[Topic[Any]]) -> int:
    partitions = joined(map(partition.of, topics))
    # Counting a day's rows takes long, so it holds up only those who write to this range.
    connection.execute(sql("LOCK {partitions} IN SHARE MODE", partitions=partitions))
    counts = {
        topic.table: scalar(connection, sql("SELECT count(*) FROM {p}", p=partition.of(topic)))
        for topic in topics
    }
    if BALANCE_CHANGE in topics:
        carry_balances(connection, partition.of(BALANCE_CHANGE), partition.low, partition.high)
    parents = joined(sql("ONLY {table}", table=str(topic.table)) for topic in topics)
    _shut_out(connection, partition.chain_id, joined([parents, partitions]))
    connection.execute(sql("DROP TABLE {partitions}", partitions=partitions))
    connection.cursor().executemany(
        "INSERT INTO changes VALUES (%s, %s, %s, %s)",
        [(partition.chain_id, partition.high - 1, table, -n) for table, n in counts.items()],
    )
    return sum(counts.values())


def _shut_out(connection: Connection, chain_id: int, tables: Composed) -> None:
    """Everyone queues behind a waiting lock, so it waits briefly: less than a deadlock check.

    `notifier` comes before the tables, as it does in the notifier's turns.
    """
    lock = sql(
        """{own_rows}; SET LOCAL statement_timeout = '500ms';
        LOCK notifier IN ROW EXCLUSIVE MODE; LOCK {tables};
        SET LOCAL statement_timeout TO DEFAULT""",
        own_rows=own_rows(chain_id),
        tables=tables,
    )

    def attempt() -> None:
        with connection.transaction():
            connection.execute(lock)

    for _ in range(_ATTEMPTS - 1):
        with suppress(QueryCanceled):
            return attempt()
    attempt()
