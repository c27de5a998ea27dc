"""Removes one range's rows. The totals and the watermark change in the same transaction."""

from collections.abc import Callable
from contextlib import suppress

from psycopg.errors import LockNotAvailable, QueryCanceled
from psycopg.sql import Composable

from prism_domain.coverage.expiry import expire_heights
from prism_domain.decoders.partitions import mark_expired
from prism_domain.retention.slack import delete_range
from prism_domain.store.locks import own_rows, partition_key
from prism_domain.store.partitions import (
    OWN_PARTITIONS,
    Partition,
    Range,
    chain_partitions,
    holding,
)
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import Connection, scalar

BRIEFLY = sql("SET LOCAL statement_timeout = '500ms'")
"""Everyone queues behind a waiting lock, so it waits for less than a deadlock check."""

_ATTEMPTS = 3
_RANGES = "SELECT count(*) FROM partitions WHERE chain_id = %s AND low >= %s AND low < %s"


def drop_range(
    connection: Connection, heights: Range, last_look: Callable[[], object] = lambda: None
) -> int:
    """Returns how many rows went. Raises, with nothing changed, if others keep the tables busy.

    `last_look` is called once no block can come any more, and may raise too. It is part of the
    transaction, and may write to `notifier`.
    """
    chain_id, low, _ = heights
    with connection.transaction():
        connection.execute("SET LOCAL lock_timeout = '5s'")
        key = partition_key(chain_id, low)
        connection.execute(sql("SELECT pg_advisory_xact_lock({key})", key=key))
        rows = _remove_rows(connection, heights)
        last_look()
        delete = "DELETE FROM partitions WHERE chain_id = %s AND low = %s"
        connection.execute(delete, [chain_id, low])
        mark_expired(connection, heights)
        expire_heights(connection, *heights)
    return rows


def _remove_rows(connection: Connection, heights: Range) -> int:
    """A partition goes with its last range. From one that holds others too, rows are deleted."""
    chain_id = heights.chain_id

    def holds_no_other(partition: Partition) -> bool:
        return bool(scalar(connection, _RANGES, [chain_id, partition.low, partition.high]) <= 1)

    homes = {
        str(topic.table): home
        for topic, own in chain_partitions(connection, chain_id).items()
        if (home := holding(own, heights.low))
    }
    emptied = {table: home for table, home in homes.items() if holds_no_other(home)}
    # Counting a day's rows takes long, so it holds up only those who write to this range.
    for home in emptied.values():
        connection.execute(sql("LOCK {home} IN SHARE MODE", home=home.sql))
    counts = {
        table: scalar(connection, sql("SELECT count(*) FROM {home}", home=home.sql))
        if table in emptied
        else delete_range(connection, home.sql, heights)
        for table, home in homes.items()
    }
    # `notifier` comes before the tables, as it does in the notifier's turns.
    locks = [own_rows(chain_id), BRIEFLY, sql("LOCK notifier IN ROW EXCLUSIVE MODE")]
    if emptied:
        both = (sql("ONLY {t}, {home}", t=table, home=home.sql) for table, home in emptied.items())
        locks += [sql(OWN_PARTITIONS), sql("LOCK {tables}", tables=joined(both))]
    shut_out(connection, joined(locks, "; "))
    for home in emptied.values():
        if not holds_no_other(home):
            raise LockNotAvailable(f"a range was opened in {home.name} meanwhile")
        connection.execute(sql("DROP TABLE {home}", home=home.sql))
    connection.cursor().executemany(
        "INSERT INTO changes VALUES (%s, %s, %s, %s)",
        [(chain_id, heights.high - 1, table, -n) for table, n in counts.items()],
    )
    return sum(counts.values())


def shut_out(connection: Connection, locks: Composable) -> None:
    """Takes locks that are asked for BRIEFLY, in a few turns."""

    def attempt() -> None:
        with connection.transaction():
            connection.execute(sql("{locks}; SET LOCAL statement_timeout = 0", locks=locks))

    for _ in range(_ATTEMPTS - 1):
        with suppress(QueryCanceled):
            return attempt()
    attempt()
