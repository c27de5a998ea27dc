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
_THOROUGH_SECONDS, _UNSETTLED_SECONDS = 8, 1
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
        self._backlog_at = 0.0

    def run(self) -> None:
        service, run = self._service, self._session.run
        thorough_at, woken, unsettled = 0.0, False, True
        while not service.stopping.is_set():
            used = time.thread_time()
            rest: float = _UNSETTLED_SECONDS if unsettled else _THOROUGH_SECONDS
            thorough = time.monotonic() >= thorough_at + rest
            if checked := run(partial(advance, every_chain=thorough)):
                self._checked()
            # Gaps also change with the journal and with time, which no trigger reports.
            if thorough or not (checked or unsettled):
                unsettled = (woken and not thorough) or run(is_unsettled)
            more = run(self._folder.step) or checked
            run(self._reconciliation.step)
            if thorough:
                thorough_at = time.monotonic()
                self._look_around()
            metrics.WATERMARK_CPU_SECONDS.inc(time.thread_time() - used)
            service.health.beat(_LOOP)
            service.health.started = True
            rest = _AFTER_BATCH_SECONDS if woken else _BUSY_SECONDS
            woken = service.stopping.wait_for(
                self._written, rest if more or unsettled else _IDLE_SECONDS
            )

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
