"""Swaps a replayed copy into the real tables, a few blocks in each transaction.

In its SQL, `t` is a real row and `s` the copy's.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from psycopg.sql import Composed, Literal

from prism_core.topics import Topic
from prism_domain.coverage.folding import unfold
from prism_domain.coverage.grants import FOLDED, read
from prism_domain.coverage.watermark import check_now
from prism_domain.store.accounts import derive_accounts, drop_accounts
from prism_domain.store.block_facts import ask_for_check
from prism_domain.store.chain_tables import ChainTables, tables_of
from prism_domain.store.copying import merge_sql
from prism_domain.store.locks import own_rows, share_rows
from prism_domain.store.partitions import Budget, add_partitions
from prism_ops.rebuild.verified import VerifiedCopy, windows
from prism_ops.temp_tables import TempTables, copy_of, same_key, same_row
from prism_runtime.postgres.compose import joined
from prism_runtime.postgres.connection import column, scalar
from prism_runtime.postgres.session import CONTENDED
from prism_runtime.retry import CONTENTION

_BLOCKS_AT_ONCE = 20
_ACCOUNT_PAGES_AT_ONCE = 200

COPY_FACTS = """
INSERT INTO withdrawn_blocks TABLE pg_temp.withdrawn_blocks ON CONFLICT DO NOTHING;
UPDATE revisions t SET withdrawal = greatest(t.withdrawal, s.withdrawal) FROM pg_temp.revisions s
WHERE (t.chain_id, t.height) = (s.chain_id, s.height)
    AND t.withdrawal IS DISTINCT FROM s.withdrawal;
INSERT INTO final_blocks (chain_id, height, hash)
SELECT chain_id, height, hash FROM pg_temp.final_blocks
WHERE chain_id = {chain} AND NOT height <@ {folded}
ON CONFLICT DO NOTHING;
INSERT INTO dead_letters SELECT * FROM pg_temp.dead_letters WHERE height IS NOT NULL
ON CONFLICT DO NOTHING
"""

# TRUNCATE passes the triggers by. One statement sees rows and totals at one moment.
RECOUNT = """
INSERT INTO row_totals AS old SELECT {chain}, %(table)s, count(*) - (
    SELECT coalesce(sum(total), 0) FROM row_counts
    WHERE chain_id = {chain} AND table_name = %(table)s)
FROM {table} t WHERE {on_t}
ON CONFLICT (chain_id, table_name) DO UPDATE SET total = old.total + excluded.total
"""

_SURPLUS = """{table} t WHERE {on_t} AND t.{height} = ANY(%(heights)s)
AND NOT EXISTS (SELECT FROM {copy} s WHERE s.{height} = ANY(%(heights)s) AND {same_row})
AND {unless}
"""
# The copy cannot judge a row of later rules, or of a transaction that only an earlier list kept.
_NOT_THE_COPYS = """NOT EXISTS (
    SELECT FROM {manifest_copy} m WHERE {on_m} AND m.{height} = t.{height}
    AND (t.rules_version > m.rules_version AND m.rules_version > 0
        OR {lasting} AND t.rules_version BETWEEN 1 AND m.rules_version - 1
        OR m.scope = 'watched' AND {kept_earlier}))
"""
_KEPT_EARLIER = """
SELECT FROM {table} a WHERE {on_a} AND (a.{height}, a.tx_index) = (t.{height}, t.tx_index)
    AND a.rules_version < m.rules_version
"""
_WRONG_ACCOUNTS = """t.{height} = ANY(%(heights)s)
AND NOT EXISTS (SELECT FROM {copy} s WHERE {same_key} AND NOT {account_differs})
"""


@dataclass
class Rebuild:
    """One chain's rebuild. Only a block that the copy holds whole can take rows away."""

    temp: TempTables
    chain_id: int
    chosen: Sequence[Topic[Any]]
    from_raw: bool
    partition_span: int | Budget
    removed: Counter[str] = field(default_factory=Counter)
    written: Counter[str] = field(default_factory=Counter)
    corrected: int = 0
    restated: dict[int, int] = field(default_factory=dict)
    """The revision of each block that this or an earlier --from-raw corrected."""

    def __post_init__(self) -> None:
        self._connection, self._tables = self.temp.connection, tables_of(self.chain_id)
        self._swapped = [topic for topic in self._tables.partitioned if topic in self.chosen]
        self._known: set[int] = set()  # heights at which the copy has every row that belongs
        self.held = VerifiedCopy(self.temp, self._tables, self.chosen, self.from_raw)

    def swap(self, progress: Callable[[int], None]) -> None:
        query = "SELECT height, revision FROM pg_temp.revisions WHERE chain_id = %s"
        revisions: dict[int, int] = dict(
            self._connection.execute(query, [self.chain_id]).fetchall()
        )
        self.temp.live.revise(self.chain_id, revisions)
        self._connection.execute(self._tables.sql(COPY_FACTS, folded=read(self.chain_id, FOLDED)))
        self._known = self.held.whole | self.held.proven_empty()
        for window in windows(sorted(self._known.union(self.held.heights)), _BLOCKS_AT_ONCE):
            add_partitions(self._connection, self.chain_id, window, self.partition_span)
            revisions = self._corrections(window) if self.from_raw else {}
            self._atomically(partial(self._swap_blocks, window, revisions), bool(revisions))
            progress(bisect_right(self.held.heights, window[-1]))
        if self._tables.accounts in self.chosen:
            self._swap_accounts()
        for topic in (topic for topic in self._tables.topics if topic in self.chosen):
            recount = self._tables.sql(RECOUNT, table=str(topic.table))
            with self._connection.transaction():
                self._connection.execute("SELECT pg_advisory_xact_lock(hashtext('prism.recount'))")
                self._connection.execute(recount, {"table": topic.table})

    def _corrections(self, window: Sequence[int]) -> dict[int, int]:
        """The next revision of each whole block for which the real tables hold something else.

        One step up, and not the clock, so that a withdrawal on its way still outranks it.
        """
        tables, whole = self._tables, self.held.current(self.held.whole.intersection(window))
        stored = self.temp.live.revisions(self.chain_id, whole)
        with self.temp.filling() as copy:
            raw = copy.revisions(self.chain_id, whole)
        # The run that corrected these may have been stopped before it published them.
        earlier = {h: revision for h, revision in stored.items() if revision > raw.get(h, 0)}
        self.restated |= earlier
        corrections = {}
        for topic in tables.partitioned:
            heights = whole if topic in (tables.manifest, *self._swapped) else list(earlier)
            rows = surplus_rows(tables, topic, from_raw=True)
            query = tables.sql("SELECT DISTINCT t.{height} FROM {rows}", rows=rows)
            for height in column(self._connection, query, {"heights": heights}):
                corrections[height] = stored.get(height, 0) + 1
        return corrections

    def _atomically(self, work: Callable[[], None], alone: bool = False) -> None:
        def attempt() -> None:
            with self._connection.transaction():
                self._connection.execute((own_rows if alone else share_rows)(self.chain_id))
                work()

        CONTENTION.call(attempt, on=CONTENDED)  # with a live writer, which tries again too

    def _swap_blocks(self, window: Sequence[int], revisions: dict[int, int]) -> None:
        connection, tables = self._connection, self._tables
        heights = self.held.current(window)
        unfold(connection, tables, heights)
        revisions = {height: revisions[height] for height in heights if height in revisions}
        revised, known = list(revisions), [height for height in heights if height in self._known]
        for topic in tables.partitioned:
            table, mine = str(topic.table), known if topic in self._swapped else revised
            rows = surplus_rows(tables, topic, self.from_raw)
            delete = tables.sql("DELETE FROM {rows}", rows=rows)
            self.removed[table] += connection.execute(delete, {"heights": mine}).rowcount
        merged = {
            t: {"heights": heights if t in self._swapped else revised} for t in tables.partitioned
        }
        # Under later rules, or after a revision, rows that were right are written again too.
        lacking = {
            topic: scalar(connection, count_lacking(tables, topic), params)
            for topic, params in merged.items()
            if self.from_raw
        }
        self.temp.live.revise(self.chain_id, revisions)
        for topic, params in merged.items():
            written = self._merge(topic, at_heights(tables), params)
            self.written[str(topic.table)] += lacking.get(topic, written)
        # The watermark checks them again even if no row changed: its own tables may be the damage.
        ask_for_check(connection, self.chain_id, heights)
        if revised:  # that took their balances and the watermark too; no reader need see it
            derive_accounts(connection, tables, revised)
            check_now(connection, self.chain_id, set(revised))
        self.corrected += len(revisions)
        self.restated |= revisions

    def _merge(self, topic: Topic[Any], where: Composed, params: Mapping[str, Any]) -> int:
        rows = self._tables.sql("(SELECT * FROM {copy} s WHERE {w})", copy=copy_of(topic), w=where)
        return self._connection.execute(merge_sql(topic, rows), params).rowcount

    def _swap_accounts(self) -> None:
        connection, tables, topic = self._connection, self._tables, self._tables.accounts
        wrong = wrong_accounts(tables)

        def drop_wrong() -> None:
            whole = {"heights": self.held.current(self._known)}
            # Dropping works these out again, so the merge below finds them in place.
            restored = tables.sql(
                """SELECT count(*) FROM {accounts} t
                WHERE {on_t} AND {wrong} AND EXISTS (SELECT FROM {copy} s WHERE {same_key})""",
                wrong=wrong,
                copy=copy_of(topic),
                same_key=same_key(topic),
            )
            self.written[str(topic.table)] += scalar(connection, restored, whole)
            self.removed[str(topic.table)] += drop_accounts(connection, tables, wrong, whole)

        def merge_pages(first: int) -> None:
            where = account_pages(tables, first, first + _ACCOUNT_PAGES_AT_ONCE)
            stale = {"heights": self.held.superseded(self.held.heights)}
            self.written[str(topic.table)] += self._merge(topic, where, stale)

        self._atomically(drop_wrong)
        size = "SELECT pg_relation_size(%s) / current_setting('block_size')::int"
        pages = scalar(connection, size, [copy_of(topic).as_string()])
        for first in range(0, pages, _ACCOUNT_PAGES_AT_ONCE):  # short locks, for the live writer
            self._atomically(partial(merge_pages, first))


def at_heights(tables: ChainTables) -> Composed:
    return tables.sql("{on_s} AND s.{height} = ANY(%(heights)s)")


def surplus_rows(tables: ChainTables, topic: Topic[Any], from_raw: bool) -> Composed:
    """What follows FROM, for the real rows of some heights that the copy lacks.

    A copy from the raw topic keeps every stored transaction, and under a version of its own.
    """
    unless = tables.sql("true")
    if topic is not tables.manifest and not from_raw:
        payers = (tables.sql(_KEPT_EARLIER, table=table) for table in tables.family.payer_tables)
        earlier = tables.sql("EXISTS ({payers})", payers=joined(payers, " UNION ALL "))
        if topic.table in tables.per_block:
            earlier = tables.sql("t.rules_version < m.rules_version")
        unless = tables.sql(
            _NOT_THE_COPYS,
            manifest_copy=copy_of(tables.manifest),
            lasting=topic.table in tables.by_wallet,
            kept_earlier=earlier,
        )
    same = same_row(topic, basis_too=not from_raw)
    return tables.sql(
        _SURPLUS, table=str(topic.table), copy=copy_of(topic), same_row=same, unless=unless
    )


def count_lacking(tables: ChainTables, topic: Topic[Any]) -> Composed:
    """The copy's rows of some heights that the real table lacks."""
    return tables.sql(
        """SELECT count(*) FROM {copy} s WHERE {at} AND NOT EXISTS (
            SELECT FROM {table} t WHERE t.{height} = ANY(%(heights)s) AND {same_row})""",
        copy=copy_of(topic),
        at=at_heights(tables),
        table=str(topic.table),
        same_row=same_row(topic),
    )


def wrong_accounts(tables: ChainTables) -> Composed:
    topic = tables.accounts
    return tables.sql(_WRONG_ACCOUNTS, copy=copy_of(topic), same_key=same_key(topic))


def account_pages(tables: ChainTables, first: int, end: int) -> Composed:
    """The copy's accounts on some of its pages, less those of the given heights."""
    return tables.sql(
        "{on_s} AND s.{height} <> ALL(%(heights)s) AND ctid >= {first} AND ctid < {end}",
        first=Literal(f"({first},0)"),
        end=Literal(f"({end},0)"),
    )
