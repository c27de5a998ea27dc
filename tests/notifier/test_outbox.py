"""What a backlog costs the outbox, before PostgreSQL's statistics know of it."""

from datetime import UTC, datetime

import pytest

from prism_domain.events.webhooks.listing import Attempt
from prism_notifier.delivery.outbox import HELD, Outbox, Result
from prism_runtime.postgres.connection import scalar
from tests.support.backlog import QUEUE_COPIES

BACKLOG = 30_000
ENTRIES_READ = """
SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE 'deliveries%'
"""
DELIVERED = Attempt(at=datetime.now(UTC), status=200, error=None, duration_ms=1)


@pytest.fixture(scope="module")
def connection(shared_stack, served):
    shared_stack.run("webhook", "add", "http://127.0.0.1:9/never-called")
    connection = served[0].connection
    connection.execute("ALTER TABLE deliveries SET (autovacuum_enabled = off)")
    return connection


@pytest.mark.parametrize("statistics", [None, "ANALYZE", "VACUUM ANALYZE"])
def test_a_round_reads_its_own_deliveries_and_not_the_backlog(connection, statistics):
    connection.execute("TRUNCATE deliveries")
    if statistics:  # from a quiet time, with nothing pending
        connection.execute(QUEUE_COPIES, ["{}", 3000])
        connection.execute("UPDATE deliveries SET state = 'delivered'")
        connection.execute(statistics)
    connection.execute(QUEUE_COPIES, ["{}", BACKLOG])
    outbox = Outbox()
    with connection.transaction():
        before = scalar(connection, ENTRIES_READ)
        ((number, first),) = outbox.exchange(connection, [], {}).items()
        results = [Result(number, parcel.event, 0, DELIVERED, 0) for parcel in first.parcels]
        second = outbox.exchange(connection, results, {})[number]
        read = scalar(connection, ENTRIES_READ) - before

    assert len({parcel.event for parcel in first.parcels + second.parcels}) == 2 * HELD
    assert 2 * HELD <= read < BACKLOG / 4  # dead entries from before are read once
