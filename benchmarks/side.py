"""One of the pipelines that are compared: this tree's, or the latest release's."""

from benchmarks.rig import (
    check_rows,
    cpu_seconds,
    stored_accounts,
    watch_watermark,
    withdraw_a_block,
)
from tests.support.releases import RELEASES, Release
from tests.support.stack import PRISM
from tests.support.waiting import wait_for, wait_until_equal

_READABLE = """SELECT slot, count(*) FROM (
    SELECT slot FROM transactions UNION ALL SELECT slot FROM failed_transactions
) t WHERE slot >= %s GROUP BY slot"""
_COMPLETE = "SELECT complete_through >= %s FROM watermarks WHERE chain_id = 0"


class Side:
    def __init__(self, rig, stack, source):
        self.stack, self.source, self.mode = stack, source, "grpc"
        self.program, self.services = PRISM, {}
        self._servers = {"kafka": rig.kafka.pid, "postgresql": rig.postgres.pid}

    def use_release(self):
        (python, *rest), stack = Release(RELEASES[-1]).prism, self.stack
        self.program = [python, "-E", *rest]  # or a PYTHONPATH would put this tree in its place
        stack.env |= {"DATABASE_URL": stack.new_database(), "TOPIC_PREFIX": f"{stack.name}_old"}
        stack.run("migrate", program=self.program)
        if not stack.value("SELECT to_regclass('watermarks')"):  # a release has it in `chains`
            stack.query("CREATE VIEW watermarks AS TABLE chains")

    def start(self, name):
        env = self.source.env(self.mode) | {"STALL_SECONDS": 3600}  # it rests between runs
        own = {"ingest": env, "reconciler": self.source.reconciler_env(self.mode)}.get(name, {})
        self.services[name] = self.stack.start(name, program=self.program, **own)

    def rest(self):
        for process in self.services.values():
            process.popen.terminate()
        while self.services:
            self.services.popitem()[1].wait_exit()

    def wake(self):
        """Only the first time does it need a withdrawal."""
        start_together(self, withdrawal=not self.stack.count("revisions"))

    def cpu(self, **others):
        pids = {name: process.popen.pid for name, process in self.services.items()}
        return {name: cpu_seconds(pid) for name, pid in (pids | self._servers | others).items()}

    def watch(self, last):
        return watch_watermark(self.stack, last)

    def readable(self, connection, first):
        """Each slot from this one on, with how many of its transactions can be read."""
        return connection.execute(_READABLE, [first]).fetchall()

    def check(self, slots):
        check_rows(self.stack, slots)

    def completion(self, slots, sample):
        """A query, with its parameters, that is true once these blocks are stored."""
        return _COMPLETE, [slots[-1]]

    def check_sample(self, slots, sample):
        check_rows(self.stack, slots, sample.rows())
        wait_until_equal(lambda: stored_accounts(self.stack, slots), self.source.payers())


def start_together(*sides, withdrawal=True):
    """Sides of one source. Returns when each has a withdrawal on record."""
    source = sides[0].source
    wait_for(lambda: not source.subscribers())
    for names in (("refractor", "writer"), ("ingest",)):
        starting = [(side, name) for side in sides for name in names]
        for side, name in starting:
            side.start(name)
        for side, name in starting:
            side.services[name].wait_ready()
    wait_for(lambda: source.subscribers() == len(sides), "every subscription")
    if withdrawal:
        withdraw_a_block(source, [side.services["ingest"] for side in sides])
        for side in sides:
            side.watch(source.tip)
