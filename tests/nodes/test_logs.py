"""eth_getLogs against providers' limits, hints and silences; and finality for a run of blocks."""

import asyncio

import pytest

from prism_decode.decoders.log_filters import LogFilter
from prism_dev.simulator.evm.logs import Refusal
from prism_dev.simulator.evm.node import CHAIN_ID, SimulatedEvmNode
from prism_nodes.contract_logs import ContractLogs, Crowded
from prism_nodes.errors import SourceError
from prism_nodes.evm import EvmNode
from prism_nodes.evm_runs import fetch_run
from prism_nodes.log_window import LogWindow
from prism_nodes.pool import Pool, Provider
from prism_nodes.provider_health import ProviderHealth
from tests.support.contracts import SHOP, ScriptedChain, contract, paid

OWN = [LogFilter((SHOP,), ())]


@pytest.mark.parametrize(
    ("message", "blocks"),
    [
        ("query returned more than 10000 results. Try with this block range [0x10, 0x2F].", 32),
        ("query exceeds max results 20000, retry with the range 100-199", 100),
        ("up to a 2K block range, or 10K logs; this block range should work: [0x0, 0x1f3]", 500),
        ("exceed maximum block range: 5000", 5000),
        ("eth_getLogs is limited to a 10,000 range", 10_000),
        ("requested too many blocks from 0 to 99999, maximum is set to 2048", 2048),
        ("eth_getLogs range is too large, max is 1k blocks", 1000),
        ("range exceeds the range allowed for your plan (100000 > 3000)", 3000),
        ("block range is too wide (maximum 1024) (-32602)", 1024),
        ("query returned more than 10000 results (-32005)", 50_000),
        ("block range has more than the max of 10000 results", 50_000),
        ("max block range 200000", 50_000),
        ("block range too large (-32000)", 50_000),
    ],
)
def test_a_refusal_narrows_the_window_by_its_hint_or_else_by_half(message, blocks):
    window = LogWindow(100_000)
    window.refused(100_000, message)
    assert window.blocks == blocks


def test_a_limit_that_is_never_named_costs_few_refusals():
    window, refusals, done = LogWindow(128), 0, 0
    for _ in range(1000):
        if window.blocks > 3000:
            window.refused(window.blocks)
            refusals += 1
        else:
            done += window.blocks
            window.answered(window.blocks, 0)
    assert refusals < 25
    assert done > 1000 * 1500


def search(node, last, filters=OWN):
    """The amounts of all logs up to `last`."""

    async def run():
        client = EvmNode(node.url)
        logs, top, found = ContractLogs(client.rpc), last, []
        try:
            final = await client.final_header()
            while top >= 0:
                first = max(top - logs.window.blocks + 1, 0)
                if (blocks := await logs.between(filters, first, top, final)) is not None:
                    found += [int(log.data, 16) for block in blocks for log in block.logs]
                    top = first - 1
        finally:
            await client.close()
        return sorted(found)

    return asyncio.run(run())


@pytest.mark.parametrize(
    "limits",
    [
        {"max_blocks": 50},
        {"max_logs": 300},
        {"max_logs": 300, "suggests": True},
        {"max_logs": 1000, "cuts": True},
    ],
    ids=str,
)
def test_every_log_comes_once_under_any_limit(limits):
    chain = ScriptedChain({n: [paid(10 * n + i) for i in range(10)] for n in range(300)})
    with SimulatedEvmNode(chain, lambda: 400) as node:
        vars(node.logs).update(limits)
        assert search(node, 299) == list(range(3000))
        assert node.calls["eth_getLogs"] < 60


def test_a_block_that_is_cut_off_by_itself_is_not_taken():
    with SimulatedEvmNode(ScriptedChain({5: [paid(n) for n in range(1001)]}), lambda: 20) as node:
        node.logs.max_logs, node.logs.cuts = 1000, True
        with pytest.raises(Crowded):
            search(node, 5)


def test_addresses_are_asked_for_in_parts_where_a_node_takes_few():
    chain = ScriptedChain({5: [paid(n, contract(n)) for n in range(10)]})
    with SimulatedEvmNode(chain, lambda: 20) as node:
        node.logs.max_addresses = 3
        assert search(node, 9, [LogFilter(tuple(map(contract, range(9))), ())]) == list(range(9))


def test_the_empty_answer_of_a_backend_that_lags_is_not_believed():
    with SimulatedEvmNode(ScriptedChain({10: [paid(1)]}), lambda: 20) as node:

        def sometimes_behind(wanted):
            if node.calls["eth_getLogs"] not in (3, 4):  # one batch
                return node.logs.get(wanted)
            if "blockHash" in wanted:
                raise Refusal(-32000, "unknown block")
            return []

        node.methods["eth_getLogs"] = sometimes_behind
        assert search(node, 12) == [1]


def test_a_node_without_the_method_is_given_up_at_once():
    with SimulatedEvmNode(ScriptedChain(), lambda: 20) as node:
        del node.methods["eth_getLogs"]
        with pytest.raises(SourceError, match="eth_getLogs: the method does not exist"):
            search(node, 12)


def finals(node, heights):
    async def run():
        provider = Provider(
            EvmNode(node.url), ProviderHealth("EVM_RPC_ENDPOINT", node.url, 0, 1), 0
        )
        await provider.node.identify()
        pool = Pool(CHAIN_ID, [provider])
        try:
            return [(h, block.header.final) async for h, block in fetch_run(pool, heights, 4)]
        finally:
            await pool.close()

    return asyncio.run(run())


def test_a_run_is_proven_final_by_its_hashes_and_never_a_block_of_another_fork():
    chain, fork = ScriptedChain(), ScriptedChain()
    fork.fork = 0
    with SimulatedEvmNode(chain, lambda: 78) as node:
        honest, tags = node.methods["eth_getBlockByNumber"], []

        def balanced(which, full):
            tags.append(which == "finalized")
            strays = full and which in (hex(20), hex(32))  # amid a run, and at its top
            return fork.at(int(which, 16)).block if strays else honest(which, full)

        node.methods["eth_getBlockByNumber"] = balanced
        found = finals(node, range(1, 76))
    assert found == [(n, n <= 70 and n not in (20, 32)) for n in range(1, 76)]
    assert sum(tags) <= 7
