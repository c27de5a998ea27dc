"""Balances and statements that rest on a wallet's history."""

import pytest

from prism_core.pb.pipeline_pb2 import HistorySegment
from prism_dev.simulator.build import PAYER, address, make_block, sol_transfer
from prism_domain.coverage.claims import RAW_BATCH
from prism_domain.coverage.history import write_segment
from prism_domain.retention.drop import drop_range
from prism_domain.store.partitions import Range
from prism_domain.store.store import Store
from prism_runtime.postgres.connection import connect
from tests.support.books import Books
from tests.support.serving import get, serve
from tests.support.storing import records_of, through

ANN, BOB = address("ann"), address("bob")


@pytest.fixture(scope="module")
def served(shared_stack):
    with connect(shared_stack.settings) as connection, serve(shared_stack) as http:
        yield Store(connection, 10), http


@pytest.fixture
def books(shared_stack, served):
    books = Books(shared_stack, *served)
    books.held[ANN] = 100
    books.watch(BOB)
    return books


def fetch(books, paid_at, top, first=50):
    """The history of Ann, who is listed by now: one payment, in a block before the chain's."""
    connection, request = books.store.connection, books.rules.version
    block = make_block(paid_at, [books.send(sol_transfer(PAYER, ANN, 7))])
    records = records_of(books.stack, block, rules=books.rules)
    listed = (
        "INSERT INTO history_wallets SELECT id, %s, 0 FROM watched_addresses WHERE address = %s"
    )
    connection.execute(listed, [request, ANN])
    segment = HistorySegment(
        request=request, batch=RAW_BATCH, first=first, last=top, listed_at=request, final=True
    )
    segment.heights.append(paid_at)
    segment.projections.extend(records[-1][1].projections)
    write_segment(connection, segment)
    through(books.stack, books.store, records)
    books.observe(ANN)


def drop(books, low):
    drop_range(books.store.connection, Range(0, low, low + 10))
    through(books.stack, books.store)


def test_history_joins_the_live_range_across_skipped_slots(books):
    books.block()
    books.watch(ANN)
    fetch(books, 63, top=100)
    books.block(slot=103)
    books.observe(ANN)
    page = get(books.http, "/api/payments", to=ANN)
    assert (page["complete_from"], page["complete_through"]) == (50, 103)
    assert books.balances(ANN) == {"SOL": 107}


@pytest.mark.parametrize("order", [(60, 100, 110), (100, 60, 110), (100, None, 60, 110)])
@pytest.mark.parametrize("top", [111, 110])
def test_retention_keeps_a_balance_that_history_proved(books, order, top):
    """`None` is when it is fetched, if not at first. One that ends at 110 leaves out a block."""
    for slot in (100, 110, 111):
        books.block(slot=slot)
    books.watch(ANN)
    books.block()
    books.block(slot=120)
    for low in order if None in order else (None, *order):
        if low is None:
            fetch(books, 63, top)
        else:
            drop(books, low)
        if top == 111 and (low != 100 or None not in order):
            assert books.balances(ANN) == {"SOL": 107}, low
    found = books.statement(ANN)
    expected = ("100", 63, True) if top == 111 else ("100", 112, False)
    assert (found["opening"], found["reconciled_from"], found["complete"]) == expected
