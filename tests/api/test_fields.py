"""What rows and summaries say, served by a process in another time zone than its database."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta, timezone
from urllib.parse import quote

import psycopg
import pytest

from prism_core.chain import record_id
from tests.support import api_rows as rows
from tests.support.api_rows import ALICE, BOB, DEX, LENDER, block_time, signature
from tests.support.serving import get, iso
from tests.support.waiting import wait_for

CUSTOM = {"InstructionError": [2, {"Custom": 6001}]}


@pytest.fixture(scope="module")
def api(shared_stack):
    rows.seed(shared_stack.env["DATABASE_URL"])
    name = shared_stack.value("SELECT current_database()")
    shared_stack.query(f"ALTER DATABASE {name} SET timezone = 'Asia/Tokyo'")
    return shared_stack.start("api", TZ="America/Denver").wait_ready().http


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


def test_a_signature_that_succeeded_and_came_again_as_failed_gives_the_success(api, shared_stack):
    move = "UPDATE failed_transactions SET signature = %s WHERE slot = 1025 AND tx_index = 1"
    shared_stack.query(move, signature(1003, 0))
    found = get(api, f"/api/transactions/{signature(1003, 0)}")
    shared_stack.query(move, signature(1025, 1))
    assert (found["slot"], found["success"]) == (1003, True)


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
        "UPDATE chains SET tip = 1031, indexed = 1029, dead_letters = 2,"
        """ gaps = '[{"from": 1018, "to": 1019, "reason": "missed"}]';"""
        " INSERT INTO accepted_gaps VALUES (0, 5, 6, 'pruned', '2025-01-01 00:00+00')"
    )
    rows.set_complete(shared_stack, 1000, 1017)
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
    rows.set_complete(shared_stack, None, None)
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


def test_a_payment_has_exact_amounts_its_memos_and_the_complete_range(api, shared_stack):
    page = get(api, "/api/payments", to=rows.TILL, slot=1002)
    assert (page["complete_from"], page["complete_through"]) == (None, None)
    paid = page["data"][-1]
    assert (paid["amount"], paid["received"]) == (str(2**64 - 1), str(2**64 - 2))
    assert (paid["sender"], paid["mint"], paid["finalized"]) == (ALICE, rows.USDC, True)
    assert (paid.pop("memos"), paid.pop("references")) == ([], None)
    assert get(api, f"/api/transactions/{paid['signature']}")["transfers"] == [paid]

    rows.set_complete(shared_stack, 1000, 1017)
    page = get(api, "/api/payments", to=BOB, memo="ab", mint="SOL")
    rows.set_complete(shared_stack, None, None)
    assert (page["complete_from"], page["complete_through"]) == (1000, 1017)
    (paid,) = page["data"]
    assert (paid["mint"], len(paid["memos"])) == ("SOL", len(rows.ODD_MEMOS))
    assert paid["memos"][:2] == [{"memo": "ab", "memo_hex": h} for h in (None, "610062")]


@pytest.mark.parametrize(("moved_to", "claimed"), [(1017, 1010), (1005, 1005)])
def test_a_watermark_that_moves_during_a_look_up_claims_only_what_held_throughout(
    api, shared_stack, moved_to, claimed
):
    blocked = "SELECT count(*) FROM pg_locks WHERE relation = 'memos'::regclass AND NOT granted"
    rows.set_complete(shared_stack, 1000, 1010)
    with ThreadPoolExecutor(1) as pool, psycopg.connect(shared_stack.settings.database) as holder:
        holder.execute("LOCK memos")
        page = pool.submit(get, api, "/api/payments", to=BOB)
        wait_for(lambda: shared_stack.value(blocked))
        rows.complete(holder, 1000, moved_to)
    rows.set_complete(shared_stack, None, None)
    assert page.result()["complete_through"] == claimed
