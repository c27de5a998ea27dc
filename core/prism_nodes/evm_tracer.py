"""Asks one node for call traces, and learns whether it serves them.

Providers refuse in too many ways to list, so the test is whether it traces its latest block.
"""

import asyncio
import logging
import time

import msgspec

from prism_nodes.errors import METHOD_NOT_FOUND, RateLimited, RpcError, SourceError, is_refusal
from prism_nodes.evm_json import NULL, Header, Pairing
from prism_nodes.evm_traces import TRACE_METHOD, TRACER, Trace
from prism_nodes.rpc import TRY_AGAIN_SECONDS, Rpc, parse
from prism_runtime.logs import describe

_PAUSES = (0.3, 1.0)
_RECENT_BLOCKS = 64  # a pruned node still has their state
_TRUSTED_SECONDS = 60
_SLOW_SECONDS = 15  # several such tries would look like a stalled source

log = logging.getLogger(__name__)


class Tracer:
    def __init__(self, rpc: Rpc) -> None:
        self._rpc = rpc
        self.refusal: str | None = None
        """Why it does not trace its latest block, if that was found."""
        self._tip: int | None = None  # the highest that it has traced
        self._served_at = self._due = time.monotonic()
        self._missing = False

    async def lacks_method(self) -> RpcError | None:
        """No block has this hash, so asking costs nothing."""
        try:
            await self._ask("0x" + "0" * 64)
        except SourceError as error:
            if isinstance(error, RpcError) and error.code == METHOD_NOT_FOUND:
                return error
        return None

    async def probe(self) -> str | None:
        """Finds `refusal` anew. Raises SourceError if the node gives no block either."""
        latest = await self._rpc.call("eth_getBlockByNumber", ["latest", False], Header)
        try:
            if latest.height:
                parse(await self._ask(latest.hash), list[Trace])
                self._served(latest.height)
            elif lacking := await self.lacks_method():  # nodes refuse to trace block 0
                raise lacking
        except SourceError as error:
            if not self.refusal:
                log.warning("%s serves no call traces: %s", self._rpc.server, describe(error))
            # What may pass is left alone only for as long as it has lasted.
            now, for_good = time.monotonic(), self._tip is None and is_refusal(error)
            rest = TRY_AGAIN_SECONDS if for_good else min(now - self._served_at, TRY_AGAIN_SECONDS)
            self.refusal, self._due = describe(error), now + rest
        return self.refusal

    async def add_to(self, pairing: Pairing) -> None:
        """By hash. Raises SourceError unless each transaction has its trace."""
        empty = msgspec.Raw(b"[]")
        pairing.add_traces(empty if pairing.is_empty else await self._ask(pairing.header.hash))

    async def try_adding_to(self, pairing: Pairing) -> bool:
        """Returns whether it did. Raises SourceError if waiting is likely to help."""
        if time.monotonic() < self._due:
            return False
        if pairing.is_empty:  # it goes with its neighbours, so that a range stays in one piece
            if (self._tip is None or self.refusal) and await self.probe():
                return False
            await self.add_to(pairing)
            return True
        try:
            pairing.add_traces(await self._ask_patiently(pairing.header))
        except SourceError as error:
            if isinstance(error, RateLimited) and self._is_trusted:
                raise
            if not isinstance(error, RpcError):  # a node that is away costs the block no traces
                await self._rpc.call("eth_blockNumber", [], object)
            if not (self._missing or self.refusal):
                height = pairing.header.height
                log.warning(
                    "%s cannot trace block %d: %s", self._rpc.server, height, describe(error)
                )
            self._missing = True
            return False
        self._served(pairing.header.height)
        self._missing = False
        return True

    async def _ask_patiently(self, block: Header) -> msgspec.Raw:
        """A node that traces may fail a new block for a moment, and an old one for good."""
        deadline = time.monotonic() + _SLOW_SECONDS
        for pause in _PAUSES:
            try:
                return await self._ask(block.hash)
            except SourceError:
                if not self._is_trusted and await self.probe():
                    raise
                if block.height < (self._tip or 0) - _RECENT_BLOCKS or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(pause)
        return await self._ask(block.hash)

    async def _ask(self, block_hash: str) -> msgspec.Raw:
        reply = await self._rpc.call(TRACE_METHOD, [block_hash, TRACER], msgspec.Raw)
        if reply == NULL:
            raise SourceError("unexpected JSON: null")
        return reply

    @property
    def _is_trusted(self) -> bool:
        return self._tip is not None and time.monotonic() < self._served_at + _TRUSTED_SECONDS

    def _served(self, height: int) -> None:
        self.refusal, self._served_at = None, time.monotonic()
        self._tip = max(height, self._tip or 0)
