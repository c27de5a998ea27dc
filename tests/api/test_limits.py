"""Requests that are too large, too slow or too many, over real sockets."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psycopg
import pytest

from prism_api.http import admission, connection
from prism_api.http.connection import MAX_BODY_BYTES, MAX_HEADER_BYTES, MAX_PIPELINED, MAX_URL_BYTES
from prism_api.http.inputs import MAX_MEMO_BYTES
from tests.support.serving import serve
from tests.support.waiting import wait_for

START = b"GET /health HTTP/1.1\r\n"
CLOSE = b"Connection: close\r\n"


@pytest.fixture(scope="module")
def api(shared_stack):
    with serve(shared_stack, API_STATEMENT_TIMEOUT_MS="60000", API_CORS_ORIGINS="*") as http:
        yield http


@contextmanager
def connect(api):
    with socket.create_connection((api.base_url.host, api.base_url.port), timeout=30) as client:
        yield client


def rest(client):
    """All that comes until the server hangs up."""
    received = b""
    with suppress(ConnectionResetError):
        while data := client.recv(2**16):
            received += data
    return received


def status_of(reply):
    head, _, body = reply.partition(b"\r\n\r\n")
    status = int(head.split()[1])
    if status != 200:
        assert json.loads(body) == {"error": json.loads(body)["error"], "status": status}
    return status


def url_of(size):
    return b"GET " + b"/health?x=".ljust(size, b"x") + b" HTTP/1.1\r\n" + CLOSE + b"\r\n"


def headers_of(size):
    return START + (CLOSE + b"X: ").ljust(size - 2, b"x") + b"\r\n\r\n"


def body_of(size):
    return START + CLOSE + b"Content-Length: %d\r\n\r\n" % size + b"x" * size


SIZES = {
    "longest URL": (url_of(MAX_URL_BYTES), 200),
    "longer URL": (url_of(MAX_URL_BYTES + 1), 414),
    "huge URL": (url_of(2**22), 414),
    "largest headers": (headers_of(MAX_HEADER_BYTES), 200),
    "larger headers": (headers_of(MAX_HEADER_BYTES + 1), 431),
    "endless header": (START + b"X: " + b"x" * 2**22, 431),
    "endless headers": (START + b"X: x\r\n" * 2**16, 431),
    "largest body": (body_of(MAX_BODY_BYTES), 200),
    "larger body": (body_of(MAX_BODY_BYTES + 1), 413),
    "huge body": (body_of(2**22), 413),
    "promised body": (START + b"Content-Length: 999999999999\r\n\r\n", 413),
    "odd length": (START + b"Content-Length: -1\r\n\r\n", 400),
    "not HTTP": (b"\x16\x03\x01\x02\x00", 400),
}


@pytest.mark.parametrize("case", SIZES)
def test_a_request_is_served_up_to_each_limit_and_refused_past_it(api, case):
    request, status = SIZES[case]
    with connect(api) as client:
        client.sendall(request)
        assert status_of(rest(client)) == status


def test_a_refusal_also_comes_on_a_connection_that_has_served_a_request(api):
    for case in ("longer URL", "not HTTP"):
        request, status = SIZES[case]
        with connect(api) as client:
            client.sendall(b"HEAD /health HTTP/1.1\r\n\r\n")
            assert client.recv(1000).endswith(b"\r\n\r\n")
            client.sendall(request)
            assert status_of(rest(client)) == status


def test_the_longest_memo_fits_a_url_and_limits_are_for_each_request(api):
    for _ in range(5):  # on one connection
        assert api.get("/api/memos", params={"memo": "%" * MAX_MEMO_BYTES}).status_code == 200


def test_a_chunked_body_or_a_pipeline_without_end_loses_its_connection(api, monkeypatch):
    monkeypatch.setattr(connection, "_LINGER_SECONDS", 0.1)
    monkeypatch.setattr(connection, "REQUEST_SECONDS", 300)
    with connect(api) as client:
        client.sendall(b"GET /api/stream HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")
        assert b"200 OK" in client.recv(1000)
        client.sendall(b"ffffff\r\n" + b"x" * (MAX_BODY_BYTES + 1))
        assert b"HTTP" not in rest(client)
    with connect(api) as client:
        client.sendall(b"GET /api/stream HTTP/1.1\r\n\r\n" + (START + b"\r\n") * 2 * MAX_PIPELINED)
        assert b"uptime" not in rest(client)
    wait_for(lambda: not api.app.state.row_hub.clients)


def test_an_unfinished_request_times_out_and_a_stream_does_not(api, monkeypatch):
    monkeypatch.setattr(connection, "REQUEST_SECONDS", 0.5)
    with connect(api) as stream, connect(api) as silent, connect(api) as slow:
        stream.sendall(b"GET /api/stream HTTP/1.1\r\n\r\n")
        slow.sendall(START + b"X: ")
        slow.setblocking(False)

        def drip():
            slow.send(b"x")
            with suppress(BlockingIOError):
                return slow.recv(1000)

        assert status_of(wait_for(drip)) == 408
        assert rest(silent) == b""
        with connect(api) as late:
            late.sendall(START + b"Content-Length: 1\r\n\r\n")
            assert b"200 OK" in late.recv(1000)
            late.sendall(b"x")  # which stops uvicorn's own idle timer
            assert b"HTTP" not in rest(late)
        assert len(api.app.state.row_hub.clients) == 1


def test_a_client_that_reads_nothing_is_dropped(api, monkeypatch):
    monkeypatch.setattr(connection, "UNREAD_SECONDS", 0.1)
    api.get("/openapi.json")

    def dropped():
        try:
            client.sendall(b"GET /openapi.json HTTP/1.1\r\n\r\n" * 10)
        except ConnectionError:
            return True

    monkeypatch.setattr(connection, "MAX_PIPELINED", 10**6)
    with connect(api) as client:
        wait_for(dropped)
    wait_for(lambda: api.app.state.load.in_flight == 0)


def test_a_full_process_refuses_requests_answers_probes_and_recovers(
    api, shared_stack, monkeypatch
):
    most, load = 25, api.app.state.load  # more than the pool has connections
    monkeypatch.setattr(admission, "MAX_IN_FLIGHT", most)
    assert api.get("/ready").status_code == 200
    with (
        api.stream("GET", "/api/stream?last_event_id=0"),  # which takes no place
        ThreadPoolExecutor(most) as clients,
        psycopg.connect(shared_stack.settings.database) as holder,
    ):
        holder.execute("LOCK memos")
        waiting = [clients.submit(api.get, "/api/memos") for _ in range(most)]
        wait_for(lambda: load.in_flight == most)
        refused = api.get("/api/stats", headers={"Origin": "https://shop.example"})
        assert (refused.json()["status"], refused.headers["retry-after"]) == (503, "1")
        assert "Retry-After" in refused.headers["access-control-expose-headers"]
        assert [api.get(path).status_code for path in ("/health", "/ready", "/")] == [200] * 3
        api.health.lost("PostgreSQL", "as a failed query would report")
        assert api.get("/ready").status_code == 503
    assert [reply.result().status_code for reply in waiting] == [200] * most
    assert (api.get("/ready").status_code, api.get("/api/stats").status_code) == (200, 200)
    assert load.in_flight == 0
