"""Measures a chain on one endpoint: how often a block comes, and what it takes to fetch one."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from prism_decode.evm.lenient_fields import quantity
from prism_nodes.block import Unavailable
from prism_nodes.evm import EvmNode
from prism_nodes.solana import SolanaNode
from prism_nodes.solana_json import OPTIONS
from prism_nodes.usage import bytes_from, calls_to

SLOT_SECONDS = 0.4
"""Solana's, where nothing is measured."""
SAMPLED = 4
"""Blocks whose sizes are averaged."""
_SPAN = 300  # heights over which the pace is taken, since a block's time is in whole seconds


class Sample(NamedTuple):
    seconds: float
    """From one block to the next."""
    heights: float
    """For each block. More than 1 where slots are skipped."""
    calls: float
    size: float
    """Of a block, with its receipts and traces."""
    header_size: float
    transaction_size: float
    signatures_size: float
    """Of a Solana block that lists only its signatures."""
    fetched_per_second: float
    """Blocks, with RPC_CONCURRENCY of them asked for at once."""


class _Outline(msgspec.Struct, rename="camel"):
    block_time: int | None = None
    signatures: tuple[str, ...] = ()


async def block_seconds(node: SolanaNode | EvmNode, heights: Sequence[int]) -> float:
    """Raises Unavailable if these blocks show no pace."""
    ends = [await _time_of(node, heights[end]) for end in (0, -1)] if heights[1:] else [None, None]
    if not (ends[0] and ends[1] and ends[1] > ends[0]):
        raise Unavailable("its blocks are too few, or their times too close, to show a pace")
    return (ends[1] - ends[0]) / (len(heights) - 1)


async def recent_heights(node: SolanaNode | EvmNode, first: int = 0) -> Sequence[int]:
    """Never block 0, whose time is often made up, nor the tip, which may not be readable yet."""
    tip = await node.tip()
    return await node.heights(max(tip - _SPAN, first, 1), tip - 1)


async def _time_of(node: SolanaNode | EvmNode, height: int) -> int | None:
    if isinstance(node, EvmNode):
        header = await node.header(height)
        return quantity(header.timestamp) if header else None
    return (await _outline(node, height, "none")).block_time


async def _outline(node: SolanaNode, slot: int, details: str) -> _Outline:
    params = [slot, OPTIONS | {"transactionDetails": details, "rewards": False}]
    return await node.rpc.call("getBlock", params, _Outline)


async def sample_blocks(node: SolanaNode | EvmNode, first: int, concurrency: int) -> Sample:
    """Nothing else may ask this endpoint meanwhile."""
    url, heights = node.rpc.url, await recent_heights(node, first)
    size = bytes_from[url]
    seconds = await block_seconds(node, heights)
    header_size = (bytes_from[url] - size) / 2
    earlier, *latest = heights[-SAMPLED - 1 :]
    await node.block(earlier)  # learns which methods it refuses, as ingest does once
    calls, size, turns = calls_to[url], bytes_from[url], asyncio.Semaphore(concurrency)

    async def fetch(height: int) -> float:
        async with turns:
            began = time.monotonic()
            await node.block(height)
            return time.monotonic() - began

    waited = sum(await asyncio.gather(*map(fetch, latest))) / len(latest)
    each, block_size = (calls_to[url] - calls) / len(latest), (bytes_from[url] - size) / len(latest)
    size, listed = bytes_from[url], 0
    if isinstance(node, SolanaNode):
        listed = len((await _outline(node, latest[-1], "signatures")).signatures)
    return Sample(
        seconds,
        (heights[-1] - heights[0]) / (len(heights) - 1),
        each,
        block_size,
        header_size,
        block_size / max(listed, 1),
        bytes_from[url] - size,
        concurrency / waited,
    )
