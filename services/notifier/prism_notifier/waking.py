"""Wakes each of the notifier's loops when it has work, so that an idle one makes no queries."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import LiteralString

from prism_domain.coverage.block_events import NEW_BLOCKS
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import Connection
from prism_runtime.postgres.session import Session
from prism_runtime.service import Service

EVENTS, BACKGROUND, INVOICES, TOPIC = "events", "decoders and replays", "invoices", "topic"

_LOOK_SECONDS = 1
_DELIVERIES = "prism_deliveries"
_CHANNELS = {
    NEW_BLOCKS: [EVENTS],
    "prism_amendments": [EVENTS],
    "prism_invoice_changes": [INVOICES],
    _DELIVERIES: [TOPIC],
}
# For what no notification tells of: work that waits for a time or a proof, a notification that was
# lost with a connection, and blocks that give no events, which are passed over several at a time.
_WAITING: dict[str, LiteralString] = {
    EVENTS: """EXISTS (TABLE amendments) OR (
        SELECT true FROM deferred_blocks d, LATERAL (
            SELECT FROM block_events e JOIN block_checks USING (chain_id, height)
            WHERE e.sequence = d.sequence AND whole OFFSET 0) due
        LIMIT 1
    ) OR (
        SELECT happened_at FROM block_events WHERE sequence > read_through ORDER BY sequence LIMIT 1
    ) < now() - interval '3 s'""",
    BACKGROUND: """EXISTS (TABLE decoded_notices)
        OR EXISTS (SELECT FROM webhooks WHERE replay IS NOT NULL)""",
    INVOICES: "EXISTS (TABLE invoice_changes) OR (SELECT min(due_at) FROM invoices) IS NOT NULL",
    TOPIC: "(SELECT max(sequence) FROM events WHERE in_feed) > published_through",
}
_LOOK = sql("SELECT {each} FROM notifier", each=joined(map(sql, _WAITING.values()))).as_string()


class Waker:
    def __init__(self, service: Service, wake_courier: Callable[[], None]) -> None:
        self._service, self._wake_courier = service, wake_courier
        self.woken = {loop: threading.Event() for loop in _WAITING}
        self._looking: Connection | None = None

    def run(self) -> None:
        service = self._service
        try:
            with closing(Session(service.settings, service.health, "listener")) as session:
                while not service.stopping.is_set():
                    service.health.beat("listener")
                    session.run(self._look)
                    due = time.monotonic() + _LOOK_SECONDS
                    while (left := due - time.monotonic()) > 0 and not service.stopping.is_set():
                        self._pass_on(session.rest(_CHANNELS, left, service.stopping))
        finally:  # the courier sleeps with no time limit
            service.stopping.set()
            self._wake_courier()

    def _look(self, connection: Connection) -> None:
        if connection is not self._looking:
            # The plan is kept, and must not be one that only suits empty tables.
            connection.execute("SET enable_seqscan = off")
            self._looking = connection
        for found in connection.execute(_LOOK, prepare=True):
            for woken, waiting in zip(self.woken.values(), found, strict=True):
                if waiting:
                    woken.set()

    def _pass_on(self, channels: set[str]) -> None:
        for channel in channels:
            for loop in _CHANNELS[channel]:
                self.woken[loop].set()
        if _DELIVERIES in channels:
            self._wake_courier()
