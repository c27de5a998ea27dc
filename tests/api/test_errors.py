"""What a bad request, or a crash, is answered with."""

import pytest

from prism_api.http.cursors import encode_cursor
from tests.support import api_rows as rows
from tests.support.api_rows import ALICE, BOB, signature
from tests.support.serving import serve


@pytest.fixture(scope="module")
def api(shared_stack):
    rows.seed(shared_stack.env["DATABASE_URL"])
    with serve(shared_stack, API_CORS_ORIGINS="*") as http:
        yield http


BAD_QUERIES = {
    "transactions": {
        "limit": ["0", "501", "-1", "1.5", "ten", "", "9" * 5000],
        "offset": ["-1", "10001", "9" * 30, "5&cursor=x"],
        "success": ["maybe"],
        "fee_payer": ["", "0" * 44, ALICE[:20], signature(1, 1), "%00", "é" * 32, "1" * 30_000],
        "slot": ["-1", "NaN", str(2**63), "1&to_slot=2"],
        "to_slot": ["1&from_slot=2"],
        "since": ["soon", "nan", "inf", "-1h", "9" * 400, "99999999w", "0001-01-01T00:00-00:01x"],
        "until": ["2025-02-30", "0001-01-01T00:00%2B05:00", "2h&since=1h"],
        "cursor": [
            *("", "x", "é", "A" * 5000, encode_cursor("transactions", [1010, 1])[1:]),
            encode_cursor("memos", [1010, 1]),
            *(encode_cursor("transactions", p) for p in ([1], [2**63, 1], [1, 2**31], [-1, 1])),
        ],
    },
    "transfers": {
        "min_amount": ["NaN", "sNaN", "inf", "-inf", "-1", "1e999999999", "9" * 5000, "1%00"],
        "sender": ["x"],
        "receiver": ["x"],
        "cursor": [encode_cursor("memos", [1010, 1, 0])],
    },
    "memos": {
        "memo": ["", "a%00b", "%ED%A0%80", "%FF", "x" * 10_241],
        "prefix": ["", "%00", "%ED%B0%80"],
        "memo_hex": ["", "6", "zz", "61%0A", "61&memo=a", "61" * 10_241],
    },
    "payments": {"to": ["", "x"], "mint": [f"usdc&to={BOB}", f"&to={BOB}"]},
    f"addresses/{BOB}/transfers": {"direction": ["", "up"], "mint": ["x"]},
    "failures": {"program": ["x"], "fee_payer": ["x"], "since": ["1y"]},
}
BAD_PATHS = [
    ("payments", "to"),
    ("addresses/x/transfers", "address"),
    *((f"transactions/{s}", "signature") for s in (ALICE, "O" * 88, "%00", "%ED%A0%80", "z" * 88)),
    *((f"accounts/{s}", "pubkey") for s in ("abc", "z" * 44, signature(1, 1))),
    *((f"slots/{s}", "slot") for s in ("-1", "tip", "1e3", "9" * 40)),
]


def test_bad_input_gets_400_with_the_parameter_named(api):
    cases = [
        (f"{route}?{name}={value}", name)
        for route, parameters in BAD_QUERIES.items()
        for name, values in parameters.items()
        for value in values
    ]
    for path, name in cases + BAD_PATHS:
        reply = api.get(f"/api/{path}")
        assert reply.status_code == 400, path[:100]
        error = reply.json()
        assert error == {"error": error["error"], "status": 400}
        assert error["error"].startswith(f"{name}: ") and len(error["error"]) < 200, error


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", f"/api/transactions/{signature(1, 1)}", 404),
        ("GET", f"/api/accounts/{BOB}", 404),
        ("GET", "/redoc", 404),
        ("POST", "/api/stats", 405),
    ],
)
def test_other_errors_have_the_same_shape_and_allow_any_origin(api, method, path, status):
    reply = api.request(method, path, headers={"Origin": "https://shop.example"})
    assert (reply.status_code, reply.json()["status"]) == (status, status)
    assert set(reply.json()) == {"error", "status"}
    assert reply.headers["access-control-allow-origin"] == "*"


def test_a_crash_is_a_500_that_browsers_can_read(api, shared_stack):
    change = "UPDATE failed_transactions SET error = %s WHERE slot = 1000 AND tx_index = 1"
    shared_stack.query(change, "not JSON")
    reply = api.get("/api/slots/1000", headers={"Origin": "https://shop.example"})
    shared_stack.query(change, rows.CUSTOM)
    assert (reply.status_code, reply.json()) == (500, {"error": "internal error", "status": 500})
    assert reply.headers["access-control-allow-origin"] == "*"


@pytest.mark.parametrize(
    "path", ["transactions/", "accounts/", "slots/", "addresses//transfers", "evm/1/transactions/"]
)
def test_a_look_up_of_nothing_is_refused_and_never_gives_the_list(api, path):
    reply = api.get(f"/api/{path}", follow_redirects=True)
    assert (reply.status_code, "the path is empty" in reply.json()["error"]) == (400, True)
