"""An EVM node's JSON-RPC, over HTTP or a WebSocket."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from prism_core.chain import MAX_CHAIN_ID, MAX_HEIGHT
from prism_core.errors import FatalError
from prism_core.pb.pipeline_pb2 import ORIGIN_FETCH
from prism_decode.evm.lenient_fields import quantity
from prism_nodes.block import Skipped, SourceBlock, Unavailable
from prism_nodes.errors import (
    HttpError,
    RateLimited,
    RpcError,
    SourceError,
    is_refusal,
)
from prism_nodes.evm_json import NULL, Header, Pairing
from prism_nodes.evm_tracer import Tracer
from prism_nodes.evm_traces import TRACE_METHOD
from prism_nodes.rpc import TRY_AGAIN_SECONDS, HttpRpc, parse
from prism_nodes.sockets import SocketRpc
from prism_runtime.settings.sources import Traces

_REMEMBERED_HASHES = 256

log = logging.getLogger(__name__)


class EvmNode:
    def __init__(self, url: str, traces: Traces = False, per_second: float = 0) -> None:
        self._traces = traces
        self.rpc = (SocketRpc if url.startswith("ws") else HttpRpc)(url, per_second)
        self.tracer = Tracer(self.rpc)
        self.peers: Callable[[], Iterable[EvmNode]] = lambda: ()
        """The chain's other providers that are fit, which may trace what this one does not."""
        self._coin_logged_from = MAX_HEIGHT + 1
        self._finalized = -1
        self._final_hashes: dict[int, str] = {}  # of the latest blocks that the tag named
        self._block_receipts_due = 0.0
        self._heights: dict[str, int] = {}  # of the latest hashes seen
        self.chain_id = 0
        """Known after identify()."""

    async def identify(self) -> None:
        chain_id = await self._number("eth_chainId")
        if not 0 < chain_id <= MAX_CHAIN_ID:
            raise FatalError(f"EVM_RPC_ENDPOINT: the chain id {chain_id} is not 1 to 2^53 - 1")
        if self.chain_id not in (0, chain_id):
            raise FatalError(f"EVM_RPC_ENDPOINT served chain {self.chain_id}, and now {chain_id}")
        if (
            self._traces is True
            and not self.chain_id
            and (error := await self.tracer.lacks_method())
        ):
            raise FatalError(
                f"EVM_TRACES is true, but the node lacks {TRACE_METHOD}: {error}. "
                "Use a node with the debug API, or unset EVM_TRACES"
            )
        self.chain_id = chain_id

    async def _number(self, method: str) -> int:
        if (number := quantity(await self.rpc.call(method, [], object))) is None:
            raise SourceError(f"{self.rpc.server} answers {method} with no number")
        return number

    async def header(self, which: int | str) -> Header | None:
        """By number, or by a tag such as latest. Raises Skipped for a height with no block."""
        result = await self._get_block(hex(which) if isinstance(which, int) else which, False)
        return None if result == NULL else self._noted(parse(result, Header))

    async def _get_block(self, which: str, full: bool) -> msgspec.Raw:
        try:
            return await self.rpc.call("eth_getBlockByNumber", [which, full], msgspec.Raw)
        except RpcError as error:
            if "null round" in str(error):  # Filecoin's word for a skipped slot
                raise Skipped(
                    "the node calls it a null round, but no later block proves that"
                ) from error
            raise

    def _noted(self, header: Header) -> Header:
        self._heights[header.hash] = header.height
        if len(self._heights) > _REMEMBERED_HASHES:
            del self._heights[next(iter(self._heights))]
        return header

    async def _parent_of(self, header: Header) -> int:
        """A chain may skip numbers. One that hides the parent is taken not to."""
        if header.height and header.parent not in self._heights:
            with suppress(RpcError):
                params = [header.parent, False]
                result = await self.rpc.call("eth_getBlockByHash", params, msgspec.Raw)
                if result != NULL:
                    self._noted(parse(result, Header))
        return max(min(self._heights.get(header.parent, header.height), header.height - 1), 0)

    async def genesis(self) -> str:
        with suppress(RpcError, Skipped):  # a pruned node
            if first := await self.header(0):
                return first.hash
        return ""

    async def tip(self) -> int:
        return await self._number("eth_blockNumber")

    async def finalized(self) -> int | None:
        return final.height if (final := await self.final_header()) else None

    async def final_header(self) -> Header | None:
        with suppress(RpcError, Skipped):  # a chain without finality
            if final := await self.header("finalized"):
                if len(self._final_hashes) >= _REMEMBERED_HASHES:
                    del self._final_hashes[next(iter(self._final_hashes))]
                self._finalized, self._final_hashes[final.height] = final.height, final.hash
                return final
        return None

    async def final_hash(self, height: int) -> str:
        if height == self._finalized:
            return self._final_hashes[height]
        result, final = await self._by_number(height, False)
        if not final and height in self._final_hashes:  # as with no batches
            return self._final_hashes[height]
        if result == NULL or not final or (header := parse(result, Header)).height != height:
            raise Unavailable("the node does not show this block as finalized")
        return header.hash

    async def confirmed_hash(self, height: int) -> str:
        if not (header := await self.header(height)):
            raise Unavailable("the node does not have this block")
        return header.hash

    async def heights(self, first: int, last: int) -> Sequence[int]:
        return range(first, last + 1)

    async def block(
        self,
        height: int,
        by_hash: str | None = None,
        ask_finality: bool = True,
        traced: bool = True,
    ) -> SourceBlock:
        """A caller that proves finality itself, or reads no traces, can spare those calls."""
        try:
            if by_hash:
                result = await self.rpc.call("eth_getBlockByHash", [by_hash, True], msgspec.Raw)
                final = False
            elif ask_finality:
                result, final = await self._by_number(height, True)
            else:
                result, final = await self._get_block(hex(height), True), False
            if result == NULL:
                raise Unavailable("the node does not have this block")
            pairing = Pairing(self.chain_id, result)
            if self._noted(pairing.header).height != height:
                raise Unavailable("the node answered with another block")
            await self._add_receipts(pairing)
            pairing.settle()
            if traced and self._traces is True:
                await self._require_traces(pairing)
            elif traced and self._traces:
                await self._seek_traces(pairing)
        except RpcError as error:
            raise Unavailable(str(error)) from error
        block = pairing.block()
        block.header.parent = await self._parent_of(pairing.header)
        if block.header.coin_logged:  # no fork takes that back, and a quiet block does not show it
            self._coin_logged_from = min(self._coin_logged_from, height)
        block.header.coin_logged = height >= self._coin_logged_from
        block.header.final, block.header.origin = final, ORIGIN_FETCH
        return block

    async def _by_number(self, height: int, full: bool) -> tuple[msgspec.Raw, bool]:
        """The block, and whether the node that gave it has finalized that height.

        One batch asks for both: behind a load balancer, two requests can reach two forks.
        """
        method, params = "eth_getBlockByNumber", [hex(height), full]
        if height <= self._finalized:
            with suppress(RpcError, HttpError):  # some providers take no batches
                final, result = await self.rpc.together(method, [["finalized", False], params])
                return result, final != NULL and height <= parse(final, Header).height
        return await self._get_block(hex(height), full), False

    async def _add_receipts(self, pairing: Pairing) -> None:
        """By the block's hash: its number may mean another block by now.

        Also for an empty block, which may have a receipt whose transaction it does not list.
        """
        if time.monotonic() >= self._block_receipts_due:
            try:
                shape: Any = list[msgspec.Raw] | None
                params = [pairing.header.hash]
                pairing.add(await self.rpc.call("eth_getBlockReceipts", params, shape) or ())
            except RateLimited:
                raise
            except SourceError as error:
                log.debug("asking for each receipt: %s", error)
                if is_refusal(error):
                    self._block_receipts_due = time.monotonic() + TRY_AGAIN_SECONDS
        if lacking := [[name] for name in pairing.lacking]:
            pairing.add(await self.rpc.batch("eth_getTransactionReceipt", lacking))

    async def _require_traces(self, pairing: Pairing) -> None:
        try:
            await self.tracer.add_to(pairing)
        except RateLimited:
            raise
        except SourceError as error:
            raise Unavailable(f"EVM_TRACES is true, but {TRACE_METHOD} failed: {error}") from error

    async def _seek_traces(self, pairing: Pairing) -> None:
        """Traces are asked for by hash, so any provider's will do. With none, it goes without."""
        if await self.tracer.try_adding_to(pairing):
            return
        for peer in self.peers():
            try:
                if await peer.tracer.try_adding_to(pairing):
                    return
            except RateLimited as limit:
                raise Unavailable(str(limit)) from limit
            except SourceError:  # that one's trouble, and not this one's
                continue

    async def close(self) -> None:
        await self.rpc.close()
