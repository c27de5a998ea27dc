"""Import, backfill and `dlq retry` publish a block where that changes the tables, or refuse it."""

import pytest

from prism_core.pb.pipeline_pb2 import ORIGIN_IMPORT, RawBlock
from prism_dev.simulator.build import PAYER, address, make_block, sol_transfer, transaction
from prism_domain.coverage.watermark import advance
from prism_domain.store.blocks import decode_block, store_records
from prism_domain.store.republish import Republisher, Stored, refusal, revision_for
from prism_nodes.block import SourceBlock
from prism_nodes.solana_json import read_block
from tests.support import evm_blocks as evm
from tests.support.storing import busy_block, finalize, records_of, through, withdrawal

TRANSFERS = {n: transaction(sol_transfer(PAYER, address("shop"), n)) for n in (1, 2)}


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


def solana(*amounts):
    return read_block(make_block(10, [TRANSFERS[n] for n in amounts]).to_json(), 10)


def coins(*amounts, traced=True):
    return evm.block(1, 10, [evm.sent(str(n), evm.SHOP, n) for n in amounts], traced)


def logs(*amounts):
    logged = [evm.transfer(evm.SHOP, n) for n in amounts]
    return evm.block(1, 10, [evm.sent("batch", evm.COIN, logs=logged)])


AMOUNTS = {
    solana: "SELECT amount FROM asset_transfers ORDER BY tx_index",
    coins: "SELECT value FROM evm_successful_transactions ORDER BY tx_index",
    logs: "SELECT value FROM evm_token_transfers ORDER BY log_index",
}


@pytest.fixture
def republish(stack, store):
    """Stores each copy in turn, under rules that never change. Returns why one was refused."""
    with Republisher(stack.settings) as republisher:
        republisher.control.announce(republisher.publisher)

        def each(*copies):
            for copy in copies:
                for ready in republisher.stamp([copy]):
                    rules = republisher.control.at(ready.header.rules_version)
                    store_records(store, decode_block(rules, ready))
                advance(store.connection, every_chain=True)
            return republisher.refused.get(10)

        yield each


def stored(stack, kind):
    """The amounts, and the revision of a block that is whole."""
    assert stack.query("SELECT problem FROM block_checks") == [{"problem": None}]
    amounts = [amount for row in stack.query(AMOUNTS[kind]) for amount in row.values()]
    return amounts, stack.value("SELECT coalesce(max(revision), 0) FROM revisions")


@pytest.mark.parametrize("kind", AMOUNTS)
@pytest.mark.parametrize("short", [(), (1,), (2,)], ids=["no rows", "the first", "the last"])
def test_a_fuller_copy_takes_the_place_of_a_short_one_once(stack, republish, kind, short):
    assert republish(kind(*short), kind(1, 2), kind(1, 2)) is None
    assert stored(stack, kind) == ([1, 2], 1)


@pytest.mark.parametrize("kind", [solana, coins])
@pytest.mark.parametrize("short", [(), (1,), (2,)], ids=["no rows", "the first", "the last"])
def test_a_copy_that_lacks_a_transaction_is_refused(stack, republish, kind, short):
    assert "lacks transactions" in republish(kind(1, 2), kind(*short))
    assert stored(stack, kind) == ([1, 2], 0)


@pytest.mark.parametrize("short", [1, 2])
def test_a_fuller_copy_is_refused_if_the_stored_traces_would_go(stack, republish, short):
    assert "no call traces" in republish(coins(short), coins(1, 2, traced=False))
    assert stored(stack, coins) == ([short], 0)
