"""Slicing Yellowstone's blocks, in C and in Python, and noticing that they do not come."""

from dataclasses import replace
from random import Random

import pytest
from google.protobuf.message import DecodeError

from prism_core import raw
from prism_core.native import kernel
from prism_core.pb import simulator_pb2 as pb
from prism_dev.simulator.build import make_block, memo, transaction
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.recorded import load_block
from prism_ingest.events import Missing
from prism_ingest.sources import yellowstone_blocks
from prism_ingest.sources.yellowstone_blocks import Blocks, NoBlocks
from tests.support.recorded import DATA

SMALL = SeededChain(1, 5, skip_rate=0).block(1001)


@pytest.fixture(params=["c", "python"])
def either(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(yellowstone_blocks, "kernel", lambda _: None)
    elif not kernel("slicing"):
        pytest.skip("the kernel is not built")
    return request.param


@pytest.fixture(scope="module")
def mainnet():
    return load_block(DATA / "solana/blocks/361774429.base64.json.gz")


def test_a_block_gives_the_updates_of_its_transactions_in_order_without_votes(either, mainnet):
    for block, chunks in ((mainnet, 4), (make_block(1), 1), (SMALL, 1)):
        taken = Blocks(None).take(
            pb.Update(filters=["b"]).SerializeToString() + block.geyser_block()
        )
        header, wanted = taken.header, block.geyser_transactions()
        packed = raw.pack(header, taken.transactions)

        assert isinstance(taken.transactions, raw.Grouped) == (either == "c")
        assert [payload for chunk in packed for payload in raw.unpack(chunk)] == wanted
        assert (len(packed), len(taken.transactions)) == (chunks, len(wanted))
        assert header.votes == len(block.transactions) - len(wanted)
        assert (header.height, header.hash, header.parent, header.parent_hash) == (
            (block.slot, block.blockhash, block.parent_slot, block.parent_blockhash)
        )


def test_a_block_that_lacks_a_transaction_is_missing_even_if_another_comes_twice(either):
    block = make_block(7, [transaction(memo(text)) for text in "abc"])
    a, b, _ = (update for _, update in block.geyser_transactions())
    for updates in ([a, b], [a, b, b]):
        taken = Blocks(None).take(block.geyser_block_of(updates))
        assert taken == Missing(7, "the stream sent 2 of its 3 transactions")


@pytest.mark.skipif(not kernel("slicing"), reason="the kernel is not built")
def test_the_kernel_and_its_twin_agree_on_damaged_messages():
    def outcome(slicer, data):
        try:
            sliced = slicer(data)
        except DecodeError:
            return "unreadable"
        return sliced and (sliced.block, sliced.sent, list(sliced.transactions))

    random, whole = Random(1), SMALL.geyser_block()
    tiny = SMALL.geyser_block_of(  # so that most damage hits the framing
        pb.Update(transaction={"info": {"index": i, "is_vote": i == 1}}).SerializeToString()
        for i in (300, 1, 0, 2)
    )
    cases = [whole + whole, whole + SMALL.geyser_meta(), SMALL.geyser_meta() + whole]
    cases += [tiny[:end] for end in range(len(tiny))]
    for _ in range(5000):
        damaged = bytearray(random.choice((whole, tiny)))
        for _ in range(random.randint(1, 3)):
            damaged[random.randrange(len(damaged))] = random.randrange(256)
        cases.append(bytes(damaged))
    for data in cases:
        assert outcome(yellowstone_blocks.slice_update, data) == outcome(
            yellowstone_blocks.slice_in_python, data
        )


def test_four_confirmed_slots_with_no_whole_block_end_the_stream_at_the_first_of_them():
    blocks = Blocks(from_slot=1)
    for slot in (1, 2, 3):  # announced before their blocks
        blocks.confirmed(slot)
    blocks.take(make_block(3).geyser_block())
    assert blocks.resume_slot == 3
    for slot in (3, 5, 5, 6, 7):
        blocks.confirmed(slot)
    blocks.take(replace(SMALL, slot=8).geyser_block_of([]))
    with pytest.raises(NoBlocks) as caught:
        blocks.confirmed(8)
    assert caught.value.resume_slot == 5
