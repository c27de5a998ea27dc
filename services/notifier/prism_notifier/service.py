"""`prism notifier`: a thread each to make events, deliver them, publish them and keep house."""

import math
import threading
import time
from collections.abc import Callable
from functools import cache, partial

import msgspec
from psycopg.types.json import set_json_loads

from prism_domain.events.amendments import announce_amendments
from prism_domain.events.announce import announce
from prism_domain.events.decoded import announce_decoded, has_notices
from prism_domain.events.expiry import expire_some
from prism_domain.events.replay import replay_some
from prism_domain.events.topic import publish_some
from prism_domain.events.webhooks.listing import SECONDS_BEHIND
from prism_domain.invoices.review import Sweep, review_invoices
from prism_domain.status.problems import NO_CHAIN
from prism_domain.status.reports import report_to_tables
from prism_notifier.delivery.courier import Courier
from prism_notifier.waking import BACKGROUND, EVENTS, INVOICES, TOPIC, Waker
from prism_runtime import metrics
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.connection import Connection
from prism_runtime.postgres.session import Session
from prism_runtime.service import Service, run_together, start_service
from prism_runtime.settings import Settings

_BACKLOG_SECONDS = 5
_EXPIRY_SECONDS = 600

# From the clock, so that a cursor lies before all new events in a new or restored database.
_BEGIN = """
UPDATE notifier SET private_hosts = %s RETURNING setval('events_sequence_seq', greatest(
    nextval('events_sequence_seq') + 1000, (extract(epoch FROM now()) * 1e6)::int8))
"""

_BACKLOG = """
SELECT w.id, pending, parked, coalesce(extract(epoch FROM now() - made_at), 0),
    (disabled_at IS NOT NULL)::int
FROM webhooks w, LATERAL (
    SELECT count(*) FILTER (WHERE state = 'pending') AS pending,
        count(*) FILTER (WHERE state = 'parked') AS parked,
        min(event) FILTER (WHERE state = 'pending') AS oldest
    FROM deliveries WHERE webhook = number AND state <> 'delivered') undelivered
LEFT JOIN events ON sequence = oldest
"""
_GAUGES = (
    metrics.WEBHOOK_PENDING,
    metrics.WEBHOOK_PARKED,
    metrics.WEBHOOK_OLDEST,
    metrics.WEBHOOK_DISABLED,
)


def run(settings: Settings) -> None:
    settings.database  # noqa: B018  (a missing URL is reported before anything starts)
    service = start_service(settings, await_kafka=False)  # webhooks need only PostgreSQL
    courier = Courier(service)
    waker = Waker(service, courier.wake)
    woken = waker.woken

    def of_wallets(connection: Connection) -> bool:
        more = announce(connection) | announce_amendments(connection)
        if has_notices(connection):
            woken[BACKGROUND].set()
        return more

    def in_background(connection: Connection) -> bool:
        return announce_decoded(connection) | replay_some(connection)

    makers: dict[str, Callable[[Connection], bool]] = {
        EVENTS: of_wallets,
        BACKGROUND: in_background,
        INVOICES: partial(review_invoices, sweep=Sweep()),
    }
    woken[EVENTS].set()  # its first turn makes the service ready
    loops: list[Callable[[], None]] = [
        *(partial(_make_events, service, name, make, woken[name]) for name, make in makers.items()),
        partial(_publish, service, woken[TOPIC]),
        waker.run,
        partial(_keep_house, service),
        partial(report_to_tables, service, "notifier", lambda _: [NO_CHAIN]),
        courier.run,
    ]
    run_together(service, loops)


def _repeat(
    service: Service, name: str, work: Callable[[Connection], bool], woken: threading.Event
) -> None:
    session = Session(service.settings, service.health, name)
    while not service.stopping.is_set():
        service.health.beat(name, rest=math.inf)
        due = service.stopping.wait_for(woken)
        service.health.beat(name)
        if due and session.run(work):
            woken.set()


def _make_events(
    service: Service, name: str, make: Callable[[Connection], bool], woken: threading.Event
) -> None:
    prepared: Connection | None = None

    def work(connection: Connection) -> bool:
        nonlocal prepared
        if connection is not prepared:
            set_json_loads(msgspec.json.decode, connection)
            connection.execute(_BEGIN, [service.settings.webhook_private_hosts or ""])
            prepared, service.health.started = connection, True
        return make(connection)

    _repeat(service, name, work, woken)


class _Stopping(Exception):
    pass


def _publish(service: Service, woken: threading.Event) -> None:
    def waiting() -> None:
        service.health.waits_for_kafka(TOPIC)
        if service.stopping.is_set():
            raise _Stopping

    @cache
    def publisher() -> Publisher:
        """With the first event, since an idle client still wakes its threads."""
        return Publisher(service.settings, waiting)

    try:
        _repeat(service, TOPIC, lambda connection: publish_some(connection, publisher()), woken)
    except _Stopping:
        publisher().abandon()


def _keep_house(service: Service) -> None:
    session = Session(service.settings, service.health, "housekeeping")
    days, after, due = service.settings.event_retention_days, 0, 0.0
    while True:
        if not after:
            session.run(export_backlog)
        if days and time.monotonic() >= due:
            after = session.run(partial(expire_some, days=days, after=after)) or 0
            due = 0 if after else time.monotonic() + _EXPIRY_SECONDS
        service.health.beat("housekeeping", rest=_BACKLOG_SECONDS)
        if service.stopping.wait(0.05 if after else _BACKLOG_SECONDS):
            return


def export_backlog(connection: Connection) -> None:
    """What waits, as metrics. Every replica reports the same figures."""
    # With none, one row of zeros shows that the figures are measured.
    rows = connection.execute(_BACKLOG).fetchall() or [("", 0, 0, 0, 0)]
    for gauge in _GAUGES:
        gauge.clear()
    for webhook_id, *figures in rows:
        for gauge, figure in zip(_GAUGES, figures, strict=True):
            gauge.labels(webhook_id).set(figure)
    (behind,) = connection.execute(SECONDS_BEHIND).fetchall()[0]
    metrics.NOTIFIER_BEHIND.set(behind)
