"""Call traces as nodes give them, and fail to."""

import asyncio
import json

import msgspec
import pytest

from prism_core.errors import FatalError
from prism_dev.simulator.evm.chain import EvmChain
from prism_dev.simulator.evm.node import SimulatedEvmNode
from prism_dev.simulator.evm.traces import traces
from prism_nodes.block import Unavailable
from prism_nodes.evm import EvmNode
from prism_nodes.evm_traces import TRACE_METHOD, calls_of
from tests.support.evm_blocks import ANN, SHOP, frame, sent

CHAIN = EvmChain(1, 3, 0, 1)
TRACES = traces(CHAIN.mined(5, False))


def fetch(method):
    async def run(url):
        node = EvmNode(url, traces=True)
        try:
            await node.identify()
            return await node.block(5)
        finally:
            await node.close()

    with SimulatedEvmNode(CHAIN, lambda: 9) as served:
        served.methods[TRACE_METHOD] = method
        return asyncio.run(run(served.url))


def test_traces_are_asked_for_by_hash_and_matched_by_hash_or_else_by_order():
    block = fetch(lambda name, _: {CHAIN.hash_of(5): TRACES[::-1]}.get(name))
    pairs = [json.loads(pair) for _, pair in block.transactions]
    assert block.header.traced
    assert [p["calls"][0]["from"] for p in pairs] == [p["transaction"]["from"] for p in pairs]
    unnamed = [{"result": trace["result"]} for trace in TRACES]
    assert fetch(lambda *_: unnamed).transactions == block.transactions


def test_a_node_without_the_method_is_refused_by_the_settings_name():
    with pytest.raises(FatalError, match="EVM_TRACES is true, but the node lacks debug_trace"):
        fetch(None)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (None, "unexpected JSON"),
        (TRACES[:2], "the node left it out"),
        ([{"result": trace["result"]} for trace in TRACES[:2]], "2 traces for 3"),
        ([*TRACES[:2], {"txHash": TRACES[2]["txHash"], "error": "timeout"}], "timeout"),
        ([trace | {"result": {"structLogs": []}} for trace in TRACES], "`type`"),
        (traces(CHAIN.mined(5, True)), "the node left it out"),
    ],
)
def test_a_block_that_lacks_a_trace_is_not_given(reply, cause):
    with pytest.raises(Unavailable, match=f"EVM_TRACES is true, but .*{cause}"):
        fetch(lambda *_: reply)


def calls(transactions, reply):
    listed = [msgspec.json.encode(tx) for tx in transactions]
    found = calls_of(listed, reply.encode(), set(range(len(listed)))).values()
    return list(map(json.loads, found))


def test_calls_as_deep_as_the_evm_allows_are_read():
    opening = '{"type":"CALL","input":"0x1234","calls":['
    (found,) = calls([sent("a", SHOP)[0]], f'[{{"result":{opening * 1025}{"]}" * 1025}}}]')
    assert found == [{"depth": depth, "type": "CALL"} for depth in range(1025)]


def test_polygons_state_sync_needs_no_trace():
    tx, nobody = sent("a", SHOP)[0], "0x" + "0" * 40
    sync = sent("b", nobody)[0] | {"from": nobody}
    for name in ({}, {"txHash": tx["hash"]}):
        found = calls([tx, sync], json.dumps([name | {"result": frame(ANN, SHOP, 1)}]))
        assert list(map(len, found)) == [1, 0]
