"""Fixtures for tests of events and webhooks, which each folder's conftest imports."""

import pytest

from prism_dev.simulator.build import address
from prism_domain.events.amendments import announce_amendments
from prism_domain.events.announce import announce
from prism_domain.store.store import Store
from prism_runtime.postgres.connection import connect
from tests.support.books import Books
from tests.support.receiver import LOOPBACK, Receiver
from tests.support.serving import get, serve
from tests.support.storing import finalize, through

KEY = "admin-key-0123456789"


class Till(Books):
    """Books whose events are made on demand, by the notifier's own code."""

    wallet = address("ann")

    def settle(self, block):
        finalize(self.store, block.slot, block.blockhash)
        through(self.stack, self.store)

    def announce(self):
        while announce(self.store.connection) | announce_amendments(self.store.connection):
            pass

    def feed(self, **params):
        self.announce()
        return get(self.http, "/api/events", limit=500, **params)["data"]


@pytest.fixture(scope="module")
def served(shared_stack):
    shared_stack.env |= {"WEBHOOK_PRIVATE_HOSTS": LOOPBACK, "ADMIN_KEYS": KEY}
    with connect(shared_stack.settings) as connection, serve(shared_stack) as http:
        http.headers["X-API-Key"] = KEY
        yield Store(connection, 10), http


@pytest.fixture
def till(shared_stack, served):
    till = Till(shared_stack, *served)
    till.watch(till.wallet)
    return till


@pytest.fixture
def receiver():
    with Receiver() as listening:
        yield listening
    assert not listening.forged
