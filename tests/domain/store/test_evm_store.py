"""Reorgs at the tables, with the writers' order chosen by hand."""

from random import Random

import msgspec
import pytest

from prism_core import topics
from prism_core.pb.pipeline_pb2 import RawBlock
from prism_dev.simulator.evm.chain import EvmChain
from prism_domain.coverage.watermark import advance
from prism_domain.store.blocks import store_records
from prism_domain.store.store import Store
from prism_nodes.block import SourceBlock
from prism_nodes.evm_json import read_saved_block
from prism_runtime.kafka.batcher import Batcher, Batching
from prism_runtime.postgres.connection import connect
from tests.support.storing import decoded
from tests.support.tables import PROJECTIONS, snapshot, status

A, B = EvmChain(1, 90, 1000, 2), EvmChain(2, 140, 5000, 2)


def records(stack, chain, number, revision=0, chain_id=7):
    block, receipts = chain.mined(number, False)
    raw = read_saved_block(msgspec.json.encode({"block": block, "receipts": receipts}), chain_id)
    raw.header.revision, raw.header.created_at_us = revision, 1
    return decoded(stack, raw)


def retraction(stack, chain, number, revision):
    name = chain.hash_of(number)
    header = RawBlock(chain_id=7, height=number, hash=name, revision=revision, withdrawn=True)
    return decoded(stack, SourceBlock(header, []))


@pytest.mark.long
def test_a_to_b_and_back_leaves_only_a_whatever_order_the_writers_run_in(stack):
    history = [r for number in range(1, 5) for r in records(stack, A, number)]
    history += [r for number in (3, 4) for r in retraction(stack, A, number, 10)]
    history += [r for number in (3, 4, 5) for r in records(stack, B, number, 11 * (number < 5))]
    history += [r for number in (3, 4, 5) for r in retraction(stack, B, number, 20)]
    history += [r for number in (3, 4) for r in records(stack, A, number, 21)]
    history += records(stack, A, 5, 21) + records(stack, A, 6)
    kinds = sorted({topic for topic, _ in history}, key=lambda topic: topic.label)

    with connect(stack.settings) as connection:
        store = Store(connection, 1000)
        store_records(store, [r for number in range(1, 7) for r in records(stack, A, number)])
        only_a = snapshot(stack)
        for seed in range(6):
            stack.query(f"TRUNCATE {', '.join(PROJECTIONS)}, revisions, block_checks")
            random = Random(seed)
            shuffled = random.sample(history, len(history))
            if seed % 2:  # one whole topic after another
                order = random.sample(kinds, len(kinds))
                shuffled = sorted(history, key=lambda record: order.index(record[0]))
            for start in range(0, len(shuffled), 200):
                store_records(store, shuffled[start : start + 200])
                advance(store.connection, every_chain=True)
            assert snapshot(stack) == only_a, seed
            assert status(stack, 7)["complete_through"] == 6


def test_a_flush_that_spans_blocks_and_chains_hands_each_transaction_over_with_its_own(stack):
    places = [(chain, number, 7 + (chain is B)) for number in (1, 2, 3) for chain in (A, B)]
    every = [record for c, n, i in places for record in records(stack, c, n, chain_id=i)]
    waiting = [record for topic, record in every if topic is topics.EVM_SUCCESS]
    with connect(stack.settings) as connection:
        store, flushes = Store(connection, 1000), []
        batcher = Batcher(
            lambda b: flushes.append(store.write(topics.EVM_SUCCESS, b)), Batching(200, 60, 200)
        )
        for record in waiting:
            batcher.add([record])
        batcher.drain()

    assert [sum(written.values()) for written in flushes[:-1]] == [200] * (len(waiting) // 200)
    sql = "SELECT chain_id, block_number, block_hash, tx_hash FROM evm_transactions"
    assert {tuple(row.values()) for row in stack.query(sql)} == {
        (chain_id, number, chain.hash_of(number), receipt["transactionHash"])
        for chain, number, chain_id in places
        for receipt in chain.mined(number, False).receipts
        if receipt["status"] == "0x1"
    }
