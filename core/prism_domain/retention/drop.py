"""Drops one range's partitions. The totals and the watermark change in the same transaction."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from psycopg.errors import QueryCanceled
from psycopg.sql import Composed

from prism_core.chain import chain_name
from prism_core.topics import BALANCE_CHANGE, Topic
from prism_domain.coverage.expiry import expire_heights
from prism_domain.retention.carry import carry_balances
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.locks import own_rows, partition_key
from prism_domain.store.partitions import lacking, partition_name
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import Connection, scalar

_ATTEMPTS = 3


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
    chain_id = partition.chain_id
    tables = tables_of(chain_id)
    with connection.transaction():
        connection.execute("SET LOCAL lock_timeout = '5s'")
        key = partition_key(chain_id, partition.low)
        connection.execute(sql("SELECT pg_advisory_xact_lock({key})", key=key))
        absent = lacking(connection, chain_id, partition.low)
        rows = _drop(connection, partition, [t for t in tables.partitioned if t not in absent])
        last_look()
        connection.execute(
            "DELETE FROM partitions WHERE chain_id = %s AND low = %s", [chain_id, partition.low]
        )
        expire_heights(connection, chain_id, partition.low, partition.high)
    return rows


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
