"""Fetches a run of EVM blocks, and proves it final with one question for many of them."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing, suppress

from prism_nodes.block import SourceBlock, Unavailable
from prism_nodes.errors import SourceError
from prism_nodes.evm import EvmNode
from prism_nodes.node import Fetched, in_order
from prism_nodes.pool import Pool

_RUN = 32  # blocks that wait in memory for their proof


async def fetch_run(
    pool: Pool[EvmNode], heights: Iterable[int], concurrency: int
) -> AsyncGenerator[Fetched, None]:
    """As `fetch_blocks`, for heights that rise."""

    async def fetch(height: int) -> SourceBlock:
        return await pool.ask(lambda node: node.block(height, ask_finality=False))

    finalized, run = await pool.finalized(), list[Fetched]()
    failure: SourceError | None = None
    try:
        async with aclosing(in_order(fetch, heights, concurrency)) as results:
            async for height, block in results:
                run.append((height, block))
                if len(run) >= _RUN or finalized is None or height >= finalized:
                    await _mark_final(pool, run, finalized)
                    while run:
                        yield run.pop(0)
    except SourceError as error:  # what has come is not fetched again
        failure = error
    with suppress(SourceError):
        await _mark_final(pool, run, finalized)
    for fetched in run:
        yield fetched
    if failure:
        raise failure


async def _mark_final(pool: Pool[EvmNode], run: Sequence[Fetched], finalized: int | None) -> None:
    """A final block's hash fixes its parent. The node is asked only where that chain breaks."""
    parent_hash = None
    for height, block in reversed(run):
        if isinstance(block, SourceBlock) and finalized is not None and height <= finalized:
            header = block.header
            try:
                header.final = header.hash == parent_hash or header.hash == await pool.final_hash(
                    height
                )
            except Unavailable:  # as with no batches; the blocks below would fare no better
                return
            parent_hash = header.parent_hash if header.final else None
