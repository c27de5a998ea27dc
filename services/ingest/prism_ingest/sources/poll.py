"""Follows the chain with getSlot and getBlock."""

import asyncio
from contextlib import aclosing

from prism_ingest.cluster import Cluster
from prism_ingest.events import Missing, Tip
from prism_ingest.sources.reconnect import Stream
from prism_nodes.block import Skipped, SourceBlock
from prism_nodes.node import Node, fetch_blocks

_ROUNDS = 8  # of requests between looks at the tip, so that falling behind shows soon
_PAUSE_SECONDS = 0.3  # 33 getSlot calls in 10 s; the public endpoint allows 40


async def poll(node: Node, cluster: Cluster, concurrency: int) -> Stream:
    ledger, tip = cluster.ledger, await cluster.believe_node(await node.tip())
    yield None
    done = ledger.head if ledger.is_near(tip) else tip - 1
    last_hash = None
    while True:
        yield Tip(tip)
        slots = range(done + 1, min(tip, done + _ROUNDS * concurrency) + 1)
        async with aclosing(fetch_blocks(node, slots, concurrency)) as results:
            async for done, result in results:
                if isinstance(result, SourceBlock):
                    if result.header.parent_hash != last_hash:  # HTTP reconnects unseen
                        await cluster.check_node()
                    last_hash = result.header.hash
                    yield result
                elif done == tip or not isinstance(result, Skipped):
                    yield Missing(done, str(result))
        if done >= tip:
            await asyncio.sleep(_PAUSE_SECONDS)
        tip = await cluster.believe_node(await node.tip())
