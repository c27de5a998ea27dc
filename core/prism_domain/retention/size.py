"""Measures what counts towards RETENTION_GB, for one round."""

from functools import cached_property

from prism_decode.projections import PROJECTIONS
from prism_domain.retention.drop import Partition
from prism_domain.store.chain_tables import tables_of
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, scalar

_BY_HEIGHT = ["block_checks", "final_blocks", "block_events", "decoded_blocks"]
_GROWING = [*_BY_HEIGHT, "carried_balances", *(p.table for p in PROJECTIONS)]
_DECODED = sql("""
SELECT to_regclass(format('%%I.%%I', d.name, p.name))
FROM decoded_partitions p JOIN decoders d ON d.id = p.decoder WHERE NOT expired
""")
_BYTES = sql(
    """
SELECT sum(pg_total_relation_size(part))::int8 FROM (
    SELECT coalesce(inhrelid, parent)
    FROM unnest(%s::regclass[]) parent LEFT JOIN pg_inherits ON inhparent = parent
    UNION ALL {decoded}
) parts (part)
""",
    decoded=_DECODED,
)
_PARTITION_BYTES = sql(
    """
SELECT coalesce(sum(pg_total_relation_size(part)), 0)::int8 FROM (
    SELECT to_regclass(quote_ident(name)) FROM unnest(%s::text[]) name
    UNION ALL {decoded} AND (p.chain_id, p.low) = (%s, %s)
) parts (part)
""",
    decoded=_DECODED,
)
_ROW_BYTES = "SELECT pg_total_relation_size(%s::text)::float8 / greatest(count(*), 1) FROM {table}"
_ROWS = "SELECT count(*) FROM {table} WHERE chain_id = %s AND height >= %s AND height < %s"


class Size:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._total: int | None = None
        self._held: list[Partition] = []
        self._held_bytes = 0.0

    def total(self) -> int:
        """Measuring visits every file of every partition, so it is repeated only after a drop."""
        if self._total is None:
            self._total = int(scalar(self._connection, _BYTES, [_GROWING]))
        return self._total

    def dropped(self) -> None:
        self._total = None

    def leave_out(self, held: Partition) -> None:
        """It counts as dropped, so that no other chain pays for its hold."""
        self._held.append(held)

    def exceeds(self, limit: float) -> bool:
        while self._held and self.total() - self._held_bytes > limit:
            self._held_bytes += self._bytes_of(self._held.pop())
        return self.total() - self._held_bytes > limit

    def _bytes_of(self, partition: Partition) -> float:
        """With its share of the tables that all chains have in common."""
        connection, chain_id = self._connection, partition.chain_id
        names = [partition.of(topic) for topic in tables_of(chain_id).partitioned]
        shares = (
            each * scalar(connection, sql(_ROWS, table=table), list(partition))
            for table, each in self._row_bytes.items()
        )
        own = scalar(connection, _PARTITION_BYTES, [names, chain_id, partition.low])
        return float(own + sum(shares))

    @cached_property
    def _row_bytes(self) -> dict[str, float]:
        return {t: scalar(self._connection, sql(_ROW_BYTES, table=t), [t]) for t in _BY_HEIGHT}
