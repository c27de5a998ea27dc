"""Fetches the blocks that a search by address has named."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing

from prism_core.errors import PrismError
from prism_history.job import Job
from prism_nodes.block import SourceBlock
from prism_nodes.node import Node, fetch_blocks


async def fetch_and_publish(
    job: Job, node: Node, heights: Iterable[int]
) -> AsyncGenerator[SourceBlock, None]:
    """Newest first. A block that cannot be had ends it, since no range may pass over one."""
    wanted = sorted(heights, reverse=True)
    async with aclosing(fetch_blocks(node, wanted, job.settings.rpc_concurrency)) as results:
        async for height, block in results:
            if not isinstance(block, SourceBlock):
                raise PrismError(f"cannot fetch block {height}: {block}")
            if reason := block.flaw or await job.publisher.put(block):
                raise PrismError(f"cannot use block {height}: {reason}")
            yield block
