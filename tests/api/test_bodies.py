"""A body that is within the size limit and absurd is refused without work for each of its parts."""

import pytest
from fastapi.exceptions import RequestValidationError

from prism_api.http import errors
from prism_api.http.bodies import MAX_CONTAINERS
from tests.support.key_shapes import HEX_KEY
from tests.support.serving import serve

KEY = "admin-key-0123456789"
UNKNOWN = {f"k{n}": 0 for n in range(5000)}


@pytest.fixture(scope="module")
def api(shared_stack):
    with serve(shared_stack, KAFKA_BOOTSTRAP_SERVERS="", ADMIN_KEYS=KEY) as http:
        http.headers["X-API-Key"] = KEY
        yield http


def with_bodies(api):
    paths = api.get("/openapi.json").json()["paths"]
    found = [path for path in paths if "requestBody" in paths[path].get("post", ())]
    assert len(found) >= 5
    return [path.replace("{webhook_id}", "wh_1") for path in found]


def test_only_the_first_of_many_faults_is_looked_at(api, monkeypatch):
    counts, listed = [], RequestValidationError.errors
    monkeypatch.setattr(
        errors.RequestValidationError,
        "errors",
        lambda e: counts.append(len(listed(e))) or listed(e),
    )
    bodies = [(path, UNKNOWN) for path in with_bodies(api)]
    bodies += [
        ("/api/watch", {"addresses": [UNKNOWN] * 3}),
        ("/api/decoders", {"name": "a", "file": "a", "addresses": [0] * 5000}),
    ]
    for path, body in bodies:
        assert api.post(path, json=body).status_code == 400
    assert len(counts) == len(bodies) and max(counts) <= 3


def test_a_body_of_too_many_objects_is_not_parsed(api):
    never_closed = b'{"file": [' + b"{}," * MAX_CONTAINERS
    for path in with_bodies(api):
        reply = api.post(path, content=never_closed)
        assert reply.json()["error"] == "body: has more than 250,000 objects and arrays"


def test_a_secret_that_stands_as_a_fields_name_is_not_repeated(api):
    reply = api.post("/api/watch", json={HEX_KEY: "till"})
    assert (reply.status_code, HEX_KEY[:6] in reply.text) == (400, False)
