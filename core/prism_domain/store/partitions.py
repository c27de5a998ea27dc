"""Adds partitions as heights arrive. One range covers all of a chain's event tables."""

from collections.abc import Collection
from typing import Any

from psycopg.sql import Composed

from prism_core.topic import Topic
from prism_domain.store.chain_tables import tables_of
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column, scalar

OWN_PARTITIONS = "SELECT pg_advisory_xact_lock(hashtext('prism.partitions'))"

# Unlike CREATE TABLE ... PARTITION OF, attaching blocks no reader or writer.
_CREATE = """
CREATE TABLE {name} ({columns});
ALTER TABLE {table} ATTACH PARTITION {name} FOR VALUES FROM {low} TO {high}
"""


def columns_of(table: str) -> Composed:
    return sql("LIKE {table} INCLUDING DEFAULTS INCLUDING GENERATED", table=table)


def partition_name(topic: Topic[Any], chain_id: int, low: int | str) -> str:
    return f"{topic.table}_{chain_id}_{low}" if chain_id else f"{topic.table}_{low}"


def lacking(connection: Connection, chain_id: int, low: int) -> list[Topic[Any]]:
    """The tables with no partition for a range, which a release that had fewer may have opened."""
    names = {partition_name(t, chain_id, low): t for t in tables_of(chain_id).partitioned}
    query = "SELECT n FROM unnest(%s::text[]) n WHERE to_regclass(quote_ident(n)) IS NULL"
    return [names[name] for name in column(connection, query, [list(names)])]


def add_partitions(
    connection: Connection, chain_id: int, heights: Collection[int], span: int
) -> None:
    """Afterwards each of the chain's tables has a partition for each height."""
    tables, high = tables_of(chain_id), 0
    for height in sorted(heights):
        if height < high:
            continue
        with connection.transaction():
            connection.execute(OWN_PARTITIONS)
            low, high = _range_of(connection, chain_id, height, span)
            for topic in lacking(connection, chain_id, low):
                statement = sql(
                    _CREATE,
                    name=partition_name(topic, chain_id, low),
                    table=str(topic.table),
                    columns=columns_of(str(topic.table)),
                    low=tables.bound(low),
                    high=tables.bound(high),
                )
                connection.execute(statement)
            connection.execute(
                "INSERT INTO partitions VALUES (%s, %s, %s) ON CONFLICT DO NOTHING",
                [chain_id, low, high],
            )


def _range_of(connection: Connection, chain_id: int, height: int, span: int) -> tuple[int, int]:
    """A new one is aligned to the span, and cut short by neighbours made with another."""
    query = "SELECT low, high FROM partitions WHERE chain_id = %s AND low <= %s AND high > %s"
    if known := connection.execute(query, [chain_id, height, height]).fetchone():
        return known
    low = height - height % span
    below = "SELECT greatest(max(high), %s) FROM partitions WHERE chain_id = %s AND high <= %s"
    above = "SELECT least(min(low), %s) FROM partitions WHERE chain_id = %s AND low > %s"
    return (
        scalar(connection, below, [low, chain_id, height]),
        scalar(connection, above, [low + span, chain_id, height]),
    )
