"""COPY, either straight into a partition or into a staging table that is then merged.

The merge is on the natural key. Which row stays never depends on the order in which they arrive.
"""

from collections.abc import Sequence
from typing import Any, LiteralString

from psycopg.sql import SQL, Composed

from prism_core import topics
from prism_core.topics import Topic
from prism_domain.store.packed import COPY_HEADER, COPY_TRAILER, Packed
from prism_domain.store.partitions import columns_of
from prism_domain.store.rows import Unstorable, layout_of, of
from prism_runtime.postgres.compose import Part, joined, sql
from prism_runtime.postgres.connection import Connection

_COPY = "COPY {table} ({columns}) FROM STDIN (FORMAT binary)"

# Of two rows {r} with one key, the one that sorts first by these stays.
_LATER_RULES: LiteralString = "-{r}.rules_version, {r}.created_at"
_MANIFEST: LiteralString = """-{r}.rules_version, -cardinality({r}.projections), {r}.dead_letters,
    -cardinality({r}.kept), {r}.proof <> 'counts',
    {r}.proof = 'by address' AND {r}.origin = 'ingest', CASE {r}.proof WHEN 'by address' THEN
    -coalesce(({r}.counts->>'success')::int, 0) - coalesce(({r}.counts->>'failed')::int, 0)
    ELSE 0 END, """
_RANKS: dict[Topic[Any], LiteralString] = {
    # A transaction that a stream dropped passes for a vote.
    topics.BLOCKS: _MANIFEST + "{r}.votes, {r}.origin = 'import', {r}.created_at",
    topics.EVM_BLOCKS: _MANIFEST
    + "{r}.parent_number IS NULL, {r}.origin = 'import', {r}.created_at",
    topics.ACCOUNT: "-{r}.slot, -{r}.tx_index, {r}.created_at",
    topics.DLQ: "{r}.created_at",
}

_MERGE = """
INSERT INTO {table} AS old ({columns}, created_at)
SELECT DISTINCT ON ({key}) {columns}, {first_seen} FROM {source} AS new ORDER BY {key}, {new_rank}
ON CONFLICT ({key}) DO UPDATE SET ({columns}, created_at) = ({excluded}, {kept_time})
WHERE ({excluded_rank}) < ({old_rank})
"""

# An EVM account has two ends. Each takes its values from its own block alone, so that a reorg
# need only revisit the accounts that begin or end in it.
_EVM_ACCOUNTS = """
INSERT INTO evm_accounts AS old
    (chain_id, address, first_block, first_seen, block_number, last_seen, transaction_count)
SELECT DISTINCT ON (chain_id, address) chain_id, address,
    first_value(first_block) OVER oldest, first_value(first_seen) OVER oldest,
    block_number, last_seen, transaction_count
FROM {source} AS new WINDOW oldest AS (PARTITION BY chain_id, address ORDER BY first_block)
ORDER BY chain_id, address, block_number DESC, transaction_count DESC NULLS LAST
ON CONFLICT (chain_id, address) DO UPDATE SET
    (first_block, first_seen) = (
        VALUES (old.first_block, old.first_seen), (excluded.first_block, excluded.first_seen)
        ORDER BY 1 LIMIT 1),
    (block_number, last_seen, transaction_count) = (
        VALUES (old.block_number, old.last_seen, old.transaction_count),
            (excluded.block_number, excluded.last_seen, excluded.transaction_count)
        ORDER BY 1 DESC, 3 DESC NULLS LAST LIMIT 1)
WHERE excluded.first_block < old.first_block
    OR (excluded.block_number, coalesce(excluded.transaction_count, 0))
        > (old.block_number, coalesce(old.transaction_count, 0))
"""


class Loader:
    """Loads one topic's records, inside the caller's transaction."""

    def __init__(self, connection: Connection, topic: Topic[Any]) -> None:
        self._connection = connection
        self._layout = layout = layout_of(topic)
        self._columns = joined(layout.columns)
        self._copies: dict[str, bytes] = {}
        self._stage = f"stage_{layout.table}"
        self._make_stage = sql(
            "CREATE TEMP TABLE IF NOT EXISTS {stage} ({columns}) ON COMMIT DELETE ROWS",
            stage=self._stage,
            columns=columns_of(layout.table),
        ).as_bytes(connection)
        self._merge = merge_sql(topic, self._stage).as_bytes(connection)

    def merge(self, records: Sequence[Any]) -> int:
        """Returns how many rows changed."""
        self._connection.execute(self._make_stage)
        self.copy(self._stage, records)
        return self._connection.execute(self._merge).rowcount

    def copy(self, table: str, records: Sequence[Any]) -> None:
        if table not in self._copies:
            statement = sql(_COPY, table=table, columns=self._columns)
            self._copies[table] = statement.as_bytes(self._connection)
        with self._connection.cursor().copy(self._copies[table]) as copy:
            if isinstance(records, Packed):
                copy.write(b"".join((COPY_HEADER, records.data, COPY_TRAILER)))
                return
            copy.set_types(self._layout.types)
            try:
                for row in self._layout.rows(records):
                    copy.write_row(row)
            except (ValueError, OverflowError) as error:
                raise Unstorable(str(error)) from error


def merge_sql(topic: Topic[Any], source: Part) -> Composed:
    """Sorting by key also makes concurrent writers lock rows in one order."""
    if topic is topics.EVM_ACCOUNT:
        return sql(_EVM_ACCOUNTS, source=source)
    layout, rank = layout_of(topic), _RANKS.get(topic, _LATER_RULES)
    key, columns = joined(layout.key), [name for name in layout.columns if name != "created_at"]
    # A row that is decoded again keeps its first time. A new balance is a new row.
    first_seen, kept_time = sql("created_at"), SQL("excluded.created_at")
    if topic is not topics.ACCOUNT:
        first_seen = sql("min(created_at) OVER (PARTITION BY {key})", key=key)
        kept_time = SQL("least(old.created_at, excluded.created_at)")
    return sql(
        _MERGE,
        table=layout.table,
        source=source,
        key=key,
        columns=joined(columns),
        excluded=of("excluded", columns),
        first_seen=first_seen,
        kept_time=kept_time,
        **{f"{row}_rank": sql(rank, r=row) for row in ("new", "excluded", "old")},
    )
