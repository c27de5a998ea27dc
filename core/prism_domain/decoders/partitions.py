"""A user's table has the chain's own ranges, but gets a partition only where it has rows."""

from collections.abc import Collection, Mapping

from prism_domain.decoders.catalogue import Decoder
from prism_domain.decoders.schema import note_losses, table_of, uncover
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.partitions import add_partitions
from prism_domain.store.store import Store
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column

_HOMELESS = """
SELECT h FROM unnest(%s::int8[]) h
WHERE NOT EXISTS (SELECT FROM partitions WHERE chain_id = %s AND h >= low AND h < high)
"""
_ADD = """
INSERT INTO decoded_partitions (decoder, chain_id, low, high, table_name)
SELECT DISTINCT %(id)s, chain_id, low, high, name
FROM unnest(%(tables)s::text[], %(heights)s::int8[]) wanted (name, h)
JOIN partitions p ON chain_id = %(chain)s AND h >= low AND h < high
WHERE NOT EXISTS (
    SELECT FROM decoded_partitions
    WHERE (decoder, chain_id, low, table_name) = (%(id)s, p.chain_id, p.low, wanted.name))
RETURNING table_name, name, low, high
"""
# Unlike CREATE TABLE ... PARTITION OF, attaching blocks no reader.
_CREATE = """
CREATE TABLE {name} (LIKE {table} INCLUDING DEFAULTS INCLUDING GENERATED INCLUDING CONSTRAINTS);
ALTER TABLE {table} ATTACH PARTITION {name} FOR VALUES FROM {low} TO {high}
"""
EXPIRED = sql("""decoded_partitions d WHERE (expired OR NOT EXISTS (
    SELECT FROM partitions WHERE (chain_id, low, high) = (d.chain_id, d.low, d.high)))""")
_EXPIRE = sql(
    "DELETE FROM {expired} AND decoder = %s RETURNING name, chain_id, low, high", expired=EXPIRED
)
_FORGET = """
DELETE FROM decoded_blocks WHERE (decoder, chain_id) = (%s, %s) AND height >= %s AND height < %s
"""


def open_ranges(store: Store, chain_id: int, heights: Collection[int]) -> None:
    """History may lie where the chain's tables have nothing. Retention goes by their ranges."""
    homeless = column(store.connection, _HOMELESS, [list(heights), chain_id]) if heights else []
    if homeless and store.span:
        add_partitions(store.connection, chain_id, homeless, store.span)


def add_own_partitions(
    connection: Connection, decoder: Decoder, chain_id: int, heights: Mapping[str, set[int]]
) -> None:
    """`heights` is by table."""
    pairs = [(table, height) for table in heights for height in heights[table]]
    asked = {"tables": [table for table, _ in pairs], "heights": [height for _, height in pairs]}
    added = connection.execute(_ADD, asked | {"id": decoder.id, "chain": chain_id})
    for table, name, *ends in added.fetchall():
        low, high = map(tables_of(chain_id).bound, ends)
        own, parent = table_of(decoder, name), table_of(decoder, table)
        connection.execute(sql(_CREATE, name=own, table=parent, low=low, high=high))
        note_losses(connection, decoder, name)


def drop_expired(connection: Connection, decoder: Decoder) -> None:
    """Retention only marks them, so that a query on a user's table never holds it up."""
    expired = connection.execute(_EXPIRE, [decoder.id]).fetchall()
    for name, *_ in expired:
        connection.execute(sql("DROP TABLE IF EXISTS {name}", name=table_of(decoder, name)))
    for chain_id, low, high in {tuple(row[1:]) for row in expired}:
        connection.execute(_FORGET, [decoder.id, chain_id, low, high])
        uncover(connection, decoder.id, chain_id, low, high - 1)
