"""Retention's loop: thins the ranges that have passed a limit, and merges small partitions."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import lru_cache

from psycopg import DatabaseError
from psycopg.errors import DeadlockDetected, LockNotAvailable, QueryCanceled

from prism_domain.retention.forgetting import forget_books
from prism_domain.retention.holds import Filling, Held, drop_unless_held, note_holds
from prism_domain.retention.merging import merge
from prism_domain.retention.size import Size
from prism_domain.retention.small import due_merges, merged_bytes
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.locks import is_awaited
from prism_domain.store.partitions import Range, range_size
from prism_domain.store.store import Store
from prism_runtime import metrics
from prism_runtime.logs import describe
from prism_runtime.postgres.connection import POSTGRESQL, Connection, column, connect, scalar
from prism_runtime.service import Service
from prism_runtime.settings import Settings

PAUSE_RETENTION = "SELECT pg_advisory_lock_shared(hashtext('prism.retention'))"
"""Until the connection closes."""

_LOOP = "retention"
_SHORTEST_WAIT, _LONGEST_WAIT = 5, 300
_CALM_SECONDS = 60
_ROUND_SECONDS = 600  # a lowered limit can leave hundreds of ranges to drop
_MERGING_SECONDS = 30  # of a round; then the limits have their turn
_BUSY = (QueryCanceled, LockNotAvailable, DeadlockDetected)

# Only below the newest block that ingest has vouched for: an import can claim any slot. And only
# slots that ranges hold count as kept, so that a wild height cannot make the rest look old.
# Age goes by when blocks were received, so that an import or a backfill gets its days too.
_BELOW_HEAD = """
WITH held AS (
    SELECT p.*, head, least(head, indexed) AS top,
        CASE WHEN lag(high) OVER in_order = low THEN low
            ELSE (SELECT min({height}) FROM {blocks}) END AS first,
        CASE WHEN lead(low) OVER in_order = high THEN high - 1
            ELSE (SELECT max({height}) FROM {blocks}) END AS last
    FROM partitions p JOIN chains USING (chain_id)
    WHERE chain_id = {chain} AND indexed IS NOT NULL WINDOW in_order AS (ORDER BY low)
), counted AS (
    SELECT *, sum(greatest(least(coalesce(last, -1), top) - first + 1, 0)) OVER (
        ORDER BY low DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS slots_above
    FROM held
)
SELECT min(created_at) OVER (ORDER BY low DESC), chain_id, low, high, CASE
    WHEN %(slots)s > 0 AND head IS NOT NULL AND slots_above >= %(slots)s THEN 'RETENTION_SLOTS'
    WHEN %(days)s > 0 AND NOT EXISTS (SELECT FROM {blocks} AND m.created_at > cutoff OFFSET 0)
        AND (p.created_at <= cutoff OR EXISTS (SELECT FROM {blocks} OFFSET 0)) THEN 'RETENTION_DAYS'
    END
FROM counted p, (SELECT now() - %(days)s * interval '24 hours') c (cutoff) WHERE high <= top
"""
_BLOCKS = "{manifests} m WHERE {on_m} AND {height} >= p.low AND {height} < p.high"

log = logging.getLogger(__name__)


def keep_retention(service: Service) -> None:
    """Every writer runs this, and one at a time drops. Being cut off at any moment is safe."""
    settings, health, complaint, took = service.settings, service.health, None, 0.0
    wait, connection, pace, merged = 0.0, None, _Pace(), 0
    health.beat(_LOOP, rest=_ROUND_SECONDS)
    while not service.stopping.wait(wait):
        began, wait = time.monotonic(), _SHORTEST_WAIT
        try:
            connection = _working(connection) or connect(settings)
            if not (pace.is_due(connection) or complaint or merged):
                health.beat(_LOOP, rest=wait + _ROUND_SECONDS)
                continue
            trouble = retain(Store(connection, range_size(settings)), settings)
            merged = merge_small(connection, merged_bytes(settings))
        except Exception as error:  # whatever it is, the rows must still be written
            if connection:
                connection.close()
            if POSTGRESQL in health.away() or not health.started:
                health.beat(_LOOP, rest=wait + _ROUND_SECONDS)
                continue
            health.failed(_LOOP, trouble := describe(error), restart=False)
        else:
            # A hundredth of the time, however many partitions there are to measure. One slow
            # round may be a busy machine's, so the quicker of two counts.
            before, took = took, 0 if merged else time.monotonic() - began
            wait = min(max(100 * min(before, took), _SHORTEST_WAIT), _LONGEST_WAIT)
            health.beat(_LOOP, rest=wait + _ROUND_SECONDS)
        if trouble and trouble != complaint:
            log.warning("retention: %s", trouble)
        complaint = trouble


class _Pace:
    """Most work comes with a new range. Rounds grow rarer for as long as none opens or goes."""

    def __init__(self) -> None:
        self._ranges: object = None
        self._changed_at = self._due = 0.0

    def is_due(self, connection: Connection) -> bool:
        now = time.monotonic()
        ranges = connection.execute("SELECT count(*), sum(low) FROM partitions").fetchone()
        if ranges != self._ranges:
            self._ranges, self._changed_at = ranges, now
        elif now < self._due:
            return False
        self._due = now + min(now - self._changed_at, _CALM_SECONDS)
        return True


def _working(connection: Connection | None) -> Connection | None:
    """A new one costs more than a round does."""
    with suppress(DatabaseError):
        return connection and connection.execute("").connection
    return None


def retain(store: Store, settings: Settings) -> str | None:
    """One round. Returns what keeps the tables over a limit, if anything does."""
    connection, trouble = store.connection, None
    size = Size(connection)
    if settings.retention_days or settings.retention_slots or settings.retention_gb:
        try:
            with _turn(connection) as ours:
                trouble = _drop_expired(connection, settings, size) if ours else None
        except _BUSY:
            trouble = "a long query or a backfill is using an expired partition; will try again"
    else:
        note_holds(connection, {})
    if settings.wallet_retention_days:
        with _turn(connection) as ours, suppress(*_BUSY):
            for chain_id in column(connection, "SELECT chain_id FROM chains") if ours else ():
                forget_books(connection, chain_id, settings.wallet_retention_days)
    metrics.DATABASE_BYTES.set(size.total())
    metrics.BOOKS_BYTES.set(size.books())
    return trouble


def _drop_expired(connection: Connection, settings: Settings, size: Size) -> str | None:
    def over_size() -> bool:
        return bool(settings.retention_gb and size.exceeds(settings.retention_gb * 1e9))

    holds: dict[int, tuple[int, Held]] = {}
    trouble = None
    for heights, limit in _expired(connection, settings, over_size):
        if heights.chain_id in holds:  # a higher drop would pass over the held blocks
            size.leave_out(heights)
            continue
        try:
            rows = drop_unless_held(connection, heights)
        except Filling:
            size.leave_out(heights)
            continue
        except Held as held:
            holds[heights.chain_id], trouble = (heights.low, held), str(held)
            size.leave_out(heights)
            continue
        size.dropped()
        log.info("%s: dropped %s, %d rows", limit, heights, rows)
    note_holds(connection, holds)
    if over_size() and not trouble:
        return (
            "the accounts and each chain's newest range alone exceed RETENTION_GB; "
            "raise it, or lower PARTITION_SLOTS"
        )
    return trouble


def _expired(
    connection: Connection, settings: Settings, over_size: Callable[[], bool]
) -> Iterator[tuple[Range, str]]:
    """Each with the limit that it passed. The caller drops one before it takes the next."""
    limits = {"slots": settings.retention_slots, "days": settings.retention_days}
    found, kept = list[tuple[datetime, int, int, int, str | None]](), []
    for tables in map(tables_of, column(connection, "SELECT chain_id FROM chains")):
        found += connection.execute(tables.sql(_BELOW_HEAD, blocks=tables.sql(_BLOCKS)), limits)
    for _, chain_id, low, high, limit in sorted(found):  # the oldest chain's lowest first
        if limit:
            yield Range(chain_id, low, high), limit
        else:
            kept.append(Range(chain_id, low, high))
    while kept and over_size():
        yield kept.pop(0), "RETENTION_GB"


def merge_small(connection: Connection, most: float) -> int:
    """One round. Returns how many merges it made; one that is kept waiting is left for the next."""
    done, deadline = 0, time.monotonic() + _MERGING_SECONDS
    with _turn(connection) as ours, suppress(*_BUSY):
        with connection.transaction():
            connection.execute("SET LOCAL lock_timeout = '2s'")  # a user may hold their own table
            merges = due_merges(connection, most) if ours else []
        for due in merges:
            try:
                merge(connection, due)
                done += 1
            except DatabaseError as error:  # it changed nothing, and no row depends on it
                if connection.broken:
                    raise
                if not isinstance(error, _BUSY):
                    _warn_once(f"cannot merge {due.table.as_string()}: {describe(error)}")
            if time.monotonic() > deadline or is_awaited(connection):
                break
    return done


@lru_cache
def _warn_once(trouble: str) -> None:
    log.warning("retention: %s", trouble)


@contextmanager
def _turn(connection: Connection) -> Iterator[bool]:
    """Whether no other writer has it, and nothing has paused retention."""
    ours = scalar(connection, "SELECT pg_try_advisory_lock(hashtext('prism.retention'))")
    try:
        yield ours
    finally:
        if ours and not connection.broken:
            connection.execute("SELECT pg_advisory_unlock(hashtext('prism.retention'))")
