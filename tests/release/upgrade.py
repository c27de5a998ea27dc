"""Fills a home with a release, and opens it with this tree."""

import signal
from collections import Counter

from prism_core import topics
from tests.release import replies
from tests.release.chains import A, B, C
from tests.support.stack import PRISM
from tests.support.tables import PROJECTIONS
from tests.support.waiting import wait_for, wait_until_equal

RECORDED, REFRACTED, RECEIVED = 1020, 1024, 1028
"""The last slot that the release stored, that it decoded, and that it published raw."""

_COLUMNS = """
SELECT c.oid::regclass::text AS table, attname AS column,
    format_type(atttypid, atttypmod) AS type
FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
WHERE relnamespace::regnamespace::text !~ '^(pg_|information_schema)'
    AND relkind IN ('r', 'p', 'v') AND NOT relispartition
    AND attnum > 0 AND NOT attisdropped ORDER BY relname, attnum
"""
_NOT_THE_RECONCILER_S = "WHERE body::jsonb->'data'->>'kind' IS DISTINCT FROM 'unexplained'"
_READ_BY_USERS = {*PROJECTIONS, "evm_transactions", "withdrawn_blocks"}
_MOVED = (
    *("chains", "block_checks", "history_segments", "history_blocks", "decoded_ranges"),
    "carried_balances",
)
"""Bookkeeping that a migration has moved in part. The replies show that its claims are kept."""


def first_list(slot):
    """The watch list under which a slot was first decoded."""
    return (A, B) if slot <= REFRACTED else (A, C)


class Released:
    """What a release stored and served in a home, to compare with later."""

    def __init__(self, release, home, chains):
        self.release, self.home, self.chains = release, home, chains

    def columns(self):
        """By table, its columns' names and types, in order."""
        found = {}
        for row in self.home.query(_COLUMNS):
            found.setdefault(row["table"], []).append((row["column"], row["type"]))
        return found

    def assert_same_columns(self):
        now = self.columns()
        released = {t: was for t, was in self.released_columns.items() if t not in _MOVED}
        assert {table: now[table][: len(was)] for table, was in released.items()} == released

    def rows(self):
        """By table, each row as the text of its released columns."""
        found = {}
        for table in self._tables:
            names = ", ".join(f'"{name}"' for name, _ in self.released_columns[table])
            which = _NOT_THE_RECONCILER_S if table == "events" else ""
            rows = self.home.query(f"SELECT ROW({names})::text AS row FROM {table} {which}")
            found[table] = Counter(row["row"] for row in rows)
        return found

    def example(self, name, *args, python):
        script = self.release.source / "examples" / name
        return self.home.start(*args, program=[str(python), str(script)])

    def record(self, api, tables=()):
        home = self.home
        self.released_columns = self.columns()
        self._tables = {*_READ_BY_USERS & self.released_columns.keys(), *tables}
        self.released_rows = self.rows()
        self.released_replies = replies.record(api, replies.fixed_urls(self.chains))
        self.released_claims = [replies.claim(api, wallet) for wallet in (A, B, C)]
        self.released_stream = replies.streamed_memos(api, "0", home.count("memos"))
        consumer = self.example("print_memos.py", python=self.release.python)
        published = len(home.records(topics.MEMO))
        wait_until_equal(lambda: len(consumer.output.splitlines()), published)
        consumer.stop(signal.SIGINT)


class Upgrade(Released):
    """The first release watches A and B, and this tree then A and C."""

    def __init__(self, release, home, chains):
        super().__init__(release, home, chains)
        with home.up(release.prism, WATCH_ADDRESSES=f"{A},{B}") as api:
            self._store(api)
            self.record(api)
        self._stop_with_records_unread()
        self.api = home.up(PRISM, WATCH_ADDRESSES=f"{A},{C}")
        chains.wait_complete(home)

    def _store(self, api):
        home, chains = self.home, self.chains
        chains.fork(home)
        chains.advance(RECORDED, 26)
        chains.finalize(1012, 22)
        chains.wait_complete(home)
        chains.assert_stored(home, first_list)
        replies.wait_final(api, chains)
        home.wait_read()

    def _stop_with_records_unread(self):
        home, chains = self.home, self.chains
        raw, refracted = [topics.RAW, topics.EVM_RAW], [topics.MEMO, topics.EVM_SUCCESS]

        writer = home.freeze("writer")
        chains.advance(REFRACTED, 29)
        self._wait_for_heights(topics.BLOCKS, topics.EVM_BLOCKS)
        wait_until_equal(lambda: home.unread(raw), set())
        refractor = home.freeze("refractor")
        chains.advance(RECEIVED, 32)
        self._wait_for_heights(*raw)
        assert len(home.unread(raw + refracted)) == 4
        assert self.rows() == self.released_rows
        home.down([writer, refractor])

    def _wait_for_heights(self, solana, evm):
        def height(record):
            if hasattr(record, "block"):
                return record.block.height
            return record.slot if hasattr(record, "slot") else record.block_number

        for topic, wanted in [
            (solana, self.chains.solana.slots(RECORDED, self.chains.node.tip)),
            (evm, range(26, self.chains.evm_tip + 1)),
        ]:
            wait_for(
                lambda t=topic, w=wanted: {*w} <= {*map(height, self.home.records(t))}, topic.label
            )
