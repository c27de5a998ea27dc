"""Copies the feed to `prism.events.v1`, at least once and in order."""

import msgspec

from prism_core import topics
from prism_domain.events.record import event_record
from prism_domain.events.webhooks.filters import INVOICE_TYPES
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.connection import Connection, scalar

_AT_ONCE = 1000

# A session's lock, since no transaction may stay open while Kafka is away.
_OWN = "SELECT pg_try_advisory_lock(hashtext('prism.events'))"
_UNPUBLISHED = """
SELECT sequence, coalesce(wallet, account, ''), body FROM events
WHERE in_feed AND sequence > (SELECT published_through FROM notifier) ORDER BY sequence LIMIT %s
"""


def publish_some(connection: Connection, publisher: Publisher) -> bool:
    """Returns whether more may be waiting."""
    if not scalar(connection, _OWN):
        return False
    rows = connection.execute(_UNPUBLISHED, [_AT_ONCE]).fetchall()
    for _, wallet, body in rows:
        fields = msgspec.json.decode(body)
        key = fields["data"]["id"] if fields["type"] in INVOICE_TYPES else wallet
        publisher.send(topics.EVENTS, key, event_record(fields, wallet))
    if rows:
        publisher.flush()
        moved = "UPDATE notifier SET published_through = greatest(published_through, %s)"
        connection.execute(moved, [rows[-1][0]])
    connection.execute("SELECT pg_advisory_unlock_all()")
    return len(rows) == _AT_ONCE
