from hypothesis import given
from hypothesis import strategies as st

from prism_core.pb.geyser_pb2 import SubscribeUpdate
from prism_core.pb.pipeline_pb2 import PROOF_COUNTS, PROOF_PARENT_LINKS
from prism_ingest.events import LateTransaction, Missing
from prism_ingest.sources.yellowstone_blocks import Slots


def transaction(slot, index):
    return SubscribeUpdate(transaction={"slot": slot, "info": {"index": index}})


def vote(slot, index):
    return SubscribeUpdate(transaction_status={"slot": slot, "index": index})


def meta(slot, count):
    return SubscribeUpdate(block_meta={"slot": slot, "executed_transaction_count": count})


def events(slots, *updates):
    return [e for update in updates for e in slots.take(update.WhichOneof("update"), update, b"")]


def results(slots, *updates):
    """Each closed slot, with its transactions' indexes or with why it is not whole."""
    return [
        (got.height, got.reason)
        if isinstance(got, Missing)
        else (got.header.height, [i for i, _ in got.transactions])
        for got in events(slots, *updates)
    ]


@given(st.permutations([transaction(5, 0), vote(5, 1), transaction(5, 2), meta(5, 3)]))
def test_a_slots_updates_in_any_order_give_it_once_at_the_last_of_them(updates):
    slots = Slots(True, None)
    assert results(slots, *updates[:-1]) == []
    assert results(slots, updates[-1]) == [(5, [0, 2])]


def test_a_repeated_transaction_does_not_make_up_for_a_missing_one():
    slots = Slots(True, 5)
    assert results(slots, vote(5, 0), transaction(5, 1), transaction(5, 1), meta(5, 3)) == []
    closed = dict(results(slots, *(meta(slot, 0) for slot in range(6, 10))))
    assert closed[5] == "the stream sent 2 of its 3 transactions"


def test_transactions_whose_block_is_never_announced_are_given_up():
    closed = results(Slots(True, 5), transaction(5, 0), *(meta(slot, 0) for slot in range(6, 10)))
    assert (5, "the stream never announced this block") in closed


def test_without_vote_statuses_a_slot_waits_for_the_next_and_keeps_its_late_transactions():
    slots = Slots(False, 5)
    assert results(slots, transaction(5, 1), meta(5, 3), transaction(5, 2)) == []
    assert results(slots, meta(6, 1)) == [(5, [1, 2])]


def test_without_vote_statuses_the_slot_that_was_joined_midway_is_not_trusted():
    closed = results(Slots(False, None), transaction(5, 2), meta(5, 3), meta(6, 1))
    assert closed == [(5, "the stream sent 1 of its 3 transactions")]


def test_a_status_filter_that_is_ignored_is_noticed_and_the_waiting_slots_go_on():
    slots = Slots(True, 5)
    updates = [update for slot in range(5, 10) for update in (transaction(slot, 1), meta(slot, 2))]
    assert results(slots, *updates) == [(slot, [1]) for slot in range(5, 9)]
    assert not slots.counted


def test_only_a_slot_that_was_counted_whole_says_so():
    updates = transaction(5, 0), meta(5, 2), transaction(6, 0), meta(6, 1)
    proofs = [block.header.proof for block in events(Slots(False, 5), *updates)]
    assert proofs == [PROOF_PARENT_LINKS, PROOF_COUNTS]


def test_a_transaction_after_its_slot_closed_without_counts_is_reported_unless_it_is_a_repeat():
    slots = Slots(False, 5)
    (closed,) = events(slots, transaction(5, 1), meta(5, 4), meta(6, 1))
    late = events(slots, transaction(5, 1), transaction(5, 2), transaction(5, 2), transaction(5, 3))
    assert (closed.header.votes, late) == (
        3,
        [LateTransaction(closed.header, 2), LateTransaction(closed.header, 1)],
    )


def test_where_blocks_hold_no_votes_short_slots_after_a_whole_one_stay_short():
    slots = Slots(True, 4)
    assert results(slots, transaction(4, 0), meta(4, 1)) == [(4, [0])]
    updates = [update for slot in range(5, 13) for update in (transaction(slot, 1), meta(slot, 2))]
    short = "the stream sent 1 of its 2 transactions"
    assert results(slots, *updates) == [(slot, short) for slot in range(5, 9)]
