"""A stride may start only from a block that the chain goes on from."""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from types import SimpleNamespace

from prism_dev.simulator.build import PAYER, Call, transaction
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.node import SimulatedNode
from prism_dev.simulator.solana import market
from prism_ingest.sources.solana_notices import Notices
from prism_ingest.sources.solana_search import SolanaSearch
from prism_ingest.wanted import Wanted
from prism_nodes.solana import SolanaNode
from tests.support.ingesting import GrowingChain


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


def test_a_programs_transaction_is_found_though_no_notice_told_of_it():
    chain, wanted = GrowingChain(1000), Wanted(plans=(SimpleNamespace(program=market.PROGRAM),))
    for calls in ([], [transaction(Call(market.PROGRAM, (PAYER,), b"call"))], []):
        chain.append(calls)

    async def found(url):
        node, notices = SolanaNode(url), Notices()
        search = SolanaSearch(notices, 2)
        search.known, notices._watched = wanted.addresses, wanted
        async with aclosing(node.rpc._client):
            return await search.find(node, wanted, await node.header(1001), await node.header(1003))

    with SimulatedNode(chain, tip=1003) as node:
        block, _ = asyncio.run(found(node.http_url))
    assert (block.header.height, len(block.transactions)) == (1002, 1)
