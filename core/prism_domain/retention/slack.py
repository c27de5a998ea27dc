"""Deletes a range from a merged partition, and remembers the room that this leaves in its files.

The files shrink only when they are dropped or merged again. If that room counted towards
RETENTION_GB, one range too many would cost all the others in the partition.
"""

from psycopg.sql import SQL, Composable, Identifier

from prism_domain.store.partitions import Range
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, scalar

USED_BYTES = sql("""greatest(pg_total_relation_size(part) - coalesce(
    (SELECT bytes FROM partition_slack WHERE file = pg_relation_filenode(part)), 0), 0)""")
"""Of the relation `part`."""

FORGET_SLACK = "DELETE FROM partition_slack WHERE file NOT IN (SELECT relfilenode FROM pg_class)"

_NONE = SQL("false")
_BYTES = """
SELECT (SELECT {used} FROM (SELECT %s::regclass) own (part))
    * (SELECT count(*) FROM {going}) / greatest(count(*), 1) FROM {partition}
"""
_GOING = "{partition} t WHERE {within} AND NOT {kept}"
_NOTE = """
INSERT INTO partition_slack AS old VALUES (pg_relation_filenode(%s), %s)
ON CONFLICT (file) DO UPDATE SET bytes = old.bytes + excluded.bytes
"""


def bytes_in(
    connection: Connection, partition: Identifier, heights: Range, kept: Composable = _NONE
) -> int:
    """By its share of the partition's rows. `kept` is a condition on the row `t`."""
    going = sql(_GOING, partition=partition, within=heights.condition, kept=kept)
    query = sql(_BYTES, used=USED_BYTES, going=going, partition=partition)
    return int(scalar(connection, query, [partition.as_string()]))


def delete_range(
    connection: Connection, partition: Identifier, heights: Range, kept: Composable = _NONE
) -> int:
    """Returns how many rows went. The parent's triggers do not fire."""
    freed = bytes_in(connection, partition, heights, kept)
    connection.execute(_NOTE, [partition.as_string(), freed])
    going = sql(_GOING, partition=partition, within=heights.condition, kept=kept)
    return connection.execute(sql("DELETE FROM {going}", going=going)).rowcount
