"""Measures what counts towards RETENTION_GB, for one round: the bulk, and no wallet's books."""

from functools import cached_property

from psycopg.sql import Identifier

from prism_decode.projections import PROJECTIONS
from prism_domain.retention.slack import USED_BYTES, bytes_in
from prism_domain.store.partitions import Partition, Range, chain_partitions, holding
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, scalar

_BY_HEIGHT = ["block_checks", "final_blocks", "block_events", "decoded_blocks"]
_GROWING = [*_BY_HEIGHT, *(p.table for p in PROJECTIONS)]
_DECODED = sql("""(
    SELECT d.name AS schema, p.*, to_regclass(format('%%I.%%I', d.name, p.name)) AS part
    FROM decoded_partitions p JOIN decoders d ON d.id = p.decoder WHERE NOT expired) decoded""")
_BYTES = sql(
    """
SELECT sum({used})::int8 FROM (
    SELECT coalesce(inhrelid, parent)
    FROM unnest(%s::regclass[]) parent LEFT JOIN pg_inherits ON inhparent = parent
    UNION ALL SELECT part FROM {decoded} WHERE part IS NOT NULL
) parts (part) WHERE part <> ALL(%s::oid[])
""",
    used=USED_BYTES,
    decoded=_DECODED,
)
_AWAITING_DELETE = sql(
    """SELECT schema, name, chain_id, lower(heights), upper(heights)
    FROM {decoded}, unnest(expired_heights) heights WHERE part IS NOT NULL""",
    decoded=_DECODED,
)
_DECODED_HOMES = sql(
    """SELECT part::oid, schema, name, low, high FROM {decoded}
    WHERE part IS NOT NULL AND chain_id = %(chain_id)s AND low <= %(low)s AND high > %(low)s""",
    decoded=_DECODED,
)
_LOWS = """
SELECT chain_id, ARRAY(SELECT low FROM partitions WHERE chain_id = c.chain_id ORDER BY low)
FROM chains c WHERE retained_from > 0
"""
_BOOKS = """
SELECT sum(pg_total_relation_size(part))::int8
FROM unnest(%s::oid[] || '{entries,holdings,observations,kept_blocks}'::regclass[]::oid[]) part
"""
_ROW_BYTES = "SELECT pg_total_relation_size(%s::text)::float8 / greatest(count(*), 1) FROM {table}"
_ROWS = "SELECT count(*) FROM {table} WHERE chain_id = %s AND height >= %s AND height < %s"


class Size:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._total: int | None = None
        self._held: list[Range] = []
        self._held_bytes = 0.0

    def total(self) -> int:
        """Measuring visits every file of every partition, so it is repeated only after a drop."""
        if self._total is None:
            connection = self._connection
            self._total = int(scalar(connection, _BYTES, [_GROWING, self._thinned()])) - sum(
                bytes_in(connection, Identifier(schema, name), Range(*ends))
                for schema, name, *ends in connection.execute(_AWAITING_DELETE, []).fetchall()
            )
        return self._total

    def books(self) -> int:
        """What no limit on the bulk removes."""
        return int(scalar(self._connection, _BOOKS, [self._thinned()]))

    def _thinned(self) -> list[int]:
        """The partitions that hold only kept rows."""
        return [
            partition.oid
            for chain_id, lows in self._connection.execute(_LOWS).fetchall()
            for own in chain_partitions(self._connection, chain_id).values()
            for partition in own
            if not partition.holds_any(lows)
        ]

    def dropped(self) -> None:
        self._total = None

    def leave_out(self, held: Range) -> None:
        """It counts as dropped, so that no other chain pays for its hold."""
        self._held.append(held)

    def exceeds(self, limit: float) -> bool:
        while self._held and self.total() - self._held_bytes > limit:
            self._held_bytes += self._bytes_of(self._held.pop())
        return self.total() - self._held_bytes > limit

    def _bytes_of(self, heights: Range) -> float:
        """With its share of the tables that all chains have in common."""
        connection = self._connection
        own = chain_partitions(connection, heights.chain_id).values()
        homes = [home for partitions in own if (home := holding(partitions, heights.low))]
        homes += map(Partition._make, connection.execute(_DECODED_HOMES, heights._asdict()))
        shares = [
            each * scalar(connection, sql(_ROWS, table=table), heights)
            for table, each in self._row_bytes.items()
        ]
        shares += (
            scalar(connection, "SELECT pg_total_relation_size(%s)", [home.oid])
            if home.bounds == (heights.low, heights.high)
            else bytes_in(connection, home.sql, heights)
            for home in homes
        )
        return float(sum(shares))

    @cached_property
    def _row_bytes(self) -> dict[str, float]:
        return {t: scalar(self._connection, sql(_ROW_BYTES, table=t), [t]) for t in _BY_HEIGHT}
