"""Contracts' logs from one provider, whole or not at all, each block's with its hash and time."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec

from prism_decode.decoders.log_filters import MAX_CHOICES, LogFilter
from prism_decode.evm.lenient_fields import seconds
from prism_decode.evm.read_json import Hash, Log
from prism_nodes.block import Unavailable
from prism_nodes.errors import METHOD_NOT_FOUND, HttpError, RateLimited, RpcError, SourceError
from prism_nodes.evm_json import NULL, Header
from prism_nodes.evm_logs import ATTEMPTS, PERHAPS_CUT, REFUSED
from prism_nodes.log_window import LogWindow
from prism_nodes.rpc import Rpc, parse

_FIRST_WINDOW = 128
RECENT_BLOCKS = 10_000  # a provider's backends may be this far apart
_TOO_MUCH = re.compile(r"result|size|large|many|limit|exceed|unexpected JSON", re.IGNORECASE)
_TOO_MANY_ADDRESSES = re.compile(r"addresses|address (?:limit|count)", re.IGNORECASE)

_Number = Annotated[str, msgspec.Meta(pattern=r"^0x[0-9a-fA-F]{1,15}\Z")]


class PlacedLog(Log, rename="camel"):
    block_number: _Number
    block_hash: Hash
    transaction_hash: Hash
    block_timestamp: Any = None
    removed: bool | None = None


@dataclass(slots=True)
class LoggedBlock:
    height: int
    hash: str
    time: int | None
    logs: list[PlacedLog] = field(default_factory=list)


class Crowded(Exception):
    """The node cannot be relied on to list even one block's logs, so its receipts are needed."""


class ContractLogs:
    def __init__(self, rpc: Rpc) -> None:
        self._rpc, self.window = rpc, LogWindow(_FIRST_WINDOW)
        self._addresses = MAX_CHOICES  # in one filter
        self._uncut = PERHAPS_CUT - 1  # an answer with no more logs than this is whole
        self._failures = 0
        self._takes_witness: bool | None = None

    async def between(
        self, filters: Sequence[LogFilter], first: int, last: int, final: Header
    ) -> list[LoggedBlock] | None:
        """Highest first, up to the node's `final` block. None: ask again, by the new `window`."""
        blocks, answers = last - first + 1, []
        witness = (
            await self._witness(filters[0], final) if last > final.height - RECENT_BLOCKS else None
        )
        try:
            for wanted in self._params(filters):
                answers.append(logs := await self._get(wanted, first, last, witness))
                if len(logs) > self._uncut and await self._is_cut(wanted, first, last, logs):
                    raise RpcError(0, "its results are cut short")
            found = _by_block([log for logs in answers for log in logs], first, last)
        except RateLimited:
            raise
        except SourceError as error:
            await self._refused(filters, blocks, error)
            return None
        self._failures = 0
        self.window.answered(blocks, max(map(len, answers)))
        return found

    async def of_block(
        self, filters: Sequence[LogFilter], height: int, hash_: str
    ) -> list[PlacedLog]:
        """By its hash, for one that is not final."""
        each = [[wanted | {"blockHash": hash_}] for wanted in self._params(filters)]
        answers = [
            parse(raw, list[PlacedLog]) for raw in await self._rpc.batch("eth_getLogs", each)
        ]
        logs = [log for logs in answers for log in logs]
        if any(log.block_hash.lower() != hash_ or log.removed for log in logs):
            raise Unavailable(f"the node's logs of block {height} are of another fork")
        if any(len(logs) > self._uncut and _is_round(len(logs)) for logs in answers):
            raise Crowded
        return [log for block in _by_block(logs, height, height) for log in block.logs]

    async def add_times(self, blocks: Sequence[LoggedBlock]) -> None:
        """From their headers, where the logs did not tell."""
        lacking = [block for block in blocks if block.time is None]
        each: list[list[Any]] = [[hex(block.height), False] for block in lacking]
        for block, raw in zip(
            lacking, await self._rpc.batch("eth_getBlockByNumber", each), strict=True
        ):
            if raw == NULL or (header := parse(raw, Header)).hash != block.hash:
                raise SourceError(f"the node's logs and header of block {block.height} disagree")
            block.time = seconds(header.timestamp) or 0

    def _params(self, filters: Sequence[LogFilter]) -> list[dict[str, Any]]:
        return [
            LogFilter(addresses[start : start + self._addresses], topics).params
            for addresses, topics in filters
            for start in range(0, len(addresses) or 1, self._addresses)
        ]

    async def _witness(self, like: LogFilter, final: Header) -> dict[str, Any] | None:
        """A query that matches nothing, and that fails on a node which lacks the final block.

        Such a node may answer for blocks that it does not have with no logs, and no error.
        """
        witness = LogFilter(like.addresses[:1], (f"0x{0:064}",)).params | {"blockHash": final.hash}
        for _ in range(2 if self._takes_witness is None else 0):
            with suppress(RpcError, HttpError):  # no batches, or no `blockHash`
                await self._rpc.together("eth_getLogs", [[witness], [witness]])
                self._takes_witness = True
                break
        self._takes_witness = bool(self._takes_witness)
        return witness if self._takes_witness else None

    async def _get(
        self, wanted: dict[str, Any], first: int, last: int, witness: dict[str, Any] | None = None
    ) -> list[PlacedLog]:
        each = [[wanted | {"fromBlock": hex(first), "toBlock": hex(last)}]]
        answers = await self._rpc.together("eth_getLogs", [*each, [witness]] if witness else each)
        return parse(answers[0], list[PlacedLog])

    async def _is_cut(
        self, wanted: dict[str, Any], first: int, last: int, logs: list[PlacedLog]
    ) -> bool:
        """It would have lost one of its ends, so those are asked for alone."""
        heights = [int(log.block_number, 16) for log in logs]
        low, high = max(min(heights), first), min(max(heights), last)
        if low >= high and _is_round(len(logs)):
            return True
        for start, end, edge in ((first, low, low), (high, last, high)) if first < last else ():
            if len(await self._get(wanted, start, end)) != heights.count(edge):
                return True
        self._uncut = max(self._uncut, len(logs) - 1)
        return False

    async def _refused(self, filters: Sequence[LogFilter], blocks: int, error: SourceError) -> None:
        code, text = getattr(error, "code", None), str(error)
        addresses = max(len(each.addresses) for each in filters)
        if addresses > 1 < self._addresses and _TOO_MANY_ADDRESSES.search(text):
            self._addresses = min(addresses, self._addresses) // 2
        elif blocks > 1 and code not in (METHOD_NOT_FOUND, 429):
            self.window.refused(blocks, text)
        elif code not in (METHOD_NOT_FOUND, 429) and _TOO_MUCH.search(text):
            raise Crowded from error
        else:
            self._failures += 1
            if code == METHOD_NOT_FOUND or self._failures >= ATTEMPTS:
                raise SourceError(f"eth_getLogs: {error}") from error
            if code == 429:  # the batch may be more than it allows
                self._takes_witness = self._takes_witness and self._failures < ATTEMPTS - 2
            await asyncio.sleep(REFUSED.delay(self._failures - 1))


def _is_round(count: int) -> bool:
    """As a provider's limit would be."""
    return count % 500 == 0 or count.bit_count() == 1


def _by_block(logs: list[PlacedLog], first: int, last: int) -> list[LoggedBlock]:
    blocks: dict[int, LoggedBlock] = {}
    seen = set[tuple[str, str, str]]()
    for log in logs:
        height, place = (
            int(log.block_number, 16),
            (log.block_number, log.transaction_hash, log.log_index),
        )
        if log.removed or not first <= height <= last:
            continue
        if not (block := blocks.get(height)):
            time = seconds(log.block_timestamp) or None  # some nodes put 0 for every block
            block = blocks[height] = LoggedBlock(height, log.block_hash.lower(), time)
        if log.block_hash.lower() != block.hash:
            raise SourceError(f"the node gives logs of two blocks at height {height}")
        if place not in seen:
            seen.add(place)
            block.logs.append(log)
    return [blocks[height] for height in sorted(blocks, reverse=True)]
