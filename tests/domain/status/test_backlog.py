"""Which balances count as unchecked, and since when."""

import pytest
from psycopg.types.json import Jsonb

from prism_dev.simulator.build import PAYER, address, sol_transfer
from prism_domain.status.backlog import Backlog, note_backlogs
from prism_domain.store.store import Store
from prism_runtime.postgres.connection import connect, scalar
from tests.support.books import Books
from tests.support.serving import get, serve
from tests.support.storing import finalize, through

ANN, BOB = address("ann"), address("bob")


@pytest.fixture
def books(shared_stack):
    with connect(shared_stack.settings) as connection:
        books = Books(shared_stack, Store(connection, 1000), None)
        books.watch(ANN, BOB)
        yield books


def pay(books, wallet, final=True):
    block = books.block(books.send(sol_transfer(PAYER, wallet, 7)))
    if final:
        finalize(books.store, block.slot, block.blockhash)
        through(books.stack, books.store)


def noted(books):
    note_backlogs(books.store.connection)
    return Backlog(**scalar(books.store.connection, "SELECT backlog FROM chains"))


def test_the_clock_starts_at_finality_and_runs_until_those_that_waited_are_checked(books):
    pay(books, ANN, final=False)
    assert noted(books) == Backlog(watched=True)
    pay(books, BOB)
    first = noted(books)
    assert (first.unchecked, bool(first.since)) == (2, True)
    books.observe(BOB)
    pay(books, BOB)
    assert noted(books).since == first.since

    books.observe(ANN)
    pay(books, ANN)  # a busy wallet always has a newer entry
    later = noted(books)
    assert (later.unchecked, later.since > first.since) == (2, True)
    books.observe(ANN)
    books.observe(BOB)
    assert noted(books) == Backlog(heard=True, watched=True)


def test_spam_and_a_wallet_that_is_off_the_list_do_not_wait(books):
    pay(books, ANN)
    pay(books, BOB)
    assert noted(books).unchecked == 2
    books.store.connection.execute("UPDATE holdings SET spam = true WHERE wallet = %s", [ANN])
    books.watch(ANN)
    assert noted(books) == Backlog(watched=True)
    books.watch()
    assert noted(books) == Backlog()


def test_the_status_gives_the_figures_and_names_a_long_wait(books):
    pay(books, ANN)
    books.observe(ANN)
    books.held[ANN] += 40  # a reward
    pay(books, BOB)
    books.observe(ANN, differs=True)
    earlier = Jsonb({"since": noted(books).since - 660})
    books.store.connection.execute("UPDATE chains SET backlog = backlog || %s", [earlier])
    with serve(books.stack) as http:
        found = get(http, "/api/status")
    assert (found["unchecked_holdings"], found["unexplained_entries"]) == (1, 1)
    assert [each for each in found["problems"] if each.startswith("the reconciler is behind")]
