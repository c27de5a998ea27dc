"""Call traces as nodes give them, and fail to."""

import asyncio
import json

import msgspec
import pytest

from prism_core.errors import FatalError
from prism_dev.simulator.evm.chain import EvmChain
from prism_dev.simulator.evm.logs import Refusal
from prism_dev.simulator.evm.node import SimulatedEvmNode
from prism_dev.simulator.evm.traces import traces
from prism_nodes import evm_tracer
from prism_nodes.block import Unavailable
from prism_nodes.connected import evm_pools, evm_providers
from prism_nodes.errors import SourceError
from prism_nodes.evm import EvmNode
from prism_nodes.evm_traces import TRACE_METHOD, calls_of
from prism_ops import untraced
from prism_runtime.settings import Settings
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


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(evm_tracer, "_PAUSES", (0, 0))


def traced(heights, *servers):
    """Which of the blocks come with traces, under the default settings."""

    async def run():
        settings = Settings(evm_rpc_endpoint=" ".join(server.url for server in servers))
        (pool,) = (await evm_pools(evm_providers(settings))).values()
        try:
            for provider in pool.providers:
                provider.genesis = ""
            return [(await pool.block(height)).header.traced for height in heights]
        finally:
            await pool.close()

    return asyncio.run(run())


def refusing(code, works=lambda name: False):
    def method(name, _):
        if works(name):
            return traces(CHAIN.mined(int(name[-8:], 16), False))
        raise Refusal(code, "not on this plan")

    return method


@pytest.mark.parametrize(
    "method", [None, lambda *_: None, lambda *_: {}, *map(refusing, (-32600, -32000, -32053, 35))]
)
def test_by_default_a_node_that_refuses_in_any_way_gives_its_blocks_untraced(method, hurried):
    with SimulatedEvmNode(CHAIN, lambda: 9) as served:
        assert traced([5, 6], served) == [True, True]
        served.methods[TRACE_METHOD] = method
        assert traced([5, 6], served) == [False, False]


@pytest.mark.parametrize("status", [400, 401, 402, 403, 500, 503])
def test_so_does_one_that_refuses_with_an_http_status(status, hurried, monkeypatch):
    with SimulatedEvmNode(CHAIN, lambda: 9) as served:
        answer = served.faults.answer
        monkeypatch.setattr(
            type(served.faults),
            "answer",
            lambda _, asked, how: (
                (status, {}) if TRACE_METHOD in str(asked) else answer(asked, how)
            ),
        )
        assert traced([5, 6], served) == [False, False]


def test_a_node_without_the_method_is_not_asked_for_each_block():
    with SimulatedEvmNode(CHAIN, lambda: 9) as served:
        served.methods[TRACE_METHOD] = None
        traced(range(1, 9), served)
        assert served.calls[TRACE_METHOD] == 2


def test_old_blocks_that_cannot_be_traced_cost_the_new_ones_nothing(hurried):
    with SimulatedEvmNode(CHAIN, lambda: 153) as served:
        served.methods[TRACE_METHOD] = refusing(-32602, lambda name: int(name[-8:], 16) > 140)
        assert traced([5, 6, 152, 7, 153], served) == [False, False, True, False, True]
        assert served.calls[TRACE_METHOD] == 6  # and the latest block, once


def test_a_new_block_is_asked_for_again_after_a_passing_failure(hurried):
    with SimulatedEvmNode(CHAIN, lambda: 9) as served:
        works = iter([True, False, False, True])
        served.methods[TRACE_METHOD] = refusing(-32000, lambda _: next(works))
        assert traced([8, 9], served) == [True, True]


def test_a_node_that_goes_away_gives_no_block_in_place_of_an_untraced_one(hurried):
    with SimulatedEvmNode(CHAIN, lambda: 9) as served:
        served.methods[TRACE_METHOD] = lambda *_: setattr(served.faults, "rpc_down", True)
        with pytest.raises(SourceError, match="503"):
            traced([9], served)


def test_any_provider_that_traces_serves_the_preferred_ones_blocks():
    with SimulatedEvmNode(CHAIN, lambda: 9) as first, SimulatedEvmNode(CHAIN, lambda: 9) as second:
        first.methods[TRACE_METHOD] = None
        assert traced([5, 6], first, second) == [True, True]
        assert not second.calls["eth_getBlockReceipts"]


def test_the_user_is_told_of_a_chain_that_no_provider_traces():
    with SimulatedEvmNode(CHAIN, lambda: 9) as first, SimulatedEvmNode(CHAIN, lambda: 9) as second:
        first.methods[TRACE_METHOD], both = None, f"{first.url} {second.url}"
        assert not untraced.by_nodes(Settings(evm_rpc_endpoint=both))
        for given in (
            {"evm_rpc_endpoint": first.url},
            {"evm_rpc_endpoint": both, "evm_traces": "0"},
        ):
            (told,) = untraced.by_nodes(Settings(**given))
            assert told.startswith("Chain 1337 is read without call traces")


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
