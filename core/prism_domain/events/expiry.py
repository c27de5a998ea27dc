"""Removes old events, but none that a webhook, the topic or a withdrawal still needs."""

from prism_domain.events.event import replaying, turn
from prism_runtime.postgres.connection import Connection, scalar

_AT_ONCE = 2000

_EXPIRE = """
WITH oldest AS (
    SELECT sequence, chain_id, height, subject, in_feed,
        made_at < now() - %(days)s * interval '24 hours' AS is_old
    FROM events WHERE sequence > %(after)s ORDER BY sequence LIMIT %(most)s
), spent AS (
    SELECT sequence, in_feed FROM oldest e
    WHERE is_old AND (NOT in_feed OR sequence <= (SELECT published_through FROM notifier))
        -- Undelivered, or what may supersede an undelivered event of its transaction.
        AND NOT EXISTS (
            SELECT FROM events o JOIN deliveries ON event = o.sequence
            WHERE o.subject = e.subject
                AND (o.sequence = e.sequence OR type NOT LIKE '%%.finalized')
                AND webhook = ANY(ARRAY(SELECT number FROM webhooks))
                AND state IN ('pending', 'parked'))
        -- A block that is not settled yet may need the row for its withdrawal.
        AND NOT EXISTS (
            SELECT FROM block_events b WHERE (chain_id, height) = (e.chain_id, e.height)
                AND kind = 'confirmed' AND NOT EXISTS (
                    SELECT FROM block_events
                    WHERE (chain_id, height, hash) = (b.chain_id, b.height, b.hash)
                        AND sequence > b.sequence
                        AND sequence <= (SELECT read_through FROM notifier)))
), delivered AS (
    DELETE FROM deliveries WHERE webhook = ANY(ARRAY(SELECT number FROM webhooks))
        AND event = ANY(ARRAY(SELECT sequence FROM spent))
), disowned AS (
    DELETE FROM merchant_events WHERE event = ANY(ARRAY(SELECT sequence FROM spent))
), gone AS (
    DELETE FROM events WHERE sequence = ANY(ARRAY(SELECT sequence FROM spent))
), noted AS (
    UPDATE notifier SET expired_through = greatest(
        expired_through, (SELECT max(sequence) FROM spent WHERE in_feed))
)
SELECT CASE WHEN bool_and(is_old) THEN max(sequence) END FROM oldest
"""


def expire_some(connection: Connection, days: float, after: int) -> int | None:
    """Returns where to go on, if more may be old."""
    with replaying(connection), turn(connection):
        last: int | None = scalar(
            connection, _EXPIRE, {"days": days, "after": after, "most": _AT_ONCE}
        )
    return last
