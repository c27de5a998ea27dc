"""Votes are left out by every source, and the Vote program's other instructions by none."""

import json
import struct

import pytest

from prism_core.native import kernel
from prism_core.pb.geyser_pb2 import SubscribeUpdate
from prism_dev.simulator.build import PAYER, Call, address, make_block, transaction
from prism_dev.simulator.solana.addresses import VOTE
from prism_ingest.sources.yellowstone_blocks import Slots, slice_in_python, slice_update
from prism_nodes.solana_json import read_block

VOTING = (2, 6, 8, 9, 12, 13, 14, 15)  # VoteInstruction::is_simple_vote
DATA = [struct.pack("<IQ", tag, 5) for tag in (*range(40), 14 + 256, 14 + 2**24)] + [b"", b"\x0e"]
KEPT = [index for index in range(len(DATA)) if index not in VOTING]
BLOCK = make_block(100, [transaction(Call(VOTE, (address("votes"), PAYER), each)) for each in DATA])


def kept_of(entries):
    links = {"blockhash": BLOCK.blockhash, "previousBlockhash": BLOCK.parent_blockhash}
    block = read_block(
        json.dumps(links | {"parentSlot": 99, "transactions": entries}).encode(), 100
    )
    assert block.header.votes == len(entries) - len(block.transactions)
    return [index for index, _ in block.transactions]


@pytest.mark.parametrize("encoding", ["json", "base64"])
def test_a_nodes_block_keeps_what_does_not_vote(encoding):
    assert kept_of([each.to_json(encoding) for each in BLOCK.transactions]) == KEPT


def test_a_parsed_block_keeps_what_does_not_vote():
    entries = []
    for name in ("towersync", "withdraw", "compactupdatevotestate", "authorize", "vote", "new"):
        entries.append(entry := BLOCK.transactions[0].to_json("json"))
        parsed = {"programId": VOTE, "parsed": {"type": name, "info": {}}}
        entry["transaction"]["message"]["instructions"] = [parsed]
    assert kept_of(entries) == [1, 3, 5]


@pytest.mark.parametrize("slicer", [slice_update, slice_in_python])
def test_a_yellowstone_block_keeps_what_is_flagged_and_does_not_vote(slicer):
    assert all(each.is_vote for each in BLOCK.transactions)
    sliced = slicer(BLOCK.geyser_block())
    assert [index for index, _ in sliced.transactions] == KEPT
    if slicer is slice_update and kernel("slicing"):
        assert not isinstance(sliced.transactions, list)  # the kernel did not decline it


def test_a_single_transaction_that_is_flagged_and_does_not_vote_is_kept():
    slots = Slots(True, 100)
    for data in (
        *(t.to_update(100, i) for i, t in enumerate(BLOCK.transactions)),
        BLOCK.geyser_meta(),
    ):
        update = SubscribeUpdate.FromString(data)
        closed = slots.take(update.WhichOneof("update"), update, data)
    assert [index for index, _ in closed[0].transactions] == KEPT
