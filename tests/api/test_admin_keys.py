"""Who may change anything, and what becomes of a body before that is known."""

import json
import re
import socket

import pytest
from fastapi import Depends

from prism_api.http import connection
from prism_api.http.connection import MAX_POSTED_BYTES
from prism_api.http.keys import require_admin
from prism_core.errors import PrismError
from prism_dev.simulator.solana.addresses import address
from prism_runtime.settings import load_settings
from tests.support.serving import serve
from tests.support.waiting import wait_for

READER, ADMIN, SHOP = "reader-key-0123456789", "admin-key-0123456789", "https://shop.example"
BODY = json.dumps({"addresses": [address("till")]}).encode()


@pytest.fixture(scope="module")
def api(shared_stack):
    """With no Kafka, so a write that gets past the guard has a 503."""
    keys = {"API_KEYS": READER, "ADMIN_KEYS": f"{ADMIN}2, {ADMIN}\n"}
    with serve(shared_stack, KAFKA_BOOTSTRAP_SERVERS="", API_CORS_ORIGINS=SHOP, **keys) as http:
        yield http


def bearer(key):
    return {"Authorization": f"Bearer {key}"} if key else {}


def writes(http):
    paths = http.get("/openapi.json").json()["paths"]
    found = [(m, re.sub(r"{\w+}", address("till"), p)) for p in paths for m in paths[p]]
    return [(method, path) for method, path in found if method != "get"]


def raw_reply(api, headers, body=b""):
    with socket.create_connection((api.base_url.host, api.base_url.port), timeout=30) as client:
        client.sendall(f"POST /api/watch HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body)
        with client.makefile("rb") as reply:
            return int(reply.readline().split()[1])


@pytest.mark.parametrize(("key", "status"), [(None, 401), (ADMIN[:-1], 401), (READER, 403)])
def test_only_an_admin_key_changes_anything_even_on_a_route_added_later(api, key, status):
    api.app.put("/api/later", include_in_schema=False)(lambda: "changed")
    guarded = {"include_in_schema": False, "dependencies": [Depends(require_admin)]}
    api.app.get("/api/private", **guarded)(lambda: "secret")
    assert len(writes(api)) >= 2
    for method, path in (*writes(api), ("put", "/api/later"), ("get", "/api/private")):
        reply = api.request(method, path, content=b"not even JSON", headers=bearer(key))
        assert (reply.status_code, reply.json()["status"]) == (status, status), path
        assert method == "get" or "ADMIN_KEYS" in reply.text
    assert api.put("/api/later", headers={"X-API-Key": ADMIN}).json() == "changed"
    assert api.get("/api/private", headers=bearer(ADMIN)).json() == "secret"


def test_with_no_admin_keys_every_write_gets_a_403_that_names_them(shared_stack):
    for env in ({}, {"API_KEYS": READER}):
        with serve(shared_stack, **env) as http:
            for method, path in writes(http):
                for key in (None, READER):
                    reply = http.request(method, path, content=BODY, headers=bearer(key))
                    assert (reply.status_code, "no ADMIN_KEYS" in reply.text) == (403, True)


def test_an_api_without_kafka_reads_with_either_key_and_says_why_it_cannot_write(api):
    for key in (READER, ADMIN):
        assert api.get("/api/watch", headers=bearer(key)).json()["up_to_date"] is False
    reply = api.post("/api/watch", content=BODY, headers=bearer(ADMIN))
    assert reply.status_code == 503
    assert "KAFKA_BOOTSTRAP_SERVERS is not set; nothing was changed" in reply.text


@pytest.mark.parametrize(
    ("typed", "problem"),
    [("hunter2", "key 1 is shorter"), (f"{ADMIN},{READER}", "key 2 is also in"), (",", "no key")],
)
def test_a_bad_list_is_refused_and_no_key_is_quoted(typed, problem):
    with pytest.raises(PrismError, match=f"^ADMIN_KEYS: .*{problem}") as refusal:
        load_settings(api_keys=READER, admin_keys=typed)
    assert not re.search("hunter2|0123", str(refusal.value))
    assert ADMIN not in repr(load_settings(admin_keys=ADMIN))


def test_a_browser_may_ask_to_write(api):
    for method in ("POST", "DELETE"):
        asked = {"Origin": SHOP, "Access-Control-Request-Method": method}
        asked["Access-Control-Request-Headers"] = "authorization,content-type"
        assert api.options("/api/watch", headers=asked).status_code == 200


def test_a_body_is_refused_by_its_size_or_its_key_before_it_has_come(api, monkeypatch):
    key, most = f"X-API-Key: {ADMIN}\r\n", MAX_POSTED_BYTES
    assert raw_reply(api, f"Content-Length: {most + 1}") == 413
    assert raw_reply(api, f"Content-Length: {most}") == 401
    assert raw_reply(api, f"{key}Content-Length: {most}", BODY.ljust(most)) == 503
    # What came so far is whole JSON, and must not be taken for the request.
    endless = b"fffffff\r\n" + BODY.ljust(most + 1)
    assert raw_reply(api, f"{key}Transfer-Encoding: chunked", endless) == 413
    upgrade = f"{key}Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: {len(BODY)}"
    assert raw_reply(api, upgrade, BODY) == 400
    monkeypatch.setattr(connection, "REQUEST_SECONDS", 0.2)
    assert raw_reply(api, f"{key}Content-Length: 1000", BODY) == 408
    wait_for(lambda: api.app.state.load.in_flight == 0)


def test_a_connection_outlives_a_large_body_that_was_not_read(api):
    for _ in range(3):
        assert api.post("/api/watch", content=BODY.ljust(MAX_POSTED_BYTES)).status_code == 401
    assert api.get("/health").status_code == 200
