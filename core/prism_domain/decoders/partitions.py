"""A user's table has the chain's own ranges, but gets a partition only where it has rows."""

from collections.abc import Collection, Mapping

from prism_domain.coverage.spans import Span
from prism_domain.decoders.catalogue import Decoder
from prism_domain.decoders.coverage import uncover
from prism_domain.decoders.schema import note_losses, table_of
from prism_domain.retention.slack import delete_range
from prism_domain.store.partitions import RANGE_OF, Range, add_partitions, create_partition
from prism_domain.store.store import Store
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column

_RANGE = sql(RANGE_OF, chain=sql("%(chain)s"), h="h")
_HOMELESS = sql(
    """SELECT h FROM unnest(%(heights)s::int8[]) h
    WHERE NOT EXISTS (SELECT FROM {range} r WHERE h < high)""",
    range=_RANGE,
)
_ADD = sql(
    """
INSERT INTO decoded_partitions (decoder, chain_id, low, high, table_name)
SELECT DISTINCT %(id)s, chain_id, low, high, name
FROM unnest(%(tables)s::text[], %(heights)s::int8[]) wanted (name, h), LATERAL {range} r
WHERE h < high AND NOT EXISTS (
    SELECT FROM decoded_partitions
    WHERE (decoder, chain_id, table_name) = (%(id)s, r.chain_id, wanted.name)
        AND low <= h AND high > h)
RETURNING table_name, name, low, high
""",
    range=_RANGE,
)
_EMPTIED = sql("""(expired OR NOT EXISTS (
    SELECT FROM partitions WHERE chain_id = d.chain_id AND low >= d.low AND low < d.high))""")
EXPIRED = sql("decoded_partitions d WHERE expired_heights <> '{{}}' OR {gone}", gone=_EMPTIED)
_MARK = sql(
    """
UPDATE decoded_partitions d SET expired = {emptied},
    expired_heights = expired_heights + int8multirange(int8range(%(low)s, %(high)s))
WHERE chain_id = %(chain_id)s AND low <= %(low)s AND high > %(low)s
""",
    emptied=_EMPTIED,
)
_ASK_NO_LOWER = """
UPDATE decoder_starts SET asked_from = %(high)s
WHERE chain_id = %(chain_id)s AND asked_from < %(high)s
"""
_DUE = sql(
    """
SELECT name, emptied, chain_id, lower(heights), upper(heights)
FROM (SELECT *, {emptied} AS emptied FROM decoded_partitions d WHERE decoder = %s) own, unnest(
    CASE WHEN emptied THEN int8multirange(int8range(low, high)) ELSE expired_heights END) heights
""",
    emptied=_EMPTIED,
)
_DONE = """
UPDATE decoded_partitions SET expired_heights = expired_heights - int8multirange(int8range(%s, %s))
WHERE name = %s
"""
_FORGET = """
DELETE FROM decoded_blocks WHERE (decoder, chain_id) = (%s, %s) AND height >= %s AND height < %s
"""


def open_ranges(store: Store, chain_id: int, heights: Collection[int]) -> None:
    """History may lie where the chain's tables have nothing. Retention goes by their ranges."""
    asked = {"heights": list(heights), "chain": chain_id}
    homeless = column(store.connection, _HOMELESS, asked) if heights else []
    if homeless and store.span:
        add_partitions(store.connection, chain_id, homeless, store.span)


def add_own_partitions(
    connection: Connection, decoder: Decoder, chain_id: int, heights: Mapping[str, set[int]]
) -> None:
    """`heights` is by table."""
    pairs = [(table, height) for table in heights for height in heights[table]]
    asked = {"tables": [table for table, _ in pairs], "heights": [height for _, height in pairs]}
    added = connection.execute(_ADD, asked | {"id": decoder.id, "chain": chain_id})
    for table, name, low, high in added.fetchall():
        parent, own = table_of(decoder, table), table_of(decoder, name)
        create_partition(connection, parent, own, Range(chain_id, low, high))
        note_losses(connection, decoder, name)


def mark_expired(connection: Connection, gone: Range) -> None:
    """Retention does no more, so that a query on a user's table never holds it up."""
    for statement in (_MARK, _ASK_NO_LOWER):
        connection.execute(statement, gone._asdict())


def drop_expired(connection: Connection, decoder: Decoder) -> None:
    """The bookkeeping comes last: retention needs it, and must not wait while a table is locked."""
    found = connection.execute(_DUE, [decoder.id])
    due = [(name, whole, Range(*ends)) for name, whole, *ends in found]
    for name, whole, heights in due:
        if whole:
            connection.execute(sql("DROP TABLE IF EXISTS {name}", name=table_of(decoder, name)))
        else:
            delete_range(connection, table_of(decoder, name), heights)
    for name, whole, heights in due:
        if whole:
            connection.execute("DELETE FROM decoded_partitions WHERE name = %s", [name])
        else:
            connection.execute(_DONE, [heights.low, heights.high, name])
    for heights in {heights for *_, heights in due}:
        connection.execute(_FORGET, [decoder.id, *heights])
        uncover(connection, decoder.id, heights.chain_id, Span(heights.low, heights.high - 1))
