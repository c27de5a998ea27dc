"""The routes, over rows put in by SQL."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta, timezone
from urllib.parse import quote

import psycopg
import pytest

from prism_api.cursors import encode_cursor
from prism_api.paging import COUNT_CAP
from prism_api.routes.failures import FAILURE_CAP
from prism_core.chain import record_id
from tests.support import api_rows as rows
from tests.support.api_rows import ALICE, BOB, DEX, LENDER, LONG, block_time, signature
from tests.support.waiting import wait_for

EVERY = rows.SUCCESSFUL + rows.FAILED
CUSTOM = {"InstructionError": [2, {"Custom": 6001}]}
KEYS = {
    "blocks": ("slot",),
    "transactions": ("slot", "tx_index"),
    "memos": ("slot", "tx_index", "ordinal"),
    "transfers": ("lamports", "slot", "tx_index"),
}


@pytest.fixture(scope="module")
def api(shared_stack):
    rows.seed(shared_stack.env["DATABASE_URL"])
    name = shared_stack.value("SELECT current_database()")
    shared_stack.query(f"ALTER DATABASE {name} SET timezone = 'Asia/Tokyo'")
    return shared_stack.start("api", TZ="America/Denver").wait_ready()


def get(api, path, **params):
    reply = api.http.get(path, params=params or None)
    assert reply.status_code == 200, reply.text
    return reply.json()


def iso(moment):
    return moment.isoformat().replace("+00:00", "Z")


def assert_lists(api, name, expected, **filters):
    """Walks the list by cursor and by offset, in pages that split slots and ties."""

    def keys(found):
        return [tuple(int(row[column]) for column in KEYS.get(name, ("id",))) for row in found]

    by_cursor, by_offset, cursor = [], [], {}
    while True:
        page = get(api, f"/api/{name}", limit=7, **cursor, **filters)
        assert (page["total"], page["total_exact"]) == (len(expected), True)
        by_cursor += page["data"]
        by_offset += get(api, f"/api/{name}", limit=7, offset=len(by_offset), **filters)["data"]
        if not page["next_cursor"]:
            break
        cursor = {"cursor": page["next_cursor"]}
    assert keys(by_cursor) == sorted(keys(expected), reverse=True)
    assert by_offset == by_cursor


@pytest.mark.parametrize(
    ("filters", "keep"),
    [
        ({}, lambda r: True),
        ({"success": "true"}, lambda r: "error" not in r),
        ({"success": "false"}, lambda r: "error" in r),
        ({"fee_payer": f" {BOB}\n"}, lambda r: r["fee_payer"] == BOB),
        ({"fee_payer": BOB, "success": "false"}, lambda r: r["fee_payer"] == BOB and "error" in r),
        ({"fee_payer": DEX}, lambda r: False),
        ({"slot": 1010}, lambda r: r["slot"] == 1010),
        ({"to_slot": 0}, lambda r: False),
        ({"from_slot": 1009, "to_slot": 1011}, lambda r: 1009 <= r["slot"] <= 1011),
        ({"since": "1h"}, lambda r: r["slot"] >= 1020),
        ({"since": iso(block_time(1018))}, lambda r: r["slot"] >= 1018),
        ({"until": iso(block_time(1018))}, lambda r: r["slot"] < 1018),
        ({"since": iso(block_time(1020))}, lambda r: r["slot"] >= 1020),
        (
            {"since": int(block_time(1008).timestamp()), "until": "1h", "from_slot": 1009},
            lambda r: 1009 <= r["slot"] < 1020,
        ),
        ({"until": "0001-01-01"}, lambda r: False),
        ({"since": "9999-12-31"}, lambda r: False),
    ],
)
def test_transactions_pages_hold_each_match_once_newest_first(api, filters, keep):
    assert_lists(api, "transactions", list(filter(keep, EVERY)), **filters)


@pytest.mark.parametrize(
    ("filters", "keep"),
    [
        ({}, lambda r: True),
        ({"min_amount": "1.1"}, lambda r: True),
        ({"min_amount": "1e-999999"}, lambda r: True),
        ({"min_amount": "1.100000001"}, lambda r: r["lamports"] >= 1_100_000_001),
        ({"min_amount": "1.1000000011"}, lambda r: r["lamports"] >= 1_100_000_002),
        ({"min_amount": "18446744073.709551615"}, lambda r: r["lamports"] == 2**64 - 1),
        ({"min_amount": "18446744073.709551616"}, lambda r: False),
        ({"sender": BOB}, lambda r: r["sender"] == BOB),
        ({"receiver": DEX, "since": "1h"}, lambda r: r["receiver"] and r["slot"] >= 1020),
    ],
)
def test_transfers_pages_hold_each_match_once_largest_first(api, filters, keep):
    assert_lists(api, "transfers", list(filter(keep, rows.TRANSFERS)), **filters)


def exact(memo):
    return memo["memo_bytes"] or memo["memo"].encode()


def test_memos_pages_hold_each_memo_once_newest_first(api):
    assert_lists(api, "memos", rows.MEMOS)
    assert_lists(api, "memos", [m for m in rows.MEMOS if m["slot"] == 1001], slot=1001)


@pytest.mark.parametrize("wanted", [b"invoice 1-0", *rows.ODD_MEMOS])
def test_a_memo_look_up_matches_the_exact_bytes_only(api, wanted):
    expected = [memo for memo in rows.MEMOS if exact(memo) == wanted]
    assert_lists(api, "memos", expected, memo_hex=wanted.hex())
    if expected[0]["memo_bytes"] is None:
        assert_lists(api, "memos", expected, memo=wanted.decode())


@pytest.mark.parametrize(
    "prefix", ["invoice 2", "a", "ab", "50%_", "%", "_", "a/", "a/b\\", "a\ufffd", LONG, f"{LONG}2"]
)
def test_a_memo_prefix_is_plain_text(api, prefix):
    expected = [memo for memo in rows.MEMOS if exact(memo).startswith(prefix.encode())]
    assert_lists(api, "memos", expected, prefix=prefix)


def into(address, row):
    return address in (row["destination"], row["destination_owner"])


def out_of(address, row):
    return address in (row["source"], row["source_owner"])


@pytest.mark.parametrize(
    ("filters", "keep"),
    [
        ({"to": BOB}, lambda r: True),
        ({"to": rows.TILL}, lambda r: True),
        ({"to": BOB, "mint": " sOl"}, lambda r: r["mint"] is None),
        ({"to": BOB, "mint": rows.USDC}, lambda r: r["mint"] == rows.USDC),
        ({"to": rows.TILL, "mint": "unknown"}, lambda r: r["slot"] == 1005 and not r["tx_index"]),
        ({"to": BOB, "since": "1h", "to_slot": 1022}, lambda r: 1020 <= r["slot"] <= 1022),
        ({"to": BOB, "memo": "ab"}, lambda r: r["slot"] == 1001),
        ({"to": rows.TILL, "memo_hex": "610062"}, lambda r: r["slot"] == 1001),
        ({"to": BOB, "memo": "ab", "mint": "SOL"}, lambda r: r["slot"] == 1001 and not r["mint"]),
        ({"to": BOB, "memo": "ab", "from_slot": 1002}, lambda r: False),
        ({"to": BOB, "memo": "a"}, lambda r: False),
        ({"to": BOB, "memo": "invoice 1-0"}, lambda r: False),  # in the neighbouring transaction
    ],
)
def test_payments_match_their_filters_once_their_block_has_all_its_rows(api, filters, keep):
    shown = [row for row in rows.ASSETS if row["slot"] != rows.UNWRITTEN_BLOCK]
    expected = [row for row in shown if into(filters["to"], row) and keep(row)]
    assert_lists(api, "payments", expected, **filters)


def test_a_payment_has_exact_amounts_its_memos_and_the_complete_range(api, shared_stack):
    page = get(api, "/api/payments", to=rows.TILL, slot=1002)
    assert (page["complete_from"], page["complete_through"]) == (None, None)
    paid = page["data"][-1]
    assert (paid["amount"], paid["received"]) == (str(2**64 - 1), str(2**64 - 2))
    assert (paid["sender"], paid["mint"], paid["finalized"]) == (ALICE, rows.USDC, True)
    assert paid.pop("memos") == []
    assert get(api, f"/api/transactions/{paid['signature']}")["transfers"] == [paid]

    shared_stack.query("UPDATE chains SET complete_from = 1000, complete_through = 1017")
    page = get(api, "/api/payments", to=BOB, memo="ab", mint="SOL")
    shared_stack.query("UPDATE chains SET complete_from = NULL, complete_through = NULL")
    assert (page["complete_from"], page["complete_through"]) == (1000, 1017)
    (paid,) = page["data"]
    assert (paid["mint"], len(paid["memos"])) == ("SOL", len(rows.ODD_MEMOS))
    assert paid["memos"][:2] == [{"memo": "ab", "memo_hex": h} for h in (None, "610062")]


@pytest.mark.parametrize(("moved_to", "claimed"), [(1029, 1010), (1005, 1005)])
def test_a_watermark_that_moves_during_a_look_up_claims_only_what_held_throughout(
    api, shared_stack, moved_to, claimed
):
    move = "UPDATE chains SET complete_from = %s, complete_through = %s"
    blocked = "SELECT count(*) FROM pg_locks WHERE relation = 'memos'::regclass AND NOT granted"
    shared_stack.query(move, 1000, 1010)
    with ThreadPoolExecutor(1) as pool, psycopg.connect(shared_stack.settings.database) as holder:
        holder.execute("LOCK memos")
        page = pool.submit(get, api, "/api/payments", to=BOB)
        wait_for(lambda: shared_stack.value(blocked))
        holder.execute(move, [1000, moved_to])
    shared_stack.query(move, None, None)
    assert page.result()["complete_through"] == claimed


@pytest.mark.parametrize(
    ("address", "filters", "keep"),
    [
        (BOB, {}, lambda r: into(BOB, r) or out_of(BOB, r)),
        (BOB, {"direction": "out"}, lambda r: out_of(BOB, r)),
        (BOB, {"direction": "in", "mint": "SOL"}, lambda r: into(BOB, r) and not r["mint"]),
        (rows.PURSE, {"from_slot": 1025}, lambda r: r["mint"] and r["slot"] >= 1025),
        (rows.PURSE, {"direction": "in"}, lambda r: False),
    ],
)
def test_an_address_lists_each_of_its_transfers_once(api, address, filters, keep):
    expected = list(filter(keep, rows.ASSETS))
    assert_lists(api, f"addresses/{address}/transfers", expected, **filters)


def test_blocks_are_listed_newest_first(api):
    assert_lists(api, "blocks", rows.BLOCKS)
    assert_lists(api, "blocks", rows.BLOCKS[:3], to_slot=1002)
    (block,) = get(api, "/api/blocks", limit=1)["data"]
    assert (block["parent_slot"], block["counts"], block["finalized"]) == (1028, {}, False)


def test_a_page_has_fifty_rows_by_default_and_a_total_past_its_end(api):
    page = get(api, "/api/transactions")
    assert (len(page["data"]), page["limit"], page["offset"]) == (50, 50, 0)
    beyond = get(api, "/api/transactions", offset=10_000, limit=500)
    assert (beyond["data"], beyond["total"], beyond["next_cursor"]) == ([], len(EVERY), None)
    assert get(api, "/api/transactions", limit=len(EVERY))["next_cursor"] is None


def test_a_failed_transaction_comes_with_error_fee_and_memos_in_utc(api):
    found = get(api, f"/api/transactions/%20{signature(1001, 1)}%0A")
    assert [memo["memo"] for memo in found.pop("memos")] == ["invoice 1-0", "invoice 1-1"]
    assert found == {
        "transfers": [],
        "id": str(record_id(1001, 1)),
        "signature": signature(1001, 1),
        "slot": 1001,
        "tx_index": 1,
        "success": False,
        "finalized": True,
        "fee_payer": BOB,
        "fee": "5001",
        "error": CUSTOM,
        "program": DEX,
        "block_time": iso(block_time(1001)),
        "created_at": iso(rows.NOW),
    }


def test_a_successful_transaction_shows_exact_bytes_of_unclean_memos(api):
    found = get(api, f"/api/transactions/{signature(1001, 2)}")
    assert (found["success"], found["error"], found["program"]) == (True, None, None)
    shown = [(memo["id"], memo["memo"], memo["memo_hex"]) for memo in found["memos"][:2]]
    ids = [str(record_id(1001, 2, n)) for n in (0, 1)]
    assert shown == [(ids[0], "ab", None), (ids[1], "ab", "610062")]


def test_a_signature_in_two_slots_gives_the_later(api, shared_stack):
    move = "UPDATE failed_transactions SET signature = %s WHERE slot = 1025 AND tx_index = 1"
    shared_stack.query(move, signature(1003, 0))
    found = get(api, f"/api/transactions/{signature(1003, 0)}")
    shared_stack.query(move, signature(1025, 1))
    assert (found["slot"], found["success"]) == (1025, False)


def test_a_slot_is_a_bare_array_in_block_order(api):
    found = [(row["tx_index"], row["success"]) for row in get(api, "/api/slots/1010")]
    assert found == [(0, True), (1, False), (2, True), (3, False), (10, True)]
    assert get(api, "/api/slots/1013") == get(api, "/api/slots/99999999999") == []


def test_the_largest_amounts_are_served_exactly(api):
    (largest,) = get(api, "/api/transfers", limit=1)["data"]
    assert (largest["lamports"], largest["amount"]) == (str(2**64 - 1), (2**64 - 1) / 10**9)
    assert (largest["sender"], largest["receiver"]) == (BOB, None)
    account = rows.ACCOUNT | {"lamports": str(2**64 - 1), "created_at": iso(rows.NOW)}
    assert get(api, f"/api/accounts/{ALICE}") == account


def test_only_proven_slots_up_to_the_finalized_one_are_finalized(api, shared_stack):
    def finalized(name):
        page = get(api, f"/api/{name}", limit=500)
        return {row["slot"] for row in page["data"] if row["finalized"]}

    proven = {slot for slot in rows.SLOTS if slot <= rows.FINALIZED} - {rows.UNPROVEN}
    assert [finalized(name) for name in ("transactions", "memos", "transfers")] == [proven] * 3
    assert finalized("blocks") == proven - {rows.UNWRITTEN_BLOCK}
    shared_stack.query("UPDATE chains SET finalized = NULL")
    unknown = finalized("transactions")
    shared_stack.query("UPDATE chains SET finalized = %s", rows.FINALIZED)
    assert unknown == set()


def test_stats_count_each_table(api):
    assert get(api, "/api/stats") == {
        "total_transactions": len(rows.SUCCESSFUL),
        "total_failed": len(rows.FAILED),
        "total_transfers": len(rows.TRANSFERS),
        "total_asset_transfers": len(rows.ASSETS),
        "total_memos": len(rows.MEMOS),
        "total_accounts": 1,
    }


def test_status_gives_the_watermark_and_gaps(api, shared_stack):
    shared_stack.query(
        "UPDATE chains SET tip = 1031, indexed = 1029, complete_from = 1000, dead_letters = 2,"
        """ complete_through = 1017, gaps = '[{"from": 1018, "to": 1019, "reason": "missed"}]';"""
        " INSERT INTO accepted_gaps VALUES (0, 5, 6, 'pruned', '2025-01-01 00:00+00')"
    )
    expected = {
        "tip_slot": 1031,
        "indexed_slot": 1029,
        "complete_from": 1000,
        "complete_through": 1017,
        "finalized_slot": rows.FINALIZED,
        "gaps": [{"from": 1018, "to": 1019, "reason": "missed"}],
        "dead_letters": 2,
        "accepted_gaps": [
            {"from": 5, "to": 6, "reason": "pruned", "accepted_at": "2025-01-01T00:00:00Z"}
        ],
    }
    status = get(api, "/api/status")
    assert {name: status[name] for name in expected} == expected


def test_failures_of_the_last_hour_are_grouped_by_error_and_program(api):
    found = get(api, "/api/failures")
    assert (found["total"], found["total_exact"], found["truncated"]) == (20, True, False)
    assert [(g["error"], g["program"], g["count"]) for g in found["groups"]] == [
        (CUSTOM, DEX, 10),
        ("AccountInUse", None, 8),
        (CUSTOM, LENDER, 2),
    ]
    assert [(g["error"], g["count"]) for g in found["by_error"]] == [
        (CUSTOM, 12),
        ("AccountInUse", 8),
    ]
    top = get(api, "/api/failures", limit=1)
    assert (top["total"], top["truncated"]) == (20, True)
    assert top["by_program"] == [{"program": DEX, "count": 10}]


def test_failures_filter_by_fee_payer_and_program(api):
    found = get(api, "/api/failures", fee_payer=BOB, since="1d")
    expected = Counter(row["program"] for row in rows.FAILED if row["fee_payer"] == BOB)
    assert {group["program"]: group["count"] for group in found["by_program"]} == expected
    assert get(api, "/api/failures", program=LENDER, since="1d", until="1h")["total"] == 4


def test_a_time_is_the_same_however_it_is_written(api):
    moment = block_time(1026)
    zoned = [moment.astimezone(timezone(timedelta(hours=h))).isoformat() for h in (5.5, -7)]
    naive = moment.replace(tzinfo=None)
    for since in (*zoned, quote(zoned[0]), naive.isoformat(), naive, int(moment.timestamp())):
        found = get(api, f"/api/failures?since={since}")
        assert (found["since"], found["total"]) == (iso(moment), 8), since


def test_counting_stops_at_its_cap_and_says_so(api, shared_stack):
    shared_stack.query(
        "INSERT INTO failed_transactions SELECT n, 1029, 1, now(), now(), n, n, %s, 1, '\"E\"'"
        " FROM generate_series(100, 100 + %s) n",
        *(LENDER, FAILURE_CAP),
    )
    filtered = get(api, "/api/transactions", fee_payer=LENDER)
    unfiltered, failures = get(api, "/api/transactions"), get(api, "/api/failures")
    shared_stack.query("DELETE FROM failed_transactions WHERE fee_payer = %s", LENDER)
    assert (filtered["total"], filtered["total_exact"]) == (COUNT_CAP, False)
    assert (unfiltered["total"], unfiltered["total_exact"]) == (len(EVERY) + FAILURE_CAP + 1, True)
    assert (failures["total"], failures["total_exact"]) == (FAILURE_CAP, False)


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
        reply = api.http.get(f"/api/{path}")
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
    reply = api.http.request(method, path, headers={"Origin": "https://shop.example"})
    assert (reply.status_code, reply.json()["status"]) == (status, status)
    assert set(reply.json()) == {"error", "status"}
    assert reply.headers["access-control-allow-origin"] == "*"


def test_a_crash_is_a_500_that_browsers_can_read(api, shared_stack):
    change = "UPDATE failed_transactions SET error = %s WHERE slot = 1000 AND tx_index = 1"
    shared_stack.query(change, "not JSON")
    reply = api.http.get("/api/slots/1000", headers={"Origin": "https://shop.example"})
    shared_stack.query(change, rows.CUSTOM)
    assert (reply.status_code, reply.json()) == (500, {"error": "internal error", "status": 500})
    assert reply.headers["access-control-allow-origin"] == "*"
