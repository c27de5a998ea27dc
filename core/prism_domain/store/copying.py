"""COPY, either straight into a partition or into a staging table that is then merged.

The merge is on the natural key. Which row stays never depends on the order in which they arrive.
"""

import time
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, LiteralString

from psycopg import Rollback
from psycopg.errors import UniqueViolation
from psycopg.sql import SQL, Composed, Literal

from prism_core import topics
from prism_core.chain import SOLANA
from prism_core.topics import Topic
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.locks import partition_key, share_rows
from prism_domain.store.packed import COPY_HEADER, COPY_TRAILER, Packed
from prism_domain.store.partitions import RANGE_OF, columns_of, partition_name
from prism_domain.store.rows import Unstorable, layout_of, of
from prism_runtime.postgres.compose import Part, joined, sql
from prism_runtime.postgres.connection import Connection

_WARY_SECONDS = 60

_COPY = "COPY {table} ({columns}) FROM STDIN (FORMAT binary)"
_BEGIN = """{share_rows};
SELECT low, to_regclass(quote_ident({partition} || low)) IS NOT NULL
    AND pg_try_advisory_xact_lock_shared({partition_key}) AND NOT EXISTS (
        SELECT FROM revisions WHERE chain_id = 0 AND height BETWEEN {{first}} AND {{last}})
FROM {range} r WHERE high > {{last}};
INSERT INTO changes SELECT 0, h, {table}, n FROM (VALUES {{rows}}) added (h, n)
"""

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


class Repeated(Exception):
    """Roll back and load the records again: they will be merged."""


class Loader:
    """Loads one topic's records, inside the caller's transaction."""

    def __init__(self, connection: Connection, topic: Topic[Any]) -> None:
        self._connection, self._topic = connection, topic
        self._wary_until = 0.0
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

    def load(
        self, chain_id: int, records: Sequence[Any], partitions: Collection[int | None]
    ) -> int:
        """Returns how many rows changed. `partitions` are those that the records fall into.

        Repeats are rare and come in runs, so the merge is paid for only after one was seen.
        """
        low = next(iter(partitions)) if len(partitions) == 1 and not self._wary else None
        if low is not None and self._topic in tables_of(chain_id).events:
            try:
                return self._append(chain_id, records, low)
            except UniqueViolation:
                self._note_repeat()
                raise Repeated from None
        if (changed := self.merge(records)) < len(records):
            self._note_repeat()
        return changed

    def append_packed(self, batch: Packed) -> bool:
        """The common case, in a transaction of its own and few words: Solana's rows, of one
        partition and of no revised block. Any other changes nothing, and returns False."""
        if self._wary or any(revision for _, revision in batch.places):
            return False
        counts = {height: count for (height, _), count in batch.places.items()}
        rows = ",".join(f"({height},{count})" for height, count in counts.items())
        begin = self._begin.format(rows=rows, first=min(counts), last=max(counts))
        try:
            with self._connection.transaction():
                cursor = self._connection.execute(begin.encode())
                cursor.nextset()
                if (found := cursor.fetchone()) and found[1]:
                    self._copy(partition_name(self._topic, SOLANA, found[0]), batch)
                    return True
                raise Rollback
        except UniqueViolation:
            self._note_repeat()
        return False

    @property
    def _wary(self) -> bool:
        return time.monotonic() < self._wary_until

    def _note_repeat(self) -> None:
        self._wary_until = time.monotonic() + _WARY_SECONDS

    @cached_property
    def _begin(self) -> str:
        return sql(
            _BEGIN,
            share_rows=share_rows(SOLANA),
            partition=Literal(partition_name(self._topic, SOLANA, "")),
            partition_key=partition_key(SOLANA, "low"),
            range=sql(RANGE_OF, chain=SOLANA, h=sql("{{first}}")),
            table=Literal(self._layout.table),
        ).as_string()

    def _append(self, chain_id: int, records: Sequence[Any], low: int) -> int:
        """The parent's triggers would make COPY insert row by row, so their work is done here."""
        self._copy(partition_name(self._topic, chain_id, low), records)
        added = Counter(map(attrgetter(tables_of(chain_id).family.height), records))
        self._connection.execute(
            "INSERT INTO changes SELECT %s, h, %s, n FROM unnest(%s::int8[], %s::int8[]) t (h, n)",
            [chain_id, self._layout.table, list(added), list(added.values())],
        )
        return len(records)

    def merge(self, records: Sequence[Any]) -> int:
        self._connection.execute(self._make_stage)
        self._copy(self._stage, records)
        return self._connection.execute(self._merge).rowcount

    def _copy(self, table: str, records: Sequence[Any]) -> None:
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
