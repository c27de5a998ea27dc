"""What repair, backfill and verify ask of a chain's RPC endpoint."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from itertools import islice
from typing import Protocol, TypeVar

from prism_nodes.block import SourceBlock, Unavailable

Q = TypeVar("Q")
A = TypeVar("A")

Fetched = tuple[int, SourceBlock | Unavailable]


class Node(Protocol):
    chain_id: int

    async def genesis(self) -> str:
        """The hash that identifies the cluster; empty if the node does not tell."""

    async def tip(self) -> int: ...

    async def finalized(self) -> int | None:
        """Also makes block() mark the blocks up to there as final."""

    async def final_hash(self, height: int) -> str:
        """Of the finalized chain's block at this height. Raises Unavailable if it shows none."""

    async def confirmed_hash(self, height: int) -> str:
        """The same of the chain that leads to its tip."""

    async def heights(self, first: int, last: int) -> Sequence[int]:
        """Those worth asking for."""

    async def block(self, height: int) -> SourceBlock:
        """Raises Unavailable when the node lacks it, and SourceError when it does not answer."""

    async def close(self) -> None: ...


def fetch_blocks(
    node: Node, heights: Iterable[int], concurrency: int
) -> AsyncGenerator[Fetched, None]:
    return in_order(node.block, heights, concurrency)


async def in_order(
    block: Callable[[int], Awaitable[SourceBlock]], heights: Iterable[int], concurrency: int
) -> AsyncGenerator[Fetched, None]:
    """With at most `concurrency` blocks requested or waiting to be taken."""

    async def fetch(height: int) -> Fetched:
        try:
            return height, await block(height)
        except Unavailable as reason:
            return height, reason

    running: deque[asyncio.Task[Fetched]] = deque()
    try:
        for height in heights:
            running.append(asyncio.create_task(fetch(height)))
            if len(running) >= concurrency:
                yield await running.popleft()
        while running:
            yield await running.popleft()
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


async def ask_each(
    ask: Callable[[Q], Awaitable[A]], items: Iterable[Q], concurrency: int
) -> list[A]:
    """In order. After a failure, no more are begun."""
    left, answers = iter(items), list[A]()
    while some := list(islice(left, concurrency)):
        for outcome in await asyncio.gather(*map(ask, some), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            answers.append(outcome)
    return answers
