"""FOLLOW=wallets over JSON-RPC: goes from one block to a later one, and gets only those between
that concern what is watched.

Each block names the one before it in the stride as its parent. So reorgs, finality and the
complete range work as they do for whole blocks, provided that it truly is an ancestor.
"""

from bisect import bisect_left
from collections.abc import AsyncGenerator, Sequence
from functools import partial
from typing import Any, Protocol

from prism_core.pb.pipeline_pb2 import PROOF_BY_ADDRESS, RawBlock
from prism_ingest.tracker import Link
from prism_ingest.wanted import Wanted, Wants
from prism_nodes.block import SourceBlock, Unavailable
from prism_nodes.node import Fetched
from prism_nodes.pool import Pool


class Search(Protocol):
    async def headers(self, node: Any, heights: Sequence[int]) -> list[RawBlock | None]:
        """None where the chain has no block. Each but the last is as its child names it, since a
        provider may still serve an orphan."""

    async def find(
        self, node: Any, wanted: Wanted, base: RawBlock, top: RawBlock
    ) -> list[SourceBlock]:
        """In order, the blocks of concern after `base`, and `top` even if it is empty."""


class Forked(Unavailable):
    """The node's chain has left the block that the stride starts from."""


async def stride(
    pool: Pool[Any], search: Search, wants: Wants, after: Link, last: int
) -> list[SourceBlock]:
    return await pool.ask(partial(_stride, search, wants, after, last))


async def _stride(
    search: Search, wants: Wants, after: Link, last: int, node: Any
) -> list[SourceBlock]:
    base, top = await search.headers(node, [after.height, last])
    if not top:
        raise Unavailable("the node does not have this block")
    if not base or base.hash != after.hash:
        raise Forked(f"the node has another block at {after.height}")
    if top.height <= base.height:
        return []
    wanted = await wants.current()  # after `top` was made, so that no new wallet's payment is in it
    blocks = await search.find(node, wanted, base, top)
    found = [block.header for block in blocks]
    again = await search.headers(node, [each.height for each in found]) if found[1:] else [top]
    hashes = [each and each.hash for each in again]
    if hashes != [each.hash for each in found] or hashes[-1] != top.hash:
        raise Unavailable("the chain changed while it was being read")
    for header in found:
        header.parent, header.parent_hash, header.proof = base.height, base.hash, PROOF_BY_ADDRESS
        header.rules_version = header.asked_version = wanted.version
        base = header
    return blocks


async def fill(
    pool: Pool[Any], search: Search, wants: Wants, heights: range, length: int
) -> AsyncGenerator[Fetched, None]:
    """A gap: its first block whole, which links it to what lies below, and the rest in strides."""
    await pool.finalized()
    last = heights[-1]
    listed = await pool.heights(heights[0], last) or [last]
    try:
        block = await pool.block(listed[0])
        yield listed[0], block
        while (after := Link.of(block.header)).height < listed[-1]:
            end = listed[min(bisect_left(listed, after.height + length), len(listed) - 1)]
            for block in await stride(pool, search, wants, after, end):
                yield block.header.height, block
    except Unavailable as reason:
        yield last, reason
