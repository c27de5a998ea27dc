"""Thins one range down to its kept rows. The totals and the claims change in that transaction."""

from collections.abc import Callable
from typing import Any, NamedTuple

from psycopg.errors import LockNotAvailable
from psycopg.sql import Composable, Identifier

from prism_core.topic import Topic
from prism_domain.coverage.expiry import expire_heights
from prism_domain.decoders.partitions import mark_expired
from prism_domain.retention.kept import is_kept, keep_blocks, list_kept
from prism_domain.retention.merging import copy_aside, swap_in
from prism_domain.retention.slack import delete_range
from prism_domain.retention.small import Merge, sources_of
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.locks import BRIEFLY, own_rows, partition_key, shut_out
from prism_domain.store.partitions import (
    OWN_PARTITIONS,
    Partition,
    Range,
    chain_partitions,
    holding,
)
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import Connection, scalar

_RANGES = "SELECT count(*) FROM partitions WHERE chain_id = %s AND low >= %s AND low < %s"
_STAYING = """
SELECT count(*), (SELECT count(*) FROM {home} t WHERE {within} AND {kept})
    + count(*) FILTER (WHERE NOT ({within})) FROM {home}
"""


class _Thinned(NamedTuple):
    table: str
    home: Partition
    removed: int
    goes: bool = False
    copy: Merge | None = None
    """Holds the rows that stay, and takes the partition's place."""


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
        list_kept(connection, heights)
        rows = _remove_rows(connection, heights)
        last_look()
        keep_blocks(connection, chain_id)
        delete = "DELETE FROM partitions WHERE chain_id = %s AND low = %s"
        connection.execute(delete, [chain_id, low])
        mark_expired(connection, heights)
        expire_heights(connection, *heights)
    return rows


def _remove_rows(connection: Connection, heights: Range) -> int:
    chain_id = heights.chain_id
    thinned = [
        _thin(connection, heights, topic, home)
        for topic, own in chain_partitions(connection, chain_id).items()
        if (home := holding(own, heights.low))
    ]
    going = [each for each in thinned if each.goes]
    # `notifier` comes before the tables, as it does in the notifier's turns.
    locks = [own_rows(chain_id), BRIEFLY, sql("LOCK notifier IN ROW EXCLUSIVE MODE")]
    if going:
        both = (sql("ONLY {t}, {home}", t=each.table, home=each.home.sql) for each in going)
        locks += [sql(OWN_PARTITIONS), sql("LOCK {tables}", tables=joined(both))]
    shut_out(connection, joined(locks, "; "))
    for each in going:
        if _holds_another(connection, chain_id, each.home):
            raise LockNotAvailable(f"a range was opened in {each.home.name} meanwhile")
        if each.copy:
            swap_in(connection, each.copy)
        else:
            connection.execute(sql("DROP TABLE {home}", home=each.home.sql))
    connection.cursor().executemany(
        "INSERT INTO changes VALUES (%s, %s, %s, %s)",
        [(chain_id, heights.high - 1, each.table, -each.removed) for each in thinned],
    )
    return sum(each.removed for each in thinned)


def _thin(connection: Connection, heights: Range, topic: Topic[Any], home: Partition) -> _Thinned:
    """A partition goes with its last range, and a copy of the few rows that stay takes its place.

    Rows are deleted from one that holds other ranges, keeps most, or has something of a user's.
    """
    tables, table = tables_of(heights.chain_id), str(topic.table)
    kept: Composable = sql("false") if topic is tables.manifest else is_kept(tables, topic)
    if not _holds_another(connection, heights.chain_id, home):
        # Counting a day's rows takes long, so it holds up only those who write to this range.
        connection.execute(sql("LOCK {home} IN SHARE MODE", home=home.sql))
        count = sql(_STAYING, home=home.sql, within=heights.condition, kept=kept)
        ((total, staying),) = connection.execute(count).fetchall()
        if not staying:
            return _Thinned(table, home, total, goes=True)
        bounds = Range(heights.chain_id, *home.bounds)
        (source,) = sources_of(connection, Identifier(table), heights.chain_id, bounds)
        if staying < total / 2 and not source.customized:
            copy = Merge(Identifier(table), None, heights.chain_id, [source])
            only = sql("(NOT ({within}) OR {kept})", within=heights.condition, kept=kept)
            copy_aside(connection, copy, only)
            return _Thinned(table, home, total - staying, goes=True, copy=copy)
    return _Thinned(table, home, delete_range(connection, home.sql, heights, kept))


def _holds_another(connection: Connection, chain_id: int, partition: Partition) -> bool:
    return bool(scalar(connection, _RANGES, [chain_id, *partition.bounds]) > 1)
