"""A stride may start only from a block that the chain goes on from."""

import asyncio
from contextlib import aclosing
from dataclasses import replace

from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.node import SimulatedNode
from prism_ingest.sources.solana_notices import Notices
from prism_ingest.sources.solana_search import SolanaSearch
from prism_nodes.solana import SolanaNode


def test_an_orphan_that_the_provider_still_serves_is_no_ancestor():
    chain = SeededChain(1, 2, skip_rate=0.3)
    skipped = next(slot for slot in range(1001, 1100) if not chain.has_block(slot))
    parent, top = chain.block(skipped - 1), chain.slots(skipped + 4, skipped + 30)[0]
    orphan = SeededChain(-1, 2, skip_rate=0).block(skipped)

    async def hashes(url, heights):
        node = SolanaNode(url)
        async with aclosing(node.rpc._client):
            assert (await node.header(skipped)).hash == orphan.blockhash
            found = await SolanaSearch(Notices(), 2).headers(node, heights)
        return [each and each.hash for each in found]

    with SimulatedNode(chain, tip=parent.slot) as node:
        node.announce(replace(orphan, parent_slot=parent.slot, parent_blockhash=parent.blockhash))
        node.advance(top)
        last = chain.block(top).blockhash
        assert asyncio.run(hashes(node.http_url, [skipped, top])) == [None, last]
