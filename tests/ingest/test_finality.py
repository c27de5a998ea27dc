"""Finality by hash, and the answer to a doubt, against the simulated nodes."""

import asyncio

import pytest

from prism_core.pb.pipeline_pb2 import OrphanReport, Position
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.evm.chain import EvmChain
from prism_dev.simulator.evm.node import SimulatedEvmNode
from prism_dev.simulator.node import SimulatedNode
from prism_ingest.cluster import Cluster
from prism_ingest.events import apply
from prism_ingest.sources.finality import Finality
from prism_ingest.sources.journal import answer
from prism_ingest.tracker import Tracker
from prism_nodes.evm import EvmNode
from prism_nodes.solana import SolanaNode
from tests.support.pools import ask, evm_pool

CHAIN = SeededChain(1, 0, skip_rate=0)


def run(node, scenario):
    async def closed():
        try:
            return await scenario(Cluster(node, Tracker(Position()), {}, Position()))
        finally:
            await node.close()

    return asyncio.run(closed())


async def look(finality, tracker):
    apply(tracker, [final async for final in finality.look()])
    return [height for height, link in tracker.links.items() if not link.final]


@pytest.fixture(params=["solana", "evm"])
def node(request):
    """Its finality is far past block 1010."""
    if request.param == "solana":
        with SimulatedNode(CHAIN, tip=2000) as served:
            yield SolanaNode(served.http_url)
    else:
        with SimulatedEvmNode(EvmChain(1, 0, 0, 1), lambda: 2001) as served:
            yield EvmNode(served.url)


def test_blocks_of_a_stream_that_lags_finality_become_final_on_both_sides_of_a_gap(node):
    async def scenario(cluster):
        blocks = [await node.block(height) for height in (1001, 1002, 1005, 1006)]
        assert not any(block.header.final for block in blocks)
        apply(cluster.tracker, blocks)
        return await look(Finality(node, cluster), cluster.tracker), cluster.tracker.highest_final()

    unfinalized, top = run(node, scenario)
    assert (unfinalized, top.height) == ([], 1006)


def test_an_orphan_in_a_skipped_slot_stays_unfinalized_and_does_not_hold_its_parent_back():
    async def scenario(cluster):
        apply(cluster.tracker, [await node.block(height) for height in (1001, 1002, 1003)])
        served.faults.hidden_slots = {1003}
        finality = Finality(node, cluster)
        return [await look(finality, cluster.tracker) for _ in range(2)]

    with SimulatedNode(CHAIN, tip=2000) as served:
        node = SolanaNode(served.http_url)
        assert run(node, scenario) == [[1001, 1002, 1003], [1003]]


def test_an_evm_block_from_a_backend_that_has_not_finalized_it_is_not_final():
    async def scenario(_):
        await node.finalized()
        before = await node.block(20)
        tip[0] = 20  # the load balancer turns to a node whose tip is an orphan
        after = await node.block(20)
        return before.header.final, after.header.final, before.header.hash == after.header.hash

    tip = [100]
    with SimulatedEvmNode(EvmChain(1, 0, 0, 1), lambda: tip[0]) as served:
        node = EvmNode(served.url)
        assert run(node, scenario) == (True, False, False)


def test_a_doubt_is_answered_only_where_the_node_has_finalized_another_block(node):
    async def scenario(cluster):
        right = (await node.block(1005)).header.hash
        doubts = [(1005, "orphan"), (1005, right), (1999, "orphan")]
        answers = [await answer(cluster, OrphanReport(height=h, orphan_hash=o)) for h, o in doubts]
        return [each and each.block.header.hash == right for each in answers]

    assert run(node, scenario) == [True, None, None]


def test_with_no_batches_a_stream_that_is_always_behind_finality_still_becomes_final():
    async def scenario(cluster):
        finality = Finality(node, cluster)
        for head in (1001, 1003, 1005):
            apply(cluster.tracker, [await node.block(height) for height in (head - 1, head)])
            tip[0] = head + 1
            await look(finality, cluster.tracker)
            tip[0] = head + 2
        return cluster.tracker.final_block()

    tip = [1001]
    with SimulatedEvmNode(EvmChain(1, 0, 0, 1), lambda: tip[0]) as served:
        served.finality_lag, served.faults.batch_limit = 0, 0
        node = EvmNode(served.url)
        assert run(node, scenario).height == 1004


def test_finality_comes_from_the_next_provider_when_the_first_has_no_tag():
    chain = EvmChain(1, 0, 0, 1)
    with SimulatedEvmNode(chain, lambda: 50) as first, SimulatedEvmNode(chain, lambda: 50) as other:
        first.finality_lag = None
        pool = evm_pool(first, other)
        for provider in pool.providers:
            provider.genesis = ""
        assert ask(pool, lambda pool: pool.finalized()) == other.finalized
