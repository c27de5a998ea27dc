"""The outbox as one replica uses it. A replica owns a webhook while that has work, by a lock of
its database session, so another takes over the moment that it dies."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from psycopg.rows import class_row

from prism_notifier.delivery import policy
from prism_notifier.delivery.attempts import Result, record
from prism_notifier.delivery.superseding import supersede
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, scalar

HELD = 256
"""The most deliveries of one webhook that a replica has in memory."""

# A backlog comes before PostgreSQL's statistics know of it, and EXISTS would then read all of it.
# A disabled webhook is sent only tests, which are due at the epoch.
_WEBHOOKS = """
SELECT number, id, s.url,
    array_remove(ARRAY[secret, CASE WHEN former_until > now() THEN former END], NULL) AS secrets,
    failures >= %(down)s AS down, paused_until > now() AS paused,
    disabled_at IS NOT NULL AS disabled,
    (SELECT due_at FROM deliveries WHERE webhook = number AND state = 'pending'
    ORDER BY due_at LIMIT 1) <= CASE WHEN disabled_at IS NULL THEN now() ELSE 'epoch' END AS due,
    disabled_at IS NULL AND probed_at < now() - %(probe)s AND (
        SELECT true FROM deliveries WHERE webhook = number AND state = 'pending' AND failures > 0
        ORDER BY failures LIMIT 1) AS probe
FROM webhooks JOIN webhook_secrets s ON s.webhook = number
"""
# The one that has failed least is the least likely to fail for a reason of its own.
_PROBE = """
WITH noted AS (UPDATE webhooks SET probed_at = now() WHERE number = %(webhook)s)
UPDATE deliveries SET due_at = now() WHERE webhook = %(webhook)s AND due_at > now() AND event = (
    SELECT event FROM deliveries WHERE webhook = %(webhook)s AND state = 'pending' AND failures > 0
    ORDER BY failures LIMIT 1)
"""
_DUE = """
SELECT event, failures, e.id, e.body, e.type ~ '[.](confirmed|withdrawn)$' FROM (
    SELECT event, failures, due_at FROM deliveries d
    WHERE webhook = %(webhook)s AND state = 'pending'
        AND due_at <= CASE WHEN %(disabled)s THEN 'epoch' ELSE now() END
        AND event NOT IN (SELECT unnest(%(held)s::int8[])) AND (
            SELECT true FROM deliveries
            WHERE subject = d.subject AND webhook = d.webhook AND event < d.event
                AND state = 'pending' AND (failures < %(ordered)s OR due_at <= now())
            LIMIT 1) IS NULL
    ORDER BY due_at {order}, event {order} LIMIT %(room)s
) due, LATERAL (SELECT id, type, body FROM events WHERE sequence = event OFFSET 0) e
ORDER BY due_at, event
"""
_OLDEST = sql(_DUE, order=sql("ASC")).as_string()
_NEWEST = sql(_DUE, order=sql("DESC")).as_string()
_OWN = "SELECT pg_try_advisory_lock(hashtext('prism.webhook'), %s)"
_DISOWN = "SELECT pg_advisory_unlock(hashtext('prism.webhook'), %s)"


class _Webhook(NamedTuple):
    number: int
    id: str
    url: str
    secrets: list[str]
    down: bool
    paused: bool
    disabled: bool
    due: bool
    probe: bool


class Parcel(NamedTuple):
    event: int
    failures: int
    id: str
    body: str


class Orders(NamedTuple):
    """For one webhook."""

    id: str
    url: str
    secrets: list[str]
    parcels: list[Parcel]
    hold_back: bool
    """Whatever has not been sent yet is to be given back."""


class Outbox:
    def __init__(self) -> None:
        self._owned: set[int] = set()
        self._owner: Connection | None = None

    def exchange(
        self, connection: Connection, results: Sequence[Result], held: Mapping[int, list[int]]
    ) -> dict[int, Orders]:
        """Takes the finished attempts, and by webhook the events that are still in memory."""
        if connection is not self._owner:
            self._owner, self._owned = connection, set()
        record(connection, results)
        orders = {}
        limits = {"down": policy.DOWN_AFTER, "probe": policy.PROBE}
        webhooks = connection.cursor(row_factory=class_row(_Webhook)).execute(_WEBHOOKS, limits)
        for webhook in webhooks:
            number, paused = webhook.number, webhook.paused
            own, parcels = held.get(number, []), []
            has_work = bool(own or ((webhook.due or webhook.probe) and not paused))
            if self._owns(connection, number, has_work) and not paused:
                if webhook.probe:
                    connection.execute(_PROBE, {"webhook": number})
                room = (1 if webhook.down else HELD) - len(own)
                parcels = _due(connection, webhook, own, room) if room > 0 else []
            hold_back = paused or webhook.down or webhook.disabled or number not in self._owned
            orders[number] = Orders(webhook.id, webhook.url, webhook.secrets, parcels, hold_back)
        for removed in self._owned - orders.keys():
            self._owns(connection, removed, wanted=False)
        return orders

    def _owns(self, connection: Connection, number: int, wanted: bool) -> bool:
        if wanted and number not in self._owned and scalar(connection, _OWN, [number]):
            self._owned.add(number)
        elif not wanted and number in self._owned:
            connection.execute(_DISOWN, [number])
            self._owned.remove(number)
        return number in self._owned


def _due(connection: Connection, webhook: _Webhook, held: list[int], room: int) -> list[Parcel]:
    """While it is down, the newest: events that it refuses must not starve the others."""
    number = webhook.number
    asked = {"webhook": number, "held": held, "room": room, "ordered": policy.ORDERED_FAILURES}
    rows = connection.execute(
        _NEWEST if webhook.down else _OLDEST, asked | {"disabled": webhook.disabled}
    ).fetchall()
    undoable = [event for event, *_, may_be_undone in rows if may_be_undone]
    superseded = supersede(connection, number, undoable, held) if undoable else ()
    return [Parcel(*row[:-1]) for row in rows if row[0] not in superseded]
