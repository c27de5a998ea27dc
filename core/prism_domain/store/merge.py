"""The merge on the natural key. Which row stays never depends on the order in which they arrive."""

from typing import Any, LiteralString

from psycopg.sql import SQL, Composed

from prism_core import topics
from prism_core.topics import Topic
from prism_domain.store.rows import layout_of, of
from prism_runtime.postgres.compose import Part, joined, sql

# Of two rows {r} with one key, the one that sorts first by these stays.
_LATER_RULES: LiteralString = "-{r}.rules_version, {r}.created_at"
_MANIFEST: LiteralString = """-{r}.rules_version, -cardinality({r}.projections), {r}.dead_letters,
    -cardinality({r}.kept), {r}.proof <> 'counts', """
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
