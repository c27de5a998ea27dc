"""The API as a process: its ports, its pool, and life without PostgreSQL."""

import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psycopg
import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from prism_api.app import openapi_document
from prism_api.database import Database, QueryFailed
from prism_ops.migrate import upgrade_tables
from prism_runtime.health import Health
from tests.support.proxy import Proxy
from tests.support.serving import through
from tests.support.stack import free_port
from tests.support.waiting import wait_for

OURS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'prism-api'"


def test_the_api_outlives_its_database_and_stops_cleanly(shared_stack):
    url, metrics_port = shared_stack.new_database(), free_port()
    probes = f"http://127.0.0.1:{metrics_port}"
    with Proxy(urlsplit(url).hostname, urlsplit(url).port or 5432) as proxy:
        proxy.cut()
        api = shared_stack.start(
            "api",
            DATABASE_READ_URL=through(proxy, url),
            METRICS_PORT=metrics_port,
            API_CORS_ORIGINS="*",
        )
        wait_for(lambda: api.probe("/health") == 200)
        assert api.http.get("/ready").json() == {
            "error": "the database is unavailable",
            "status": 503,
        }

        proxy.restore()
        for path, status in (("/ready", 503), ("/api/stats", 500)):
            reply = api.http.get(path)
            assert reply.status_code == status and "prism migrate" in reply.json()["error"]
        upgrade_tables(url)
        assert api.probe("/ready") == 200
        assert set(api.http.get("/api/stats").json().values()) == {0}
        assert api.http.get("/api/status").json()["complete_through"] is None

        proxy.cut()
        for _ in range(3):
            reply = api.http.get("/api/slots/7", headers={"Origin": "https://shop.example"})
            assert reply.json() == {"error": "the database is unavailable", "status": 500}
            assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (500, "*")
        assert (api.probe("/ready"), api.probe(f"{probes}/ready")) == (503, 503)
        assert (api.probe("/health"), api.probe(f"{probes}/health")) == (200, 200)
        proxy.restore()
        assert api.probe("/api/slots/8") == 200
        wait_for(lambda: api.probe(f"{probes}/ready") == 200)
        assert api.output.count("PostgreSQL is unavailable") == 2  # once for each outage

        # A restart that nobody noticed leaves the pool full of dead connections.
        with ThreadPoolExecutor(8) as clients:
            assert set(clients.map(api.probe, ["/api/memos"] * 40)) == {200}
            proxy.cut()
            proxy.restore()
            assert set(clients.map(api.probe, ["/api/memos"] * 40)) == {200}

        metrics = httpx.get(f"{probes}/metrics", verify=False).text
        assert 'request_seconds_count{route="/api/slots/{slot}",status="500"} 3.0' in metrics
        assert api.stop() == 0
        assert "Traceback" not in api.output


def test_a_taken_port_is_named(shared_stack):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        output = shared_stack.run("api", API_PORT=port, expect=1)
    assert f"API_PORT: cannot listen on 127.0.0.1:{port}: Address already in use" in output
    assert output.count("\n") == 1


def with_database(stack, use, **settings):
    async def main():
        database = Database(stack.settings.model_copy(update=settings), health)
        try:
            return await use(database)
        finally:
            await database.close()

    health = Health(60)
    result = asyncio.run(main())
    assert health.away() == []
    return result


def test_the_pool_keeps_url_options_and_still_cannot_write(shared_stack):
    async def use(database):
        assert await database.value(text("SHOW work_mem")) == "7MB"
        with pytest.raises(DBAPIError, match="read-only transaction"):
            await database.rows(text("DELETE FROM chains RETURNING chain_id"))

    options = "?options=-cwork_mem%3D7MB%20-cdefault_transaction_read_only%3Doff"
    with_database(shared_stack, use, database_read_url=shared_stack.settings.database + options)


def test_a_slow_query_times_out_and_the_pool_goes_on(shared_stack):
    async def use(database):
        with pytest.raises(QueryFailed, match="more than 500 ms"):
            await database.rows(text("SELECT pg_sleep(60)"))
        assert await database.value(text("SELECT 1")) == 1

    with_database(shared_stack, use, api_statement_timeout_ms=500)


def test_the_pool_grows_to_twenty_and_survives_their_termination(shared_stack):
    async def use(database):
        blocked = text("SELECT pg_backend_pid(), pg_advisory_xact_lock_shared(1)")
        with psycopg.connect(shared_stack.settings.database) as holder:
            holder.execute("SELECT pg_advisory_lock(1)")
            queries = asyncio.gather(*(database.value(blocked) for _ in range(30)))
            waiting = f"SELECT count(*) {OURS} AND wait_event = 'advisory'"
            await asyncio.to_thread(wait_for, lambda: shared_stack.value(waiting) >= 20)
            assert shared_stack.value(waiting) == 20
        assert len(await queries) == 30
        assert shared_stack.query(f"SELECT pg_terminate_backend(pid) {OURS}")
        assert await database.value(text("SELECT 1")) == 1

    with_database(shared_stack, use, api_statement_timeout_ms=60_000)


def test_the_published_openapi_document_is_current_and_promises_no_422():
    document = openapi_document()
    published = Path(__file__).parents[2] / "schemas/openapi.json"
    assert json.loads(published.read_text()) == document, "run `make schemas`"
    for path, methods in document["paths"].items():
        for operation in methods.values():
            assert "422" not in operation["responses"]
            assert ("400" in operation["responses"]) == path.startswith("/api/")
