"""The outbox of final entries, from which the writer fills the entries and books topics.

Prism's own statements queue their changes, and no trigger does. So a row that someone else changes
or deletes does not reach the topics, and a rebuild can put it right.
"""

from collections.abc import Iterator, Sequence
from typing import LiteralString, NamedTuple

from psycopg.rows import class_row, dict_row
from psycopg.sql import Composed

from prism_core.pb.ledger_pb2 import Entry
from prism_domain.coverage.grants import CHECKED, read
from prism_domain.ledger.tokens import AWAITS_BALANCES, PATIENCE_MINUTES
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection

_BLOCKS_AT_ONCE, _CHANGES_AT_ONCE = 200, 2000

_QUEUE = """
INSERT INTO unpublished (chain_id, height, entry, withdrawn)
SELECT chain_id, height, id, {withdrawn} FROM {rows} e WHERE finalized"""


def queue_changed(rows: LiteralString) -> Composed:
    """A statement for some rows of `entries`, as an earlier part of its query returns them."""
    return sql(_QUEUE, rows=sql(rows), withdrawn=sql("NULL"))


def queue_removed(rows: LiteralString) -> Composed:
    return sql(_QUEUE, rows=sql(rows), withdrawn=sql("CASE WHEN change <> 0 THEN to_jsonb(e) END"))


# As of long ago, so that none waits, and none counts as newer than what a topic holds.
_EVERYTHING = """
INSERT INTO unpublished (chain_id, height, entry, happened_at)
SELECT DISTINCT chain_id, height, CASE WHEN %(each)s THEN id END, 'epoch'::timestamptz
FROM entries WHERE finalized
"""

# A block waits until it is final, and while its tokens are unchecked or a repair has its rows away.
_DUE = sql(
    """
SELECT chain_id, height, changes, (extract(epoch FROM happened_at) * 1e6)::int8 AS changed_at_us
FROM (
    SELECT chain_id, height, array_agg(sequence) AS changes, max(happened_at) AS happened_at,
        count(entry) = 0 AS rows_alone
    FROM unpublished GROUP BY 1, 2 ORDER BY 1, 2 OFFSET 0) e
WHERE NOT {awaits} AND NOT (rows_alone AND (
    SELECT (SELECT stored FROM final_blocks
        WHERE (chain_id, height, hash) = (c.chain_id, c.height, c.hash)) IS NOT TRUE
    FROM block_checks c WHERE (chain_id, height) = (e.chain_id, e.height)) IS TRUE)
AND NOT (happened_at > now() - {patience} * interval '1 min'
    AND (SELECT true FROM revisions WHERE (chain_id, height) = (e.chain_id, e.height)) IS NOT NULL
    AND NOT coalesce(
        (SELECT whole FROM block_checks WHERE (chain_id, height) = (e.chain_id, e.height)),
        height <@ {checked}
            OR height < (SELECT retained_from FROM chains WHERE chain_id = e.chain_id)))
LIMIT {most}
""",
    awaits=AWAITS_BALANCES,
    patience=PATIENCE_MINUTES,
    checked=read(sql("e.chain_id"), CHECKED),
    most=_BLOCKS_AT_ONCE,
).as_string()

_OF_BLOCKS = sql("""
unnest(%(chains)s::int8[], %(heights)s::int8[], %(changes)s::int8[]) b (c, h, change), LATERAL (
    SELECT ctid, * FROM unpublished WHERE (chain_id, height, sequence) = (c, h, change)
    OFFSET 0) u""")
_ENTRIES = sql(
    """
WITH named AS (
    SELECT DISTINCT ON (c, h, entry) c, h, entry, withdrawn FROM {queued}
    WHERE entry IS NOT NULL ORDER BY c, h, entry, withdrawn IS NULL, sequence DESC
)
SELECT id, chain, wallet, account, asset, decimals, change::text, kind, height, since, transaction,
    extract(epoch FROM block_time)::int8 AS block_time, counterparty, memos, "references", payment,
    credit, replaces, stands AS finalized, NOT stands AS withdrawn,
    (SELECT spam FROM holdings WHERE id = holding)
FROM named, LATERAL (
    SELECT *, true AS stands FROM entries
    WHERE (chain_id, height, id) = (c, h, entry) AND change <> 0 AND finalized
    UNION ALL
    SELECT *, false FROM jsonb_populate_record(NULL::entries, withdrawn) WHERE withdrawn IS NOT NULL
    ORDER BY stands DESC LIMIT 1) e
ORDER BY c, h, stands, tx_index, ordinal
""",
    queued=_OF_BLOCKS,
).as_string()
_DONE = sql(
    "DELETE FROM unpublished WHERE ctid = ANY(ARRAY(SELECT u.ctid FROM {queued}))",
    queued=_OF_BLOCKS,
).as_string()


class DueBlock(NamedTuple):
    chain_id: int
    height: int
    changes: list[int]
    """The `sequence` of each."""
    changed_at_us: int


def queue_everything(connection: Connection, entries_too: bool) -> None:
    """For a books topic that was made anew, and with `entries_too` for an entries topic."""
    connection.execute(_EVERYTHING, {"each": entries_too})


def due_blocks(connection: Connection) -> list[DueBlock]:
    """Whole blocks, until they fill a round."""
    due: list[DueBlock] = []
    for block in connection.cursor(row_factory=class_row(DueBlock)).execute(_DUE):
        if is_full(due):
            break
        due.append(block)
    return due


def is_full(blocks: Sequence[DueBlock]) -> bool:
    changes = sum(len(block.changes) for block in blocks)
    return len(blocks) == _BLOCKS_AT_ONCE or changes >= _CHANGES_AT_ONCE


def due_entries(connection: Connection, blocks: Sequence[DueBlock]) -> Iterator[Entry]:
    """Each changed entry as it is now. In a block, those that were withdrawn come first."""
    for row in connection.cursor(row_factory=dict_row).execute(_ENTRIES, _parameters(blocks)):
        yield Entry(**row)


def mark_published(connection: Connection, blocks: Sequence[DueBlock]) -> None:
    connection.execute(_DONE, _parameters(blocks))


def _parameters(blocks: Sequence[DueBlock]) -> dict[str, list[int]]:
    each = [block for block in blocks for _ in block.changes]
    return {
        "chains": [block.chain_id for block in each],
        "heights": [block.height for block in each],
        "changes": [change for block in blocks for change in block.changes],
    }
