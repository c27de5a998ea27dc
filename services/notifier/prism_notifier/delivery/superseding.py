"""Keeps back the deliveries that would undo what their webhook has been told since."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from prism_domain.events.event import row_of
from prism_domain.events.webhooks.filters import CONFIRMED, FINALIZED, WITHDRAWN
from prism_notifier.delivery import policy
from prism_runtime.postgres.connection import Connection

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
    """Marks and returns those of `due` that must not be sent. `held` are on their way."""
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
