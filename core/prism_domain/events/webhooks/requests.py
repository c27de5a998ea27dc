"""What a user asks of the notifier: a test, a replay, or to enable a webhook."""

import json
import secrets
import time
from datetime import UTC, datetime
from functools import lru_cache

import msgspec

from prism_domain.events.webhooks.filters import TEST_TYPE
from prism_domain.events.webhooks.listing import Attempt
from prism_domain.events.webhooks.subscriptions import number_of
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, scalar

WAKE_COURIERS = "NOTIFY prism_deliveries"
TEST_SECONDS = 25
NO_NOTIFIER = f"no request was made within {TEST_SECONDS} s; is `prism notifier` running?"

REQUEUE = sql("state = 'pending', due_at = now(), failures = 0, first_tried_at = NULL")
"""An assignment that starts a delivery's three days again."""

_TEST = """
WITH made AS (
    INSERT INTO events (id, type, subject, in_feed, body) VALUES (%s, %s, %s, false, %s)
    RETURNING sequence, subject)
INSERT INTO deliveries (webhook, event, subject, due_at) SELECT %s, *, 'epoch' FROM made
RETURNING event
"""
_UNPAUSE = "UPDATE webhooks SET paused_until = now(), failures = 0 WHERE number = %s"
_PARKED = sql(
    "UPDATE deliveries SET {again} WHERE webhook = %s AND state = 'parked'", again=REQUEUE
)
_ENABLE = sql(
    """
WITH enabled AS (
    UPDATE webhooks SET disabled_at = NULL, paused_until = now(), failures = 0
    WHERE number = %s AND disabled_at IS NOT NULL RETURNING number)
UPDATE deliveries SET {again} WHERE webhook = (TABLE enabled) AND state IN ('pending', 'parked')
""",
    again=REQUEUE,
)
# A replay that is under way starts again, from the earlier of the two times.
_ASK = """
UPDATE webhooks SET replay = jsonb_build_object(
    'since', least(%s, (replay->>'since')::timestamptz),
    'last_event', (SELECT coalesce(max(sequence), 0) FROM events))
WHERE number = %s
"""


def event_body(kind: str, event_id: str, at: datetime, data: object) -> str:
    """In ASCII, so that it is safe on one line of any stream, whatever a memo holds."""
    event = {"type": kind, "id": event_id, "timestamp": _timestamp(at), "data": data}
    body = msgspec.json.encode(event)  # ten times as fast, but it escapes less
    if body.isascii() and b"\x7f" not in body:
        return body.decode()
    return json.dumps(event, separators=(",", ":"))


@lru_cache(maxsize=16)
def _timestamp(at: datetime) -> str:
    return at.astimezone(UTC).isoformat().replace("+00:00", "Z")


def send_test(connection: Connection, webhook_id: str) -> Attempt | None:
    """One attempt, which is not repeated. None if no notifier has made it in time."""
    number, event_id = number_of(connection, webhook_id), f"evt_{secrets.token_hex(16)}"
    body = event_body(TEST_TYPE, event_id, datetime.now(UTC), {"webhook": webhook_id.strip()})
    event = scalar(connection, _TEST, [event_id, TEST_TYPE, secrets.randbits(63), body, number])
    connection.execute(_UNPAUSE, [number])
    connection.execute(WAKE_COURIERS)
    deadline = time.monotonic() + TEST_SECONDS
    tried = "SELECT attempts->0 FROM deliveries WHERE webhook = %s AND event = %s"
    while not (attempt := scalar(connection, tried, [number, event])):
        if time.monotonic() > deadline:
            return None
        time.sleep(0.05)
    return Attempt.model_validate(attempt)


def enable(connection: Connection, webhook_id: str) -> int:
    """Returns how many deliveries it had kept. One that is not disabled stays as it is."""
    resumed = connection.execute(_ENABLE, [number_of(connection, webhook_id)]).rowcount
    connection.execute(WAKE_COURIERS)
    return resumed


def replay(connection: Connection, webhook_id: str, since: datetime | None) -> int:
    """With no time, only what is parked, whose number it returns. The notifier does the rest."""
    number = number_of(connection, webhook_id)
    with connection.transaction():
        connection.execute(_UNPAUSE, [number])
        if since:
            connection.execute(_ASK, [since, number])
        parked = connection.execute(_PARKED, [number]).rowcount
        enable(connection, webhook_id)
    return parked
