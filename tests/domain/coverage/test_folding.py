"""Idle final blocks lose their own bookkeeping, and nothing that Prism says of them changes."""

from dataclasses import replace

import pytest

from prism_core.chain import block_mark
from prism_dev.simulator.build import address, make_block, memo, transaction
from prism_domain.coverage.folding import Folder
from prism_domain.coverage.gaps import open_holes
from prism_domain.store.blocks import store_records
from prism_domain.store.republish import read_stored
from prism_domain.watchlist.control import rules_from
from tests.support.serving import get, serve
from tests.support.storing import begin, busy_block, finalize, records_of, through
from tests.support.tables import status

SLOTS = [slot for slot in range(100, 130) if slot != 112]
BUSY, FINAL = 120, 127
KEPT = [100, BUSY, FINAL, 128, 129]


def block(slot):
    parent = max(before for before in [99, *SLOTS] if before < slot)
    return busy_block(slot) if slot == BUSY else make_block(slot, [], parent)


def fold(store, hours=1e-9):
    folder = Folder(hours)
    while folder.step(store.connection):
        pass


def heights(stack, table="block_checks"):
    return [row["height"] for row in stack.query(f"SELECT DISTINCT height FROM {table} ORDER BY 1")]


@pytest.fixture
def stored(stack, store):
    begin(store, 100, 129)
    through(stack, store, [record for slot in SLOTS for record in records_of(stack, block(slot))])
    finalize(store, FINAL, block(FINAL).blockhash)
    assert through(stack, store) == 129


def test_only_old_final_blocks_with_no_rows_go_and_every_reply_stays(stack, store, stored):
    def replies():
        paths = ("blocks?limit=50", "blocks?finalized=true", "tables/memos?finalized=true", "stats")
        chain = get(http, "/api/status")
        ranges = [chain[name] for name in ("tables", "final_through", "gaps", "proof")]
        return [*ranges, *(http.get(f"/api/{path}").json() for path in paths)]

    with serve(stack) as http:
        before, known = replies(), read_stored(store.connection, 0, range(100, 130))
        fold(store, hours=1)
        assert heights(stack) == SLOTS
        fold(store)
        assert heights(stack) == heights(stack, "block_events") == KEPT
        finalize(store, 105, block(105).blockhash)  # as a replay of the journal does
        assert through(stack, store) == 129
        assert heights(stack, "final_blocks") == [99, 100, BUSY, FINAL]
        assert (replies(), read_stored(store.connection, 0, range(100, 130))) == (before, known)


@pytest.mark.parametrize(
    ("table", "slot", "last"), [("blocks", 105, 104), ("blocks", 113, 111), ("memos", BUSY, 119)]
)
def test_a_lost_row_is_a_gap_of_its_own_block_until_it_is_back(
    stack, store, stored, table, slot, last
):
    fold(store)
    stack.query(f"DELETE FROM {table} WHERE slot = %s", slot)
    assert through(stack, store) == last
    fold(store)
    assert [hole.last for hole in open_holes(store.connection, 0, 100, 129)[1]] == [slot]
    assert through(stack, store, records_of(stack, block(slot))) == 129
    fold(store)
    assert (heights(stack), status(stack)["complete_from"]) == (KEPT, 100)


@pytest.mark.parametrize("lost", [[BUSY - 1], range(103, 110)])
def test_lost_manifests_are_final_again_once_they_are_back(stack, store, stored, lost):
    fold(store)
    for slot in lost:
        stack.query("DELETE FROM blocks WHERE slot = %s", slot)
        through(stack, store)
    for slot in lost:
        through(stack, store, records_of(stack, block(slot)))
    fold(store)
    assert heights(stack) == KEPT


def test_an_orphan_that_is_not_checked_yet_is_not_folded_in_with_its_neighbours(
    stack, store, stored
):
    store_records(store, records_of(stack, make_block(112), hash=address("orphan")))
    fold(store)
    assert through(stack, store) == 111
    assert stack.value("SELECT hash FROM final_blocks WHERE height = 112") == ""


def test_a_block_that_is_being_decoded_again_keeps_its_check(stack, store, stored):
    later = replace(rules_from(stack.settings), version=2)
    *rows, manifest = records_of(stack, busy_block(105), rules=later)
    assert through(stack, store, [manifest]) == 129
    fold(store)
    assert through(stack, store, rows[:1]) == through(stack, store, rows) == 129
    granted = "SELECT heights::text FROM coverage WHERE subject = 'rules 1 0000000002'"
    assert stack.value(granted) == "{[105,106)}"


@pytest.mark.parametrize("slot", [105, 112])
def test_another_block_at_a_folded_height_is_not_taken_for_the_final_one(
    stack, store, stored, slot
):
    fold(store)
    rival = records_of(stack, make_block(slot, [transaction(memo("hi"))]), hash=address("rival"))
    rival[-1][1].rules_version = 2  # so that it replaces the stored manifest
    assert through(stack, store, rival) == slot - 1
    assert stack.value("SELECT block_mark FROM memos WHERE slot = %s", slot) == block_mark(
        address("rival")
    )
    with serve(stack) as http:
        for path in "blocks", "memos":
            (row,) = get(http, f"/api/{path}", from_slot=slot, to_slot=slot)["data"]
            assert row["finalized"] is False


def test_a_repair_of_a_folded_block_emits_no_event_again(stack, store, stored):
    fold(store)
    assert through(stack, store, records_of(stack, block(105), revision=7)) == 129
    assert heights(stack, "block_events") == KEPT


def test_events_that_a_webhook_still_waits_for_are_kept(stack, store, stored):
    stack.query("INSERT INTO webhooks (id, url, types) VALUES ('one', 'http://shop', '{}')")
    fold(store)
    assert heights(stack) == SLOTS
    stack.query("UPDATE notifier SET read_through = (SELECT max(sequence) FROM block_events)")
    fold(store)
    assert heights(stack) == KEPT
