"""The watermark's loop. Every writer takes turns at it, whichever topics it writes."""

import threading
import time
from collections.abc import Callable
from functools import partial

from prism_core.chain import chain_name
from prism_domain.coverage.by_address import Reconciliation
from prism_domain.coverage.folding import Folder
from prism_domain.coverage.orphans import IngestRequests, find_requests
from prism_domain.coverage.watermark import advance, is_unsettled
from prism_domain.status.backlog import note_backlogs
from prism_domain.watchlist.watched import LISTED_SQL
from prism_runtime import metrics
from prism_runtime.postgres.connection import Connection, scalar
from prism_runtime.postgres.session import Session
from prism_runtime.service import Service

_LOOP = "watermark"
_BUSY_SECONDS, _AFTER_BATCH_SECONDS = 0.2, 0.5  # most batches need one round
_IDLE_SECONDS = 2  # for what others change, such as a row that is deleted by hand
# Between rounds that also look at the chains in which no row has changed.
_THOROUGH_SECONDS, _UNSETTLED_SECONDS = {"chain": 4, "wallets": 10}, 1
_LONGEST_BACKLOG_SECONDS = 60

_POSITIONS = """
SELECT chain_id, complete_through, retained_from, jsonb_array_length(gaps), dead_letters
FROM chains JOIN watermarks USING (chain_id)
"""


class Rounds:
    def __init__(
        self, service: Service, written: threading.Event, checked: Callable[[], None]
    ) -> None:
        """`checked` is called after each round that had work."""
        self._service, self._written, self._checked = service, written, checked
        self._session = Session(service.settings, service.health, _LOOP)
        self._requests = IngestRequests(service.settings)
        self._folder = Folder(service.settings.fold_after_hours)
        self._reconciliation = Reconciliation()
        self._thorough_seconds = _THOROUGH_SECONDS[service.settings.follow]
        self._backlog_at = self._settled_until = 0.0

    def run(self) -> None:
        service, run = self._service, self._session.run
        due, woken, unsettled = 0.0, False, False
        while not service.stopping.is_set():
            used, thorough = time.thread_time(), time.monotonic() >= due
            if checked := run(partial(advance, every_chain=thorough)):
                self._checked()
            more = run(self._folder.step) or checked
            run(self._reconciliation.step)
            if thorough:
                self._look_around()
                due = time.monotonic() + self._thorough_seconds
            # Gaps also change with the journal and with time, which no trigger reports.
            if time.monotonic() >= self._settled_until:
                before, unsettled = unsettled, run(is_unsettled)
                self._settled_until = time.monotonic() + _UNSETTLED_SECONDS / 2
                if before and unsettled:  # once may be a position that came ahead of its block
                    due = min(due, time.monotonic() + _UNSETTLED_SECONDS / 2)
            metrics.WATERMARK_CPU_SECONDS.inc(time.thread_time() - used)
            service.health.beat(_LOOP)
            service.health.started = True
            rest = _AFTER_BATCH_SECONDS if woken else _BUSY_SECONDS
            rest = rest if more or unsettled else min(_IDLE_SECONDS, due - time.monotonic())
            woken = service.stopping.wait_for(self._written, rest)

    def _look_around(self) -> None:
        self._session.run(_export)
        self._requests.send(self._session.run(find_requests))
        if (began := time.monotonic()) >= self._backlog_at:
            self._session.run(note_backlogs)
            rest = 200 * (time.monotonic() - began)  # so a long backlog costs little
            self._backlog_at = began + min(rest, _LONGEST_BACKLOG_SECONDS)


def _export(connection: Connection) -> None:
    metrics.WATCHED_ADDRESSES.set(scalar(connection, LISTED_SQL))
    for chain_id, through, retained_from, gaps, dead_letters in connection.execute(_POSITIONS):
        chain = chain_name(chain_id)
        metrics.COMPLETE_THROUGH.labels(chain).set(through or 0)
        metrics.RETAINED_FROM.labels(chain).set(retained_from)
        metrics.OPEN_GAPS.labels(chain).set(gaps)
        metrics.OPEN_DEAD_LETTERS.labels(chain).set(dead_letters)
        metrics.UNEXPLAINED.labels(chain)  # from 0, or its first would be no increase
