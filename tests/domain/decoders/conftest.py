import pytest

from prism_domain.store.store import Store
from prism_domain.watchlist.control import ControlLog
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.connection import connect
from tests.support.contracts import ContractCase
from tests.support.decoder_case import DecoderCase
from tests.support.serving import serve

KEY = "admin-key-0123456789"


@pytest.fixture(scope="module")
def served(shared_stack):
    settings = shared_stack.settings
    ControlLog(settings).announce(Publisher(settings))
    with connect(settings) as connection, serve(shared_stack, ADMIN_KEYS=KEY) as http:
        http.headers["X-API-Key"] = KEY
        yield Store(connection, 10), http


@pytest.fixture
def case(shared_stack, served):
    yield (case := DecoderCase(shared_stack, *served))
    assert case.http.delete(f"/api/decoders/{case.name}?drop=true").status_code == 200
    assert not case.stack.query("SELECT FROM pg_namespace WHERE nspname = %s", case.name)


@pytest.fixture
def contracts(shared_stack, served):
    yield (case := ContractCase(shared_stack, *served))
    for name in reversed(case.names):
        assert case.http.delete(f"/api/decoders/{name}?drop=true").status_code == 200
    assert not case.stack.count("decoder_children")
