"""Real servers with the shipped settings, Prism's processes on them, and what those use."""

import copy
import io
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path

import psutil
import psycopg

from benchmarks.source import Source
from benchmarks.workload import TRANSACTIONS
from prism_dev.local.kafka import LocalKafka
from prism_dev.local.postgres import LocalPostgres
from tests.support.servers import Servers
from tests.support.stack import Stack
from tests.support.waiting import wait_for

REPEATS = 3
ROWS_PER_BLOCK = {
    "blocks": 1,
    "transactions": 346,
    "failed_transactions": 409,
    "memos": 13,
    "large_transfers": 32,
    "asset_transfers": 658,
}
_PUBLISHED = "indexer_slots_total"
_NOT_SHIPPED = (
    *("KAFKA_PARTITIONS", "KAFKA_SESSION_SECONDS", "RECONNECT_SECONDS"),
    *("ACCOUNT_BATCH_TIMEOUT_MS", "CONSOLE_LOG", "BENCH_LOG"),
)


class Rig:
    def __init__(self, source):
        self.source = source

    def __enter__(self):
        with ExitStack() as cleanup:
            self.home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
            self.kafka, self.postgres = LocalKafka(self.home), LocalPostgres(self.home)
            for server in (self.postgres, self.kafka):
                cleanup.callback(server.kill)
                server.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    @contextmanager
    def with_new_postgres(self, settings):
        """The same Kafka, and a PostgreSQL with these settings over the shipped ones."""
        other, home = copy.copy(self), Path(tempfile.mkdtemp(dir=self.home))
        other.postgres = LocalPostgres(home, settings)
        try:
            other.postgres.start()
            yield other
        finally:
            other.postgres.kill()

    @contextmanager
    def stack(self):
        """Topics and a database of its own, without the tests' quicker settings."""
        folder = Path(tempfile.mkdtemp(dir=self.home))
        stack = Stack(Servers(self.kafka.address, self.postgres.url), folder)
        stack.env = {name: value for name, value in stack.env.items() if name not in _NOT_SHIPPED}
        logs = io.StringIO()
        stack.__enter__()
        try:
            try:
                yield stack
            finally:
                with redirect_stdout(logs):  # it prints them when it closes
                    stack.__exit__()
        except Exception:
            lines = logs.getvalue().splitlines()
            print(*(line for line in lines if not line.startswith("[")), sep="\n", file=sys.stderr)
            raise

    def start_ingest(self, stack, mode, withdrawal=True):
        wait_for(lambda: not self.source.subscribers())
        ingest = stack.start("ingest", **self.source.env(mode))
        wait_for(self.source.subscribers, "a subscription")
        if withdrawal:
            withdraw_a_block(self.source, [ingest])
        return ingest


class Rigs:
    """Rigs on one source. They are kept from part to part, since Kafka is slow to start."""

    def __init__(self):
        self._cleanup, self._rigs = ExitStack(), []

    def take(self, count):
        if len(self._rigs) != count:
            self.close()
            source = self._cleanup.enter_context(Source())
            with ThreadPoolExecutor(count) as pool:
                self._rigs = list(pool.map(self._cleanup.enter_context, map(Rig, [source] * count)))
        return self._rigs

    def close(self):
        self._rigs = []
        self._cleanup.close()


def withdraw_a_block(source, ingests):
    """Any index that has run for a while has seen a fork, and looks revisions up from then on."""

    def wait_published(blocks):
        wait_for(lambda: all(i.metric(_PUBLISHED) >= blocks for i in ingests), f"{blocks} blocks")

    before = max(ingest.metric(_PUBLISHED) for ingest in ingests)
    source.play(source.prepare(1, "empty"), 0)
    wait_published(before + 1)
    source.orphan()
    wait_published(before + 2)
    source.play(source.prepare(2, "empty"), 0)
    wait_published(before + 3)
    source.finalize()  # a stream gives a slot once, so it takes finality to expose the orphan
    wait_published(before + 4)


def cpu_seconds(pid):
    """With its children, such as PostgreSQL's backends, whether they have ended or not."""
    root = psutil.Process(pid)
    total = sum(root.cpu_times()[:4])
    for child in root.children():
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:2])
    return total


def per_transaction(before, after, blocks, each=TRANSACTIONS):
    """The µs between two readings of CPU. "all" leaves out the simulator, which is no indexer's."""
    spent = {name: (after[name] - before[name]) * 1e6 / (blocks * each) for name in before}
    return spent | {"all": sum(spent.values()) - spent.get("simulator", 0)}


def stored_bytes(stack, size="pg_total_relation_size"):
    return int(stack.value(f"SELECT sum({size}(relid)) FROM pg_stat_user_tables"))


def stored_transactions(stack):
    return stack.count("transactions") + stack.count("failed_transactions")


def stored_accounts(stack, slots):
    return stack.value("SELECT count(*) FROM accounts WHERE slot >= %s", slots[0])


def resident_mb(process):
    return psutil.Process(process.popen.pid).memory_info().rss / 2**20


def peak_mb(process):
    status = Path(f"/proc/{process.popen.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def connect(stack):
    return psycopg.connect(stack.settings.database, autocommit=True, prepare_threshold=None)


def watch_watermark(stack, last, chain_id=0):
    sql = "SELECT complete_from, complete_through FROM watermarks WHERE chain_id = %s"
    return watch_heights(stack, last, lambda c: c.execute(sql, [chain_id]).fetchone())


def watch_heights(stack, last, complete):
    """When each height was first seen in the range that `complete` reads, until the last is."""
    seen, deadline = {}, time.time() + 60
    with connect(stack) as connection:
        while last not in seen:
            assert time.time() < deadline, f"block {last} did not become complete"
            time.sleep(0.05)
            first, through = complete(connection) or (None, None)
            for height in range(max(seen, default=first - 1) + 1, through + 1) if through else ():
                seen[height], deadline = time.time(), time.time() + 60
    return seen


def check_withdrawal(stack):
    assert stack.count("withdrawn_blocks") and stack.count("revisions"), "no withdrawal on record"


def check_rows(stack, slots, rows=ROWS_PER_BLOCK):
    check_withdrawal(stack)
    for table, each in rows.items():
        sql = f"SELECT count(*) FROM {table} WHERE slot BETWEEN %s AND %s"
        found = stack.value(sql, slots[0], slots[-1])
        assert found == each * len(slots), f"{table} has {found} rows for {len(slots)} blocks"
