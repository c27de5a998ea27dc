"""What waits, as metrics. Every replica reports the same figures."""

from prism_domain.events.webhooks.listing import SECONDS_BEHIND
from prism_runtime import metrics
from prism_runtime.postgres.connection import Connection

_WEBHOOKS = """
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


def export_backlog(connection: Connection) -> None:
    # With none, one row of zeros shows that the figures are measured.
    rows = connection.execute(_WEBHOOKS).fetchall() or [("", 0, 0, 0, 0)]
    for gauge in _GAUGES:
        gauge.clear()
    for webhook_id, *figures in rows:
        for gauge, figure in zip(_GAUGES, figures, strict=True):
            gauge.labels(webhook_id).set(figure)
    (behind,) = connection.execute(SECONDS_BEHIND).fetchall()[0]
    metrics.NOTIFIER_BEHIND.set(behind)
