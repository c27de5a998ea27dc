"""The outbox as one replica uses it: which deliveries are due, and what became of the last ones.

A replica owns a webhook while that has work, by a lock of its database session, so another takes
over the moment that it dies.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from http import HTTPStatus
from typing import NamedTuple

from psycopg.rows import class_row

from prism_domain.events.event import body_for, row_of
from prism_domain.events.webhooks.filters import CONFIRMED, FINALIZED, TEST_TYPE, WITHDRAWN
from prism_domain.events.webhooks.listing import KEPT_ATTEMPTS, Attempt
from prism_notifier.delivery import policy
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column, scalar

# Each is looked up by its key: with old statistics, a join reads all of the webhook's.
_NOTE_DELIVERIES = """
UPDATE deliveries d SET
    state = CASE
        WHEN r.ok THEN 'delivered'
        WHEN (SELECT type FROM events WHERE sequence = d.event) = %(test)s THEN 'failed'
        WHEN first_tried_at < now() - %(patience)s THEN 'parked'
        ELSE 'pending' END,
    first_tried_at = coalesce(first_tried_at, now()),
    failures = failures + (NOT r.ok)::int,
    due_at = now() + r.wait * interval '1 s',
    attempt_count = attempt_count + 1,
    attempts = CASE WHEN attempt_count < %(kept)s THEN attempts ELSE attempts - 0 END || r.attempt
FROM jsonb_to_recordset(%(results)s::jsonb) r (event int8, ok bool, wait float8, attempt jsonb)
WHERE d.ctid = (SELECT ctid FROM deliveries WHERE (webhook, event) = (%(webhook)s, r.event))
    AND (r.ok OR state = 'pending')
RETURNING state
"""
_NOTE_ENDPOINT = """
WITH old AS (
    SELECT failures, CASE WHEN %(worked)s THEN 0 ELSE failures END + %(streak)s AS streak
    FROM webhooks WHERE number = %(webhook)s)
UPDATE webhooks SET failures = streak, last_error = %(error)s,
    paused_until = greatest(paused_until, now() + interval '1 s' * greatest(
        %(asked)s, CASE WHEN streak >= %(down)s THEN %(pause)s ELSE 0 END))
FROM old WHERE number = %(webhook)s AND (old.failures, streak, %(asked)s) <> (0, 0, 0)
RETURNING id, old.failures, streak
"""
_DISABLE = """
UPDATE webhooks SET disabled_at = now() WHERE number = %s AND disabled_at IS NULL RETURNING id
"""
# Not more often than the probes, or events that are always refused would lose their backoff.
_SWEEP = """
WITH swept AS (
    UPDATE webhooks SET swept_at = now()
    WHERE number = %(webhook)s AND swept_at < now() - %(probe)s / 2 RETURNING number)
UPDATE deliveries SET due_at = now()
WHERE webhook = (TABLE swept) AND state = 'pending' AND due_at > now()
"""

HELD = 256
"""The most deliveries of one webhook that a replica has in memory."""

# A backlog comes before PostgreSQL's statistics know of it, and EXISTS would then read all of it.
# A disabled webhook is sent only tests, which are due at the epoch.
_WEBHOOKS = """
SELECT number, id, s.url, merchant, public_only,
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
# A transaction's earlier events are asked for so that only the index by subject fits.
_DUE = """
SELECT event, failures, e.id, e.body, e.type ~ '[.](confirmed|withdrawn)$',
    (SELECT label FROM merchant_events WHERE (event, merchant) = (due.event, %(merchant)s))
FROM (
    SELECT event, failures, due_at FROM deliveries d
    WHERE webhook = %(webhook)s AND state = 'pending'
        AND due_at <= CASE WHEN %(disabled)s THEN 'epoch' ELSE now() END
        AND event NOT IN (SELECT unnest(%(held)s::int8[])) AND (
            SELECT true FROM deliveries
            WHERE (subject, webhook, event) < (d.subject, d.webhook, d.event)
                AND (subject, webhook) >= (d.subject, d.webhook)
                AND state = 'pending' AND (failures < %(ordered)s OR due_at <= now())
            ORDER BY subject DESC, webhook DESC, event DESC LIMIT 1) IS NULL
    ORDER BY due_at {order}, event {order} LIMIT %(room)s
) due, LATERAL (SELECT id, type, body FROM events WHERE sequence = event OFFSET 0) e
ORDER BY due_at, event
"""
_OLDEST = sql(_DUE, order=sql("ASC")).as_string()
_NEWEST = sql(_DUE, order=sql("DESC")).as_string()
_OWN = "SELECT pg_try_advisory_lock(hashtext('prism.webhook'), %s)"
_DISOWN = "SELECT pg_advisory_unlock(hashtext('prism.webhook'), %s)"

_OF_THE_SAME_TRANSACTIONS = """
SELECT (chain_id, e.subject, wallet, asset, regexp_replace(type, '[a-z]+$', ''))::text,
    sequence, split_part(type, '.', -1), hash, body,
    coalesce(attempt_count > 0, false) OR sequence = ANY(%(held)s::int8[]),
    coalesce(state = 'pending', false), coalesce(failures, 0)
FROM events e LEFT JOIN LATERAL (
    SELECT * FROM deliveries WHERE (webhook, event) = (%(webhook)s, sequence) OFFSET 0) d ON true
WHERE e.subject = ANY(ARRAY(SELECT subject FROM events WHERE sequence = ANY(%(due)s::int8[])))
"""
_SUPERSEDE = """
UPDATE deliveries SET state = 'superseded' WHERE webhook = %s AND event = ANY(%s::int8[])
"""

log = logging.getLogger(__name__)


class Result(NamedTuple):
    webhook: int
    event: int
    earlier_failures: int
    attempt: Attempt
    retry_after: float

    @property
    def is_gone(self) -> bool:
        return self.attempt.status == HTTPStatus.GONE

    @property
    def stops(self) -> bool:
        """The endpoint wants no more, for a while or at all."""
        return bool(self.retry_after) or self.is_gone


def record(connection: Connection, results: Sequence[Result]) -> None:
    """Writes what became of attempts: to each delivery, and to its webhook."""
    by_webhook = defaultdict(list)
    for result in results:
        by_webhook[result.webhook].append(result)
    for webhook, own in by_webhook.items():
        with connection.transaction():
            # A crash of the database can then only make a request repeat.
            connection.execute("SET LOCAL synchronous_commit = off")
            _note_endpoint(connection, webhook, own)
            if any(result.is_gone for result in own):
                for webhook_id in column(connection, _DISABLE, [webhook]):
                    log.error("disabled webhook %s: it answered 410 Gone", webhook_id)
            if any(result.earlier_failures and result.attempt.succeeded for result in own):
                connection.execute(_SWEEP, {"webhook": webhook, "probe": policy.PROBE})
            _note_deliveries(connection, webhook, own)


def _note_deliveries(connection: Connection, webhook: int, results: list[Result]) -> None:
    rows = [
        {
            "event": result.event,
            "ok": result.attempt.succeeded,
            "wait": max(policy.BACKOFF.delay(result.earlier_failures), result.retry_after),
            "attempt": result.attempt.model_dump(mode="json"),
        }
        for result in results
    ]
    given = {"webhook": webhook, "results": json.dumps(rows)}
    limits = {"test": TEST_TYPE, "patience": policy.PATIENCE, "kept": KEPT_ATTEMPTS}
    if parked := connection.execute(_NOTE_DELIVERIES, given | limits).fetchall().count(("parked",)):
        log.error("parked %d deliveries; `prism webhook list` shows whose", parked)


def _note_endpoint(connection: Connection, webhook: int, results: list[Result]) -> None:
    worked = [result.attempt.succeeded for result in results]
    streak = worked[::-1].index(True) if any(worked) else len(results)
    error = results[-1].attempt.outcome if streak else None
    given = {
        "webhook": webhook,
        "worked": any(worked),
        "streak": streak,
        "error": error,
        "asked": max(result.retry_after for result in results),
        "down": policy.DOWN_AFTER,
        "pause": policy.DOWN_PAUSE,
    }
    for webhook_id, before, now in connection.execute(_NOTE_ENDPOINT, given):
        if now and not before and not results[-1].is_gone:
            log.warning("webhook %s failed, and will be tried again: %s", webhook_id, error)
        elif before and not now:
            log.info("webhook %s works again", webhook_id)


class _Webhook(NamedTuple):
    number: int
    id: str
    url: str
    merchant: str | None
    public_only: bool
    secrets: list[str]
    down: bool
    paused: bool
    disabled: bool
    due: bool | None
    """None if nothing is pending."""
    probe: bool


class Parcel(NamedTuple):
    event: int
    failures: int
    id: str
    body: str
    undoable: bool
    """A later event may supersede it."""


class Orders(NamedTuple):
    """For one webhook."""

    id: str
    url: str
    public_only: bool
    secrets: list[str]
    parcels: list[Parcel]
    hold_back: bool
    """Whatever has not been sent yet is to be given back."""


class Outbox:
    def __init__(self) -> None:
        self._owned: set[int] = set()
        self._owner: Connection | None = None
        self.has_pending = False

    def exchange(
        self, connection: Connection, results: Sequence[Result], held: Mapping[int, list[int]]
    ) -> dict[int, Orders]:
        """Takes the finished attempts, and by webhook the events that are still in memory."""
        if connection is not self._owner:
            self._owner, self._owned = connection, set()
        record(connection, results)
        orders, self.has_pending = {}, False
        limits = {"down": policy.DOWN_AFTER, "probe": policy.PROBE}
        webhooks = connection.cursor(row_factory=class_row(_Webhook)).execute(_WEBHOOKS, limits)
        for webhook in webhooks:
            number, paused = webhook.number, webhook.paused
            self.has_pending |= webhook.due is not None and not webhook.disabled
            own, parcels = held.get(number, []), []
            has_work = bool(own or ((webhook.due or webhook.probe) and not paused))
            if self._owns(connection, number, has_work) and not paused:
                if webhook.probe:
                    connection.execute(_PROBE, {"webhook": number})
                room = (1 if webhook.down else HELD) - len(own)
                parcels = _due(connection, webhook, own, room) if room > 0 else []
            hold_back = paused or webhook.down or webhook.disabled or number not in self._owned
            orders[number] = Orders(
                webhook.id, webhook.url, webhook.public_only, webhook.secrets, parcels, hold_back
            )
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
    own = {"disabled": webhook.disabled, "merchant": (merchant := webhook.merchant)}
    query = _NEWEST if webhook.down else _OLDEST
    due = [
        Parcel(
            event, failures, id_, body_for(merchant, label, body) if merchant else body, undoable
        )
        for event, failures, id_, body, undoable, label in connection.execute(query, asked | own)
    ]
    undoable = [parcel.event for parcel in due if parcel.undoable]
    superseded = supersede(connection, number, undoable, held) if undoable else ()
    return [parcel for parcel in due if parcel.event not in superseded]


class _Delivery(NamedTuple):
    """An event, and what has become of it at one webhook."""

    sequence: int
    step: str
    hash: str
    body: str
    sent: bool
    """The endpoint may have had it, or is about to."""
    pending: bool
    failures: int


def supersede(connection: Connection, webhook: int, due: list[int], held: list[int]) -> set[int]:
    """Marks and returns those of `due` that would undo what the webhook has had since.

    `held` are on their way.
    """
    related = defaultdict(list)
    asked = {"webhook": webhook, "due": due, "held": held}
    for parties, *event in connection.execute(_OF_THE_SAME_TRANSACTIONS, asked):
        related[parties].append(_Delivery(*event))
    stale = {
        event.sequence
        for events in related.values()
        for event in events
        if event.sequence in due and any(_supersedes(other, event, held) for other in events)
    }
    if stale:
        connection.execute(_SUPERSEDE, [webhook, list(stale)])
    return stale


def _supersedes(other: _Delivery, event: _Delivery, held: Collection[int]) -> bool:
    """Both are of one transaction, wallet and asset. `event` is `confirmed` or `withdrawn`."""
    earlier, same_block = other.sequence < event.sequence, other.hash == event.hash
    if other.step == FINALIZED and not same_block:  # a reorg moved the transaction
        return other.sent
    if other.step == FINALIZED and event.step == WITHDRAWN and earlier:
        return False  # a final entry, which a later explanation has replaced
    # A replay sends a row's events again in order, so one that is pending comes after this one.
    passed = other.sent and (
        not other.pending or other.sequence in held or event.failures >= policy.ORDERED_FAILURES
    )
    if other.step == FINALIZED:
        undone = event.step == WITHDRAWN or passed
    else:
        undone = passed and not earlier and other.step != event.step
        undone &= same_block or other.step == CONFIRMED
    return undone and row_of(other.body) == row_of(event.body)
