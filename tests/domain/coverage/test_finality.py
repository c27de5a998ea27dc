"""Finality by hash, and the log of block events."""

from dataclasses import replace

import pytest

from prism_core import topics
from prism_core.pb.pipeline_pb2 import PROOF_COUNTS, PROOF_PARENT_LINKS, ShortBlock
from prism_decode.rules import Rules
from prism_dev.simulator.build import address, make_block, memo, transaction
from prism_domain.coverage import finality
from prism_domain.coverage.orphans import find_requests
from prism_domain.coverage.watermark import advance
from prism_domain.retention.drop import drop_range
from prism_domain.store.block_facts import note_short
from prism_domain.store.blocks import store_records
from prism_domain.store.partitions import Range
from tests.support.storing import begin, busy_block, finalize, records_of, through, withdrawal

RIVAL = address("rival")


def stored(stack, *blocks, **header):
    return [record for block in blocks for record in records_of(stack, block, **header)]


def final(stack):
    return [r["height"] for r in stack.query("SELECT * FROM final_blocks WHERE stored ORDER BY 2")]


def events(stack, height):
    sql = "SELECT kind, hash FROM block_events WHERE height = %s ORDER BY sequence"
    return [tuple(row.values()) for row in stack.query(sql, height)]


def doubts(stack, store):
    stack.query("UPDATE block_checks SET seen_at = seen_at - interval '1 min'")
    return [(d.height, d.orphan_hash, d.skipped) for d in find_requests(store.connection)]


def rival(slot):
    return replace(make_block(slot, [transaction(memo(n)) for n in "abc"]), blockhash=RIVAL)


@pytest.mark.parametrize("claim_first", [True, False])
def test_a_final_block_makes_its_ancestors_final_and_nothing_else(
    stack, store, monkeypatch, claim_first
):
    monkeypatch.setattr(finality, "_BLOCKS_AT_ONCE", 2)
    blocks = {slot: busy_block(slot) for slot in (8, 10, 11, 12, 13, 14, 15)}
    for step in (claim_first, not claim_first):
        if step:
            finalize(store, 14, blocks[14].blockhash)
        else:
            store_records(store, stored(stack, *blocks.values()))
        while advance(store.connection, every_chain=False):
            pass
    assert final(stack) == [10, 11, 12, 13, 14]
    assert events(stack, 10) == [
        (kind, blocks[10].blockhash) for kind in ("confirmed", "finalized")
    ]
    assert events(stack, 15) == [("confirmed", blocks[15].blockhash)]

    through(stack, store, stored(stack, busy_block(9)))
    while advance(store.connection, every_chain=False):
        pass
    assert final(stack) == list(range(8, 15))


def test_a_block_that_was_fetched_as_final_is_so_but_is_not_announced_until_whole(stack, store):
    records = stored(stack, block := busy_block(10), final=True)
    through(stack, store, [record for record in records if record[0] is not topics.MEMO])
    assert (final(stack), events(stack, 10)) == ([10], [])
    through(stack, store, records)
    assert events(stack, 10) == [("confirmed", block.blockhash), ("finalized", block.blockhash)]


@pytest.mark.parametrize("late", [False, True], ids=["before finality", "after finality"])
def test_an_orphan_in_a_skipped_slot_is_never_final_and_ingest_is_asked(stack, store, late):
    begin(store, 10, 12)
    orphan, child = busy_block(11), busy_block(12, parent_slot=10)
    through(stack, store, stored(stack, busy_block(10), child, *([] if late else [orphan])))
    finalize(store, 12, child.blockhash)
    through(stack, store)
    assert through(stack, store, stored(stack, orphan)) == 10
    assert (final(stack), doubts(stack, store)) == ([10, 12], [(11, orphan.blockhash, True)])
    assert [kind for kind, _ in events(stack, 11)] == ([] if late else ["confirmed", "withdrawn"])

    assert through(stack, store, withdrawal(stack, orphan, 5)) == 12
    assert (doubts(stack, store), len(events(stack, 11))) == ([], 0 if late else 2)


def test_another_block_at_a_final_height_is_withdrawn_and_the_right_one_follows(stack, store):
    begin(store, 10, 11)
    right = busy_block(11)
    assert through(stack, store, stored(stack, busy_block(10), rival(11))) == 11
    finalize(store, 11, right.blockhash)
    assert (through(stack, store), final(stack)) == (10, [])
    assert doubts(stack, store) == [(11, RIVAL, False)]

    assert through(stack, store, stored(stack, right, revision=2)) == 11
    assert final(stack) == [10, 11]
    assert events(stack, 11) == [
        *(("confirmed", RIVAL), ("withdrawn", RIVAL)),
        *(("confirmed", right.blockhash), ("finalized", right.blockhash)),
    ]


def test_another_blocks_rows_among_a_final_ones_are_a_gap_and_never_withdraw_it(stack, store):
    begin(store, 10, 11)
    right = busy_block(11)
    through(stack, store, stored(stack, busy_block(10), right, final=True))
    assert through(stack, store, stored(stack, rival(11))) == 10
    assert doubts(stack, store) == [(11, "", False)]

    store.revise(0, {11: 7})
    through(stack, store)
    assert through(stack, store, stored(stack, right, revision=7)) == 11
    assert events(stack, 11) == [("confirmed", right.blockhash), ("finalized", right.blockhash)]


def test_a_reorg_withdraws_and_may_confirm_again_but_a_repair_says_nothing(stack, store):
    block = busy_block(10)
    through(stack, store, stored(stack, block))
    through(stack, store, withdrawal(stack, block, 10))
    through(stack, store, stored(stack, block, revision=11))
    store.revise(0, {10: 500})
    through(stack, store)
    through(stack, store, stored(stack, block, revision=500))
    assert [kind for kind, _ in events(stack, 10)] == ["confirmed", "withdrawn", "confirmed"]


def test_blocks_that_are_stored_again_after_retention_are_final_again(stack, store):
    blocks = [busy_block(slot) for slot in range(8, 22)]
    finalize(store, 21, blocks[-1].blockhash)
    through(stack, store, stored(stack, *blocks))
    for low in (0, 10):
        drop_range(store.connection, Range(0, low, low + 10))
    assert (final(stack), stack.value("SELECT count(*) FROM final_blocks")) == ([20, 21], 3)
    through(stack, store, stored(stack, *blocks))
    assert final(stack) == list(range(8, 22))


def test_a_short_block_that_ingests_own_copy_cannot_replace_is_asked_for(stack, store):
    block = busy_block(10)
    decoded_again = Rules(version=2)
    short = records_of(stack, block, rules=decoded_again, proof=PROOF_PARENT_LINKS, votes=3)
    note_short(store.connection, 0, [ShortBlock(height=10, hash=block.blockhash, most_votes=2)])
    through(stack, store, short + stored(stack, block, proof=PROOF_COUNTS, final=True))
    finalize(store, 10, block.blockhash)
    assert (through(stack, store), doubts(stack, store)) == (None, [(10, "", False)])
    assert find_requests(store.connection)[0].rules_version == 2


def test_a_repair_does_not_announce_a_block_that_was_final_before_the_log_began(stack, store):
    through(stack, store, stored(stack, block := busy_block(10), final=True))
    stack.query("TRUNCATE block_events CASCADE; UPDATE block_checks SET emitted = NULL")
    for revision in (1, 2):
        assert through(stack, store, stored(stack, block, revision=revision)) == 10
    assert events(stack, 10) == []
