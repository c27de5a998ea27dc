"""The Rust indexer gamandeepsingh/Solana-Indexer-rs at ad7a6b6, built outside this project."""

from collections import Counter
from pathlib import Path

from benchmarks.addresses import raw
from benchmarks.rig import connect, cpu_seconds
from tests.support.waiting import wait_for, wait_until_equal

_BINARY = "target/release/solana-indexer"
_MEMO_PROGRAMS = {
    raw("Memo1UhkJRfHyvLMcVucJwxXeuD728EqVDDwQDxFMNo"),
    raw("MemoSq4gqABAXKb96qnH8TysNcWxMyWCqXgDLGmfcHr"),
}
_LARGE_LAMPORTS = 10**9
# It has no watermark, but one loop writes in order. Its failures are numbered, and have no index
# by slot.
_COMPLETE = """SELECT CASE WHEN (SELECT max(id) FROM failed_transactions) >= %s
    THEN (SELECT count(*) FROM transactions WHERE slot = %s) >= %s END"""


def lacks(folder):
    """Why this is not a built checkout of the peer, if it is not."""
    if not (Path(folder) / _BINARY).is_file():
        return f"{folder} has no {_BINARY}; run `cargo build --release` there"
    if not any(Path(folder).glob("migrations/*.sql")):
        return f"{folder} has no migrations/*.sql"
    return None


class Peer:
    """Takes a burst as a `Side` does."""

    def __init__(self, rig, stack, source, folder):
        self.stack, self.source, self._checked = stack, source, Counter()
        stack.env["DATABASE_URL"] = stack.new_database()
        with connect(stack) as connection:
            for path in sorted(folder.glob("migrations/*.sql")):
                for statement in filter(str.strip, path.read_text().split(";")):
                    connection.execute(statement)  # CONCURRENTLY must stand alone
        endpoint = source.env("grpc")["GRPC_ENDPOINT"]
        process = stack.start(program=[folder.absolute() / _BINARY], GRPC_ENDPOINT=endpoint)
        wait_for(lambda: source.subscribers() or process.popen.poll() is not None, "the peer")
        assert source.subscribers(), process.output
        self.services = {"indexer": process}
        self._pids = {"indexer": process.popen.pid, "postgresql": rig.postgres.pid}

    def cpu(self, **others):
        return {name: cpu_seconds(pid) for name, pid in (self._pids | others).items()}

    def completion(self, slots, sample):
        failures = self._totals(slots, sample)["failed_transactions"]
        return _COMPLETE, [failures, slots[-1], sample.rows()["transactions"]]

    def check_sample(self, slots, sample):
        """Not its accounts, which it drops when their queue is full."""
        totals = self._totals(slots, sample)
        wait_until_equal(lambda: {table: self.stack.count(table) for table in totals}, totals)
        self._checked = totals

    def _totals(self, slots, sample):
        """The rows of each table, once these blocks have followed those that are checked."""
        rows = {table: sample.rows()[table] for table in ("transactions", "failed_transactions")}
        rows["memos"] = sum(map(_has_memo, sample.own()))
        rows["large_transfers"] = sum(map(_is_large, sample.own()))
        return {table: self._checked[table] + each * len(slots) for table, each in rows.items()}


def _has_memo(tx):
    """By its rule: one at most, of the first memo program that the message itself names."""
    message = tx.body.message
    program = next((i for i, key in enumerate(message.account_keys) if key in _MEMO_PROGRAMS), None)
    inner = [call for group in tx.meta.inner_instructions for call in group.instructions]
    memos = [c.data for c in (*message.instructions, *inner) if c.program_id_index == program]
    return any(
        memo.strip(b"\0") and memo.decode(errors="ignore").encode() == memo for memo in memos
    )


def _is_large(tx):
    """By its rule: some balance falls by more than a SOL."""
    balances = zip(tx.meta.pre_balances, tx.meta.post_balances, strict=True)
    return not tx.failed and any(pre - post > _LARGE_LAMPORTS for pre, post in balances)
