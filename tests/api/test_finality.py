"""`finalized` says that this very block is on the final chain, whatever its height."""

import pytest

from prism_api import periods
from tests.support import api_rows as rows
from tests.support.api_rows import BOB, FINAL_SLOTS, SENDER
from tests.support.api_stream import EVERYTHING, listen
from tests.support.serving import get, serve

LISTS = ("transactions", "memos", "transfers", f"addresses/{BOB}/transfers", "blocks")


@pytest.fixture(scope="module")
def api(shared_stack):
    rows.seed(shared_stack.env["DATABASE_URL"])
    rows.seed_evm(shared_stack.env["DATABASE_URL"])
    # Heights say that all is final, and must not be believed.
    shared_stack.query("UPDATE chains SET finalized = 5000")
    with serve(shared_stack) as http:
        yield http


def final_slots(api, name):
    return {row["slot"] for row in get(api, f"/api/{name}", limit=500)["data"] if row["finalized"]}


def test_lists_and_the_stream_call_final_only_what_is_stored_on_the_final_chain(api):
    assert [final_slots(api, name) for name in LISTS] == [FINAL_SLOTS] * len(LISTS)
    with listen(api, "1003", **EVERYTHING) as stream:
        flags = {(event["data"]["slot"], event["data"]["finalized"]) for event in stream.take(12)}
    assert flags == {(1004, True), (rows.UNPROVEN, False)}
    status = get(api, "/api/status")
    assert (status["finalized_slot"], status["final_through"]) == (5000, rows.FINALIZED)
    assert status["evm"]["1"]["final_through"] == rows.EVM_FINALIZED


def test_rows_of_another_block_in_a_final_slot_are_not_final(api, shared_stack):
    change = "UPDATE final_blocks SET hash = %s WHERE height = 1010"
    shared_stack.query(change, "the final one")
    found = [final_slots(api, name) for name in LISTS]
    shared_stack.query(change, "hash 1010")
    assert found == [FINAL_SLOTS - {1010}] * len(LISTS)


def test_rows_with_no_mark_are_final_with_their_slot_unless_the_chain_skips_it(api, shared_stack):
    shared_stack.query("UPDATE memos SET block_mark = 0 WHERE slot <> 1010")
    assert final_slots(api, "memos") == FINAL_SLOTS


@pytest.mark.parametrize(("number", "final"), [(11, True), (rows.EVM_ORPHAN, False), (15, False)])
def test_an_evm_block_its_transactions_and_their_sender_agree(api, shared_stack, number, final):
    shared_stack.query(
        "INSERT INTO evm_accounts VALUES (1, %s, 10, now(), now(), %s)", number, SENDER
    )
    paths = f"blocks/{number}", f"transactions/{number:062}00", f"accounts/{SENDER}"
    flags = [get(api, f"/api/evm/1/{path}")["finalized"] for path in paths]
    shared_stack.query("DELETE FROM evm_accounts")
    assert flags == [final] * 3


def test_no_row_is_lost_when_the_final_chain_has_more_breaks_than_are_looked_up(api, monkeypatch):
    monkeypatch.setattr(periods, "MAX_STRETCHES", 2)
    found = [row["slot"] for row in get(api, "/api/blocks", finalized=False)["data"]]
    assert found == [*range(1029, rows.FINALIZED, -1), rows.UNPROVEN]


def test_a_page_of_final_payments_proves_nothing_of_blocks_that_are_not_final(api, shared_stack):
    def claimed(**filters):
        page = get(api, "/api/payments", to=BOB, memo="unpaid", **filters)
        return page["complete_from"], page["complete_through"]

    reparent = "UPDATE block_checks SET parent = %s WHERE height = %s"
    shared_stack.query(reparent, rows.UNWRITTEN_BLOCK - 1, rows.UNWRITTEN_BLOCK + 1)
    rows.set_complete(shared_stack, 1000, 1029)  # as if that slot had been skipped
    shared_stack.query(reparent, rows.UNWRITTEN_BLOCK, rows.UNWRITTEN_BLOCK + 1)
    assert claimed() == claimed(finalized=False) == (1000, 1029)
    assert claimed(finalized=True) == (rows.UNWRITTEN_BLOCK + 1, rows.FINALIZED)
    assert claimed(finalized=True, to_slot=1004) == (1000, 1004)
    shared_stack.query("DELETE FROM block_checks WHERE height = %s", rows.UNPROVEN)  # withdrawn
    assert claimed(finalized=True, to_slot=1010) == (1000, rows.UNWRITTEN_BLOCK - 1)
    rows.set_complete(shared_stack, 1021, 1029)
    assert claimed(finalized=True) == (None, None)
