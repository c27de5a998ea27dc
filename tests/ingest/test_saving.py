"""The tracker in the journal: what it costs, and what a restart finds."""

from prism_core.pb.pipeline_pb2 import Link, Position, Withdrawal
from prism_ingest.events import Final
from prism_ingest.saving import RING
from tests.support.tracking import Saved, block, owed

LONG = {"fork": "f" * 58, "parent_fork": "f" * 58}  # as long as an EVM hash


def test_a_block_costs_the_same_bytes_with_4096_unfinalized_before_it_and_all_are_resumed():
    first, cost = 20_000_000, {}
    saved = Saved()
    saved.step(block(first, **LONG))
    for count in (10, 4096):
        saved.step(*(block(h, **LONG) for h in range(saved.tracker.head + 1, first + count - 1)))
        saved.step(block(first + count - 1, **LONG))
        cost[count] = saved.bytes
    assert cost[10] == cost[4096] < 500

    links = saved.tracker.links
    saved.restart()
    assert (len(links), saved.tracker.links) == (4096, links)


def test_a_restart_owes_the_blocks_that_were_being_published_under_the_same_rules():
    saved = Saved()
    saved.step(block(10))
    saved.step(block(11, final=True), block(12, final=True), rules_version=3, crash_after=1)
    assert owed(saved.tracker) == [11, 12]
    again = saved.step(block(11), block(12), block(13), rules_version=9)
    assert [each.header.rules_version for each in again] == [3, 3, 9]


def test_hundreds_of_gaps_fit_one_kafka_message_and_none_is_forgotten():
    saved = Saved()
    saved.step(*(block(height + 1, flaw=f"{height:500}") for height in range(0, 1400, 2)))
    assert len(saved.position.gaps) <= 501
    assert saved.position.ByteSize() < 1_000_000
    before = owed(saved.tracker)
    saved.restart()
    assert set(owed(saved.tracker)) >= set(before)


def test_a_position_that_lists_every_link_is_resumed_and_the_ring_from_before_it_is_not():
    saved = Saved()
    saved.step(block(5), block(6))
    links = [Link(height=h, parent=h - 1, hash=str(h), parent_hash=str(h - 1)) for h in (7, 8)]
    gone = Withdrawal(height=8, hash="8x", revision=40, published=True)
    saved.position.CopyFrom(Position(start=5, head=8, links=links, withdrawals=[gone]))
    saved.restart()
    saved.step(block(9))
    saved.step()
    assert not saved.position.links
    saved.restart()
    assert (sorted(saved.tracker.links), saved.tracker.withdrawals[8].revision) == ([7, 8, 9], 40)


def test_heights_that_share_a_place_in_the_ring_are_both_resumed_and_settled_ones_are_not():
    saved = Saved()
    for height in (10, 11, *range(RING + 9, RING + 14)):
        saved.step(block(height))
    saved.step(Final(RING + 11, str(RING + 11)))
    saved.step()
    saved.restart()
    assert sorted(saved.tracker.links) == [10, 11, RING + 9, RING + 11, RING + 12, RING + 13]


def test_a_restart_that_changes_nothing_keeps_the_time_of_the_position():
    saved = Saved()
    saved.step(block(10, final=True), block(11))
    saved.step()
    saved.restart()
    saved.step()
    assert saved.bytes == 0


def test_a_block_below_the_finalized_height_is_still_unproven_after_a_restart():
    saved = Saved()
    saved.step(block(10), block(11), Final(10))
    saved.step()
    saved.restart()
    assert (saved.tracker.finalized, saved.tracker.links[10].final) == (10, False)


def test_a_final_block_below_the_4096_links_is_claimed_and_a_restart_keeps_the_highest():
    saved = Saved()
    saved.step(*map(block, range(10, 5000)))
    saved.step()
    saved.step(Final(500, "500"), Final(20, "20"))
    assert [(link.height, link.hash, link.final) for link in saved.position.links] == [
        (20, "20", True)
    ]
    saved.step()
    saved.restart()
    saved.step(block(5000))
    assert (saved.position.final_block.hash, min(saved.tracker.links)) == ("500", 905)
