"""Streams of another cluster, judged by the tracker, by the clock and by the RPC endpoint."""

import asyncio
import time
from contextlib import aclosing

import pytest

from prism_core.errors import FatalError
from prism_core.pb.pipeline_pb2 import Position
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.evm.chain import EvmChain
from prism_dev.simulator.evm.node import SimulatedEvmNode
from prism_dev.simulator.node import SimulatedNode
from prism_ingest.cluster import Cluster, StreamCheck
from prism_ingest.events import Missing, Rooted
from prism_ingest.sources.evm import EvmSource
from prism_ingest.tracker import Tracker
from prism_nodes.errors import SourceError
from prism_nodes.solana import SolanaNode
from prism_runtime.settings import Settings
from tests.support.pools import evm_pool
from tests.support.tracking import block, tracker_of

HEAD, DAY = 380_000_000, 86_400
FOREIGN = {"fork": "x", "parent_fork": "x"}


def cluster_of(tracker, node=None, idle=0):
    return Cluster(node, tracker, {}, Position(saved_at_us=int((time.time() - idle) * 1e6)))


async def connection(judge, events, passed):
    async def stream():
        for event in (None, *events):
            yield event

    async with aclosing(judge.checked(stream())) as vetted:
        async for event in vetted:
            passed += [event] if event else []
    return passed


def alone(events, passed, idle=0):
    cluster = cluster_of(tracker_of(block(HEAD - 1, final=True), block(HEAD)), idle=idle)
    return asyncio.run(connection(StreamCheck(cluster, None), events, passed))


@pytest.mark.parametrize("height", [430_000_000, 200_000_000, HEAD, HEAD - 1])
def test_with_no_node_another_cluster_is_refused_before_any_of_its_events_pass(height):
    passed = []
    with pytest.raises(FatalError, match="this store holds another cluster"):
        alone([Missing(height - 1), Rooted(HEAD), block(height, **FOREIGN)], passed, idle=DAY)
    assert passed == []


@pytest.mark.parametrize(
    ("first", "idle"),
    [(block(HEAD, fork="x"), 0), (block(HEAD + 500), 0), (block(HEAD + 7 * 216_000), 7 * DAY)],
    ids=["a fork", "a short outage", "a week's outage"],
)
def test_with_no_node_what_the_stored_chain_can_have_become_passes_in_order(first, idle):
    events = [Missing(first.header.height - 1), Rooted(HEAD), first]
    assert alone(events, [], idle) == events


@pytest.mark.parametrize("wild", [block(430_000_000), Missing(430_000_000), Rooted(430_000_000)])
def test_one_wild_height_on_a_good_connection_ends_it(wild):
    good, passed = block(HEAD + 1), []
    with pytest.raises(SourceError, match="too far past slot 380000001"):
        alone([good, wild], passed)
    assert passed == [good]


def with_node(scenario):
    async def run():
        node = SolanaNode(served.http_url)
        try:
            return await scenario(node, served)
        finally:
            await node.close()

    with SimulatedNode(SeededChain(1, 0, skip_rate=0), tip=1100) as served:
        return asyncio.run(run())


@pytest.mark.parametrize("height", [1050, 1101, 430_000_000])
def test_on_the_first_run_a_stream_that_the_node_contradicts_is_refused(height):
    async def scenario(node, _):
        judge = StreamCheck(cluster_of(Tracker(Position()), node), node)
        await connection(judge, [block(height)], [])

    with pytest.raises(FatalError, match="this store holds another cluster"):
        with_node(scenario)


def test_a_stream_ahead_of_the_node_waits_for_it_and_is_judged_on_a_later_connection(monkeypatch):
    async def scenario(node, served):
        judge = StreamCheck(cluster_of(Tracker(Position()), node), node)
        with monkeypatch.context() as patch:
            patch.setattr("prism_ingest.cluster.NODE_SECONDS", 1)
            await node.tip()  # so that the connection is open
            with pytest.raises(SourceError, match="cannot confirm the stream's slot 1200"):
                await connection(judge, [block(1200)], [])
        served.advance(1200)
        await connection(judge, [block(1300)], [])

    with pytest.raises(FatalError, match="different blocks in slot 1200"):
        with_node(scenario)


def test_a_node_added_to_a_store_with_no_genesis_hash_must_have_its_final_block():
    async def scenario(node, _):
        await cluster_of(tracker_of(block(1010, final=True)), node).check_node()

    with pytest.raises(FatalError, match="another block in slot 1010"):
        with_node(scenario)


def test_an_evm_endpoint_that_comes_back_as_another_chain_of_the_same_id_is_refused():
    async def scenario():
        source = EvmSource(Settings(), evm_pool(ours))
        cluster = cluster_of(Tracker(Position(chain_id=1337)), source.node)
        try:
            await source.check(cluster, again=False)
            ours.methods |= other.methods
            with pytest.raises(FatalError, match="this store holds another cluster"):
                await source.check(cluster, again=True)
        finally:
            await source.node.close()

    with (
        SimulatedEvmNode(EvmChain(1, 0, 0, 1), lambda: 5) as ours,
        SimulatedEvmNode(EvmChain(2, 0, 0, 1), lambda: 5) as other,
    ):
        asyncio.run(scenario())
