"""An indexer that is offered many blocks at once: how long it takes, and the CPU that is spent."""

import time
from contextlib import contextmanager
from signal import SIGCONT, SIGSTOP
from typing import NamedTuple

from benchmarks.rig import connect, cpu_seconds, per_transaction, stored_accounts

_LOOK_SECONDS, _LONGEST_SECONDS = 0.05, 60


class Burst(NamedTuple):
    tx_per_s: float
    us: dict
    """For a transaction, by process. "all" is their sum."""
    overhead_us: dict
    """What else took the cores: the source, the looks for the end, and the other side."""
    accounts_share: float
    """Of the fee payers, those stored by the end. The peer's end does not wait for them."""


def run(side, slots, sample, beside):
    """Plays the prepared slots. The caller checks their rows."""
    sql, parameters = side.completion(slots, sample)
    with connect(side.stack) as connection, _paused(beside):
        connection.prepare_threshold = 0  # planning would be most of a look
        connection.execute(sql, parameters)
        backend = connection.info.backend_pid

        def overhead():
            return {
                "source": cpu_seconds(side.source.pid),
                "looks_backend": cpu_seconds(backend),
                "other_side": sum(beside.cpu().values()),
            }

        overhead_before, before = overhead(), side.cpu()
        began = side.source.play(slots, 0)[slots[0]]
        looking = time.process_time()
        while not connection.execute(sql, parameters).fetchone()[0]:
            assert time.time() < began + _LONGEST_SECONDS, "the burst was not stored"
            time.sleep(_LOOK_SECONDS)
        seconds, looking = time.time() - began, time.process_time() - looking
        after, overhead_after = side.cpu(), overhead()
    count = len(slots) * sample.size
    spent = {name: overhead_after[name] - cpu for name, cpu in overhead_before.items()}
    after["postgresql"] -= spent["looks_backend"]
    spent["looks"] = spent.pop("looks_backend") + looking
    return Burst(
        count / seconds,
        per_transaction(before, after, len(slots), sample.size),
        {name: cpu * 1e6 / count for name, cpu in spent.items()},
        stored_accounts(side.stack, slots) / side.source.payers(),
    )


@contextmanager
def _paused(side):
    """Idle services would take CPU from the other side, and new ones would have to warm up."""
    for process in side.services.values():
        process.popen.send_signal(SIGSTOP)
    try:
        yield
    finally:
        for process in side.services.values():
            process.popen.send_signal(SIGCONT)
