"""Chooses the partitions that have passed a limit of age, slots or size."""

import logging
import time
from collections.abc import Callable, Iterator

from psycopg.errors import DeadlockDetected, LockNotAvailable, QueryCanceled

from prism_domain.retention.drop import Partition
from prism_domain.retention.holds import Held, drop_unless_held, note_holds
from prism_domain.retention.size import Size
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.store import Store
from prism_runtime import metrics
from prism_runtime.logs import describe
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import POSTGRESQL, Connection, connect, scalar
from prism_runtime.service import Service
from prism_runtime.settings import Settings

PAUSE_RETENTION = "SELECT pg_advisory_lock_shared(hashtext('prism.retention'))"
"""Until the connection closes."""

_LOOP = "retention"
_SHORTEST_WAIT, _LONGEST_WAIT = 5, 300
_ROUND_SECONDS = 600  # a lowered limit can leave hundreds of partitions to drop

# Only below the newest block that ingest has vouched for: an import can claim any slot. And only
# slots that partitions hold count as kept, so that a wild height cannot make the rest look old.
_BELOW_HEAD = """
WITH held AS (
    SELECT p.*, head, least(head, indexed) AS top,
        CASE WHEN lag(high) OVER in_order = low THEN low ELSE blocks.first END AS first,
        CASE WHEN lead(low) OVER in_order = high THEN high - 1 ELSE blocks.last END AS last
    FROM partitions p JOIN chains USING (chain_id), LATERAL (
        SELECT min(height) AS first, max(height) AS last FROM block_checks
        WHERE chain_id = p.chain_id AND height >= low AND height < high) blocks
    WHERE indexed IS NOT NULL WINDOW in_order AS (PARTITION BY chain_id ORDER BY low)
), counted AS (
    SELECT *, sum(greatest(least(coalesce(last, -1), top) - first + 1, 0)) OVER (
        PARTITION BY chain_id ORDER BY low DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS slots_above
    FROM held
)
SELECT chain_id, low, high, head IS NOT NULL AND slots_above >= %s FROM counted WHERE high <= top
ORDER BY min(created_at) OVER (PARTITION BY chain_id ORDER BY low DESC), chain_id, low
"""
_OLDER = """
SELECT NOT EXISTS (SELECT FROM {manifests} WHERE created_at > cutoff)
    AND (created_at <= cutoff OR EXISTS (SELECT FROM {manifests}))
FROM partitions, (SELECT now() - %s * interval '24 hours') c (cutoff)
WHERE chain_id = %s AND low = %s
"""

log = logging.getLogger(__name__)


def keep_retention(service: Service) -> None:
    """Every writer runs this, and one at a time drops. Being cut off at any moment is safe."""
    settings, health, complaint, took = service.settings, service.health, None, 0.0
    wait = 0.0
    health.beat(_LOOP, rest=_ROUND_SECONDS)
    while not service.stopping.wait(wait):
        began, wait = time.monotonic(), _SHORTEST_WAIT
        try:
            with connect(settings) as connection:
                trouble = retain(Store(connection, settings.partition_slots), settings)
        except Exception as error:  # whatever it is, the rows must still be written
            if POSTGRESQL in health.away() or not health.started:
                health.beat(_LOOP, rest=wait + _ROUND_SECONDS)
                continue
            health.failed(_LOOP, trouble := describe(error), restart=False)
        else:
            # A hundredth of the time, however many partitions there are to measure. One slow
            # round may be a busy machine's, so the quicker of two counts.
            before, took = took, time.monotonic() - began
            wait = min(max(100 * min(before, took), _SHORTEST_WAIT), _LONGEST_WAIT)
            health.beat(_LOOP, rest=wait + _ROUND_SECONDS)
        if trouble and trouble != complaint:
            log.warning("retention: %s", trouble)
        complaint = trouble


def retain(store: Store, settings: Settings) -> str | None:
    """One round. Returns what keeps the tables over a limit, if anything does."""
    connection, trouble = store.connection, None
    size = Size(connection)

    def over_size() -> bool:
        return bool(settings.retention_gb and size.exceeds(settings.retention_gb * 1e9))

    limited = settings.retention_days or settings.retention_slots or settings.retention_gb
    if limited and scalar(connection, "SELECT pg_try_advisory_lock(hashtext('prism.retention'))"):
        try:
            holds: dict[int, tuple[int, Held]] = {}
            for partition, limit in _expired(connection, settings, over_size):
                if partition.chain_id in holds:  # a higher drop would pass over the held blocks
                    size.leave_out(partition)
                    continue
                try:
                    rows = drop_unless_held(connection, partition)
                except Held as held:
                    holds[partition.chain_id], trouble = (partition.low, held), str(held)
                    size.leave_out(partition)
                    continue
                size.dropped()
                log.info("%s: dropped %s, %d rows", limit, partition, rows)
            note_holds(connection, holds)
            if over_size() and not trouble:
                trouble = (
                    "the accounts and each chain's newest partition alone exceed RETENTION_GB; "
                    "raise it, or lower PARTITION_SLOTS"
                )
        except (QueryCanceled, LockNotAvailable, DeadlockDetected):
            trouble = "a long query or a backfill is using an expired partition; will try again"
        connection.execute("SELECT pg_advisory_unlock(hashtext('prism.retention'))")
    elif not limited:
        note_holds(connection, {})
    metrics.DATABASE_BYTES.set(size.total())
    return trouble


def _expired(
    connection: Connection, settings: Settings, over_size: Callable[[], bool]
) -> Iterator[tuple[Partition, str]]:
    """Each with the limit that it passed. The caller drops one before it takes the next."""
    kept = []
    for *bounds, far_behind in connection.execute(
        _BELOW_HEAD, [settings.retention_slots]
    ).fetchall():
        partition = Partition(*bounds)
        if settings.retention_slots and far_behind:
            yield partition, "RETENTION_SLOTS"
        elif settings.retention_days and _older(connection, partition, settings.retention_days):
            yield partition, "RETENTION_DAYS"
        else:
            kept.append(partition)
    while kept and over_size():
        yield kept.pop(0), "RETENTION_GB"


def _older(connection: Connection, partition: Partition, days: float) -> bool:
    """By when its blocks were received, so that an import or a backfill gets its days too."""
    query = sql(_OLDER, manifests=partition.of(tables_of(partition.chain_id).manifest))
    return bool(scalar(connection, query, [days, partition.chain_id, partition.low]))
