"""Odd replies of an EVM node, and the commands' choice of chain and range."""

import json
import time
from contextlib import aclosing, contextmanager
from types import SimpleNamespace

import pytest

from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import Position
from prism_dev.simulator.evm.chain import EvmChain
from prism_dev.simulator.evm.logs import Refusal
from prism_dev.simulator.evm.node import CHAIN_ID, SimulatedEvmNode
from prism_domain.store.blocks import not_final
from prism_ingest.cluster import Cluster
from prism_ingest.events import Missing
from prism_ingest.sources.evm import EvmSource
from prism_ingest.tracker import Tracker
from prism_nodes import evm
from prism_nodes.evm import EvmNode
from prism_nodes.evm_json import read_saved_block
from prism_nodes.rpc import TRY_AGAIN_SECONDS
from prism_ops.status import chain_of_gap
from prism_runtime import logs
from prism_runtime.settings import Settings
from tests.support.pools import ask, evm_pool

CHAIN = EvmChain(1, 2, 0, 1)
BLOCK, RECEIPTS = CHAIN.mined(5, False)


@contextmanager
def node_with(**methods):
    with SimulatedEvmNode(CHAIN, lambda: 5) as simulated:
        simulated.methods |= methods
        yield simulated


def refusing(code, message):
    def refuse(*_):
        raise Refusal(code, message)

    return refuse


@pytest.mark.parametrize("refusal", [403, -32600, -32601, -32602, None])
def test_block_receipts_that_are_refused_or_pending_are_fetched_one_by_one(refusal):
    pending = [receipt | {"blockHash": None} for receipt in RECEIPTS]
    with node_with(eth_getBlockReceipts=lambda _: pending) as simulated:
        simulated.faults.refused = {"eth_getBlockReceipts": refusal}
        block = ask(EvmNode(simulated.url), lambda node: node.block(5))
    assert [json.loads(pair)["receipt"] for _, pair in block.transactions] == RECEIPTS


def test_a_refused_method_is_left_alone_for_a_while_and_then_tried_again(monkeypatch):
    async def scenario(node):
        await node.block(5)
        simulated.faults.refused = {}
        await node.block(5)
        spared = simulated.calls["eth_getBlockReceipts"]
        later = time.monotonic() + TRY_AGAIN_SECONDS
        monkeypatch.setattr(evm, "time", SimpleNamespace(monotonic=lambda: later))
        await node.block(5)
        return spared, simulated.calls["eth_getBlockReceipts"]

    with node_with() as simulated:
        simulated.faults.refused = {"eth_getBlockReceipts": -32602}
        assert ask(EvmNode(simulated.url), scenario) == (0, 1)


def test_a_key_that_the_node_echoes_stays_out_of_the_gaps_reason(monkeypatch):
    monkeypatch.setattr(logs, "_secrets", {"the-api-key"})
    tracker = Tracker(Position(chain_id=CHAIN_ID, start=5))

    async def one_round(pool):
        source = EvmSource(Settings(), pool)
        async with aclosing(source.stream(Cluster(pool, tracker, {}, Position()))) as stream:
            return [await anext(stream) for _ in range(3)]

    with node_with(eth_getBlockByHash=refusing(-32000, "the-api-key has expired")) as simulated:
        events = ask(evm_pool(simulated), one_round)
    assert events[-1] == Missing(5, "*** has expired (-32000)")


def test_a_file_of_whole_replies_reads_like_one_of_results():
    def reply(result):
        return {"jsonrpc": "2.0", "id": 1, "result": result}

    def read(block, receipts):
        saved = json.dumps({"block": block, "receipts": receipts}).encode()
        return read_saved_block(saved, 1).transactions

    plain = read(BLOCK, RECEIPTS)
    assert len(plain) == 2
    assert read(reply(BLOCK), reply(RECEIPTS)) == plain
    assert read(BLOCK, [reply(receipt) for receipt in RECEIPTS]) == plain


def test_accept_gap_finds_the_evm_chain_or_asks_for_it():
    gap = [{"from": 5, "to": 9}]
    assert chain_of_gap({0: gap, 1: gap, 10: []}, None, 5, 9) == 1
    assert chain_of_gap({0: gap, 1: gap}, 0, 5, 9) == 0
    for gaps, chain_id in (({0: [], 1: gap}, 0), ({1: gap, 10: gap}, None)):
        with pytest.raises(PrismError, match="pass --chain-id 1"):
            chain_of_gap(gaps, chain_id, 5, 9)
    with pytest.raises(PrismError, match="not both in a gap"):
        chain_of_gap({1: gap}, 1, 5, 10)


@pytest.mark.parametrize(("last", "unsure"), [(5, []), (7, [6, 7])])
def test_a_backfill_past_the_finalized_block_knows_what_can_still_change(last, unsure):
    with node_with(eth_getBlockByNumber=lambda *_: BLOCK) as simulated:
        assert list(ask(evm_pool(simulated), lambda pool: not_final(pool, 0, last))) == unsure
