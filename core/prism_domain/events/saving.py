"""Stores events, and in the same statement queues them for the webhooks that want them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from prism_domain.events.event import EventRow, row_of
from prism_domain.events.webhooks.filters import FINALIZED
from prism_domain.events.webhooks.requests import WAKE_COURIERS
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column

WANTS = sql("""e.type = ANY(w.types) AND coalesce(w.chain_id, e.chain_id) = e.chain_id
    AND (w.wallet IS NULL OR w.wallet IN (e.wallet, e.account))
    AND coalesce(w.asset, e.asset) = e.asset""")
"""Whether the webhook `w` wants the event `e`."""

_SAVE = sql(
    """
WITH made AS (
    INSERT INTO events (
        chain_id, height, hash, subject, id, type, wallet, account, asset, body, in_feed)
    SELECT *, %s FROM unnest(
        %b::int8[], %b::int8[], %b::text[], %b::int8[], %b::text[], %b::text[], %b::text[],
        %b::text[], %b::text[], %b::text[])
    ON CONFLICT (id) DO NOTHING
    RETURNING sequence, chain_id, subject, type, wallet, account, asset, in_feed
), queued AS (
    INSERT INTO deliveries (webhook, event, subject)
    SELECT w.number, e.sequence, e.subject FROM made e JOIN webhooks w ON e.in_feed AND {wants}
)
SELECT type FROM made
""",
    wants=WANTS,
).as_string()
_FINAL = """
SELECT chain_id, subject, type, wallet, asset, body FROM events
WHERE subject = ANY(%s::int8[]) AND in_feed AND type LIKE '%%.finalized'
"""


@contextmanager
def turn(connection: Connection) -> Iterator[None]:
    """Events are made by one replica at a time, so that they commit in order.

    The lock comes before the snapshot, so that is never stale.
    """
    with connection.transaction():
        connection.execute(
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; LOCK notifier IN EXCLUSIVE MODE"
        )
        yield


def save_events(connection: Connection, events: Sequence[EventRow], in_feed: bool) -> list[str]:
    """Returns the types of the new ones. Call it in a `turn`."""
    if not (events := _before_finality(connection, events) if in_feed else events):
        return []
    made = column(connection, _SAVE, [in_feed, *map(list, zip(*events, strict=True))])
    connection.execute(WAKE_COURIERS)
    return made


def _before_finality(connection: Connection, events: Sequence[EventRow]) -> Sequence[EventRow]:
    """An orphan can be found after its payment has become final in another block."""
    subjects = list({event.subject for event in events if not event.type.endswith(FINALIZED)})
    found = connection.execute(_FINAL, [subjects]).fetchall() if subjects else []
    if not (final := {(*parties, row_of(body)) for *parties, body in found}):
        return events

    def is_final(e: EventRow) -> bool:
        kind = f"{e.type.rpartition('.')[0]}.{FINALIZED}"
        return (e.chain_id, e.subject, kind, e.wallet, e.asset, row_of(e.body)) in final

    return [event for event in events if event.type.endswith(FINALIZED) or not is_final(event)]
