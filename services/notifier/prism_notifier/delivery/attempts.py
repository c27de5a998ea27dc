"""Writes what became of attempts: to each delivery, and to its webhook."""

import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from http import HTTPStatus
from typing import NamedTuple

from prism_domain.events.webhooks.filters import TEST_TYPE
from prism_domain.events.webhooks.listing import KEPT_ATTEMPTS, Attempt
from prism_notifier.delivery import policy
from prism_runtime.postgres.connection import Connection, column

# Each is looked up by its key: with old statistics, a join reads all of the webhook's.
_DELIVERIES = """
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
_WEBHOOK = """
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
    if parked := connection.execute(_DELIVERIES, given | limits).fetchall().count(("parked",)):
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
    for webhook_id, before, now in connection.execute(_WEBHOOK, given):
        if now and not before and not results[-1].is_gone:
            log.warning("webhook %s failed, and will be tried again: %s", webhook_id, error)
        elif before and not now:
            log.info("webhook %s works again", webhook_id)
