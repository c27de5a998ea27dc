"""Import, backfill and `dlq retry` publish a block where that changes the tables, or refuse it."""

import pytest

from prism_core.pb.pipeline_pb2 import ORIGIN_IMPORT, RawBlock
from prism_domain.store.republish import Republisher, Stored, refusal, revision_for
from prism_nodes.block import SourceBlock
from tests.support.storing import busy_block, finalize, records_of, through, withdrawal


@pytest.mark.parametrize(
    ("stored", "final", "outcome"),
    [
        (Stored(), False, 0),
        (Stored(7, "ours"), False, 7),
        (Stored(7), False, "the chain replaced a block there"),
        (Stored(7), True, 8),
        (Stored(7, final_hash="ours"), False, 8),
        (Stored(0, "other"), False, "block other is stored there"),
        (Stored(0, "other"), True, 1),
        (Stored(0, "other", "other"), True, "the finalized chain has block other"),
        (Stored(final_hash=""), False, "the finalized chain has no block"),
    ],
)
def test_a_block_gets_a_revision_that_counts_or_is_refused(stored, final, outcome):
    block = RawBlock(hash="ours", final=final)
    if isinstance(outcome, str):
        assert outcome in refusal(block, stored)
    else:
        assert (refusal(block, stored), revision_for(block, stored)) == (None, outcome)


def test_the_tables_tell_a_wrong_slot_a_withdrawn_block_and_one_that_finality_passed(stack, store):
    blocks = [busy_block(10), busy_block(13, parent_slot=10), busy_block(15), busy_block(16)]
    records = [record for block in blocks for record in records_of(stack, block)]
    finalize(store, 13, blocks[1].blockhash)
    through(stack, store, records + withdrawal(stack, blocks[3], 9))

    def imported(block, slot):
        header = RawBlock(height=slot, parent=block.parent_slot, hash=block.blockhash)
        header.origin = ORIGIN_IMPORT
        return SourceBlock(header, [])

    missed = busy_block(14)
    tried = [(blocks[1], 20), (missed, 21), (blocks[3], 16), (busy_block(11), 11), (missed, 14)]
    with Republisher(stack.settings) as republisher:
        (ready,) = republisher.stamp([imported(*pair) for pair in tried])
    assert ready.header.height == 14
    assert {
        slot: reason.split(",")[0].split(";")[0] for slot, reason in republisher.refused.items()
    } == {
        20: "the stored blocks show that its slot is 13",
        21: "the stored blocks show that its slot is 14",
        16: "the chain replaced a block there",
        11: "the finalized chain has no block there",
    }
