"""Holds the watermark's claim, and at the end every row, against the ground truth."""

import threading
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psycopg

from tests.chaos.truth import ACCOUNTS, COLUMNS

_RANGE = "SELECT complete_from, complete_through FROM chains WHERE chain_id = 0"


class Difference(NamedTuple):
    table: str
    slot: int
    missing: int
    surplus: int
    """Doubled or wrong."""


@contextmanager
def snapshot(url):
    """Every statement sees the same moment, and nothing is kept."""
    with psycopg.connect(url, connect_timeout=10) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        with connection.transaction(force_rollback=True):
            yield connection


def claimed(connection):
    """The slots that the watermark calls complete."""
    first, last = connection.execute(_RANGE).fetchone() or (None, None)
    return range(0) if last is None else range(first, last + 1)


def check_claim(connection, truth, proven=()):
    """Slots in `proven` had their rows compared before, so they are only counted."""
    slots = claimed(connection)
    if unborn := [slot for slot in slots if slot not in truth.slots]:
        return [Difference("chains", unborn[0], len(unborn), 0)]
    orphans = dict(truth.orphans)
    fresh = [slot for slot in slots if slot not in proven or slot in orphans]
    differences = []
    for table in COLUMNS:
        counts = _counts(connection, table)
        miscounted = [s for s in slots if counts[s] != truth.slots[s].counts[table]]
        differences += _compare(connection, truth, table, {*fresh, *miscounted}, orphans)
    stored = _balances(connection)
    for payer, (slot, lamports) in truth.balances(set(fresh) - orphans.keys()).items():
        found = stored.get(payer, (-1, 0))
        if found[0] <= slot and found != (slot, lamports):  # a later balance may be there already
            differences.append(Difference(ACCOUNTS, slot, 1, 0))
    return differences


def check_everything(connection, truth):
    """For a pipeline at rest: the chain's rows, each once, and no other."""
    differences = []
    for table in COLUMNS:
        counts = _counts(connection, table)
        differences += [Difference(table, s, 0, counts[s]) for s in counts.keys() - truth.slots]
        differences += _compare(connection, truth, table, truth.slots, {})
    wanted, stored = truth.balances(truth.slots).items(), _balances(connection).items()
    differences += [Difference(ACCOUNTS, slot, 1, 0) for _, (slot, _) in wanted - stored]
    return differences + [Difference(ACCOUNTS, slot, 0, 1) for _, (slot, _) in stored - wanted]


def _counts(connection, table):
    sql = f"SELECT slot, count(*) FROM {table} GROUP BY 1"
    return Counter(dict(connection.execute(sql).fetchall()))


def _balances(connection):
    rows = connection.execute(f"SELECT pubkey, slot, lamports FROM {ACCOUNTS}")
    return {pubkey: (slot, int(lamports)) for pubkey, slot, lamports in rows}


def _compare(connection, truth, table, slots, orphans):
    columns = ", ".join(f"{column}::text" for column in COLUMNS[table])
    sql = f"SELECT slot, {columns} FROM {table} WHERE slot = ANY(%s)"
    stored = defaultdict(Counter)
    for row in connection.execute(sql, [list(slots)]):
        stored[row[0]][hash(row[1:])] += 1
    for slot in sorted(slots):
        found, wanted = stored[slot], truth.slots[slot].rows[table]
        if slot in orphans:  # it was confirmed, so it may stand until finality withdraws it
            if found == orphans[slot].rows[table]:
                continue
            found -= orphans[slot].rows[table]
        if found != wanted:
            yield Difference(table, slot, (wanted - found).total(), (found - wanted).total())


class Checker(threading.Thread):
    """Checks the claim again and again, for as long as the faults go on."""

    def __init__(self, url, truth):
        super().__init__(daemon=True)
        self._url, self._truth = url, truth
        self._stopping = threading.Event()
        self.checks, self.through, self.failures = 0, 0, []

    def run(self):
        proven = range(0)
        try:
            while not self._stopping.wait(0.2):
                with suppress(psycopg.OperationalError), snapshot(self._url) as connection:
                    slots = claimed(connection)
                    if differences := check_claim(connection, self._truth, proven):
                        self.failures.append(f"while {slots} was claimed: {differences[:5]}")
                    self.checks += bool(slots)
                    proven, self.through = slots, slots.stop - 1
        except Exception as error:
            self.failures.append(f"the checker ended: {error!r}")

    def stop(self):
        self._stopping.set()
        self.join()
