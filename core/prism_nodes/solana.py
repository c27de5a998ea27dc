"""Solana's JSON-RPC over HTTP."""

from collections.abc import Collection, Sequence
from typing import Any, Literal

import msgspec

from prism_core.chain import SOLANA
from prism_core.pb.pipeline_pb2 import ORIGIN_FETCH, RawBlock
from prism_nodes.block import Skipped, SourceBlock, Unavailable
from prism_nodes.errors import HttpError, RpcError, SourceError, is_refusal
from prism_nodes.rpc import HttpRpc, parse
from prism_nodes.solana_addresses import SolanaAddresses
from prism_nodes.solana_json import OPTIONS, read_block, read_header, read_listing, without_votes

_BARE = {"transactionDetails": "none", "rewards": False}
_SKIPPED_OR_MISSING = (-32007, -32009)
# Our own words, without the slot, so that neighbours with one cause read as one gap.
_REASONS = {
    -32001: "the node has cleaned this block up; an archive endpoint has it",
    -32004: "the node does not have this block yet",
    -32011: "the node keeps no transaction history",
    -32014: "the node does not have this block's status yet",
    -32015: "the block has a transaction version newer than 1; upgrade Prism",
    -32019: "the node cannot reach its long-term storage",
}


class _Header(msgspec.Struct):
    blockhash: str


class SolanaNode:
    chain_id = SOLANA

    def __init__(self, url: str, per_second: float = 0, hint: str = "") -> None:
        self.rpc = HttpRpc(url, per_second, hint)
        self._finalized = -1

    async def genesis(self) -> str:
        try:
            return await self.rpc.call("getGenesisHash", [], str)
        except SourceError as error:
            if not is_refusal(error):
                raise
            return ""

    async def tip(self, commitment: str = "confirmed") -> int:
        return await self.rpc.call("getSlot", [{"commitment": commitment}], int)

    async def finalized(self) -> int:
        self._finalized = await self.rpc.call("getSlot", [{"commitment": "finalized"}], int)
        return self._finalized

    async def heights(self, first: int, last: int) -> Sequence[int]:
        try:
            params = [first, last, {"commitment": "confirmed"}]
            return await self.rpc.call("getBlocks", params, list[int])
        except (RpcError, HttpError):
            return range(first, last + 1)

    async def block(self, height: int) -> SourceBlock:
        final = height <= self._finalized
        options = OPTIONS | {"rewards": False, "commitment": "finalized" if final else "confirmed"}
        result = await self._get_block(height, options)
        try:
            block = read_block(result, height)
        except SourceError as error:  # this block's fault, so it must not hold the others back
            raise Unavailable(f"the node's block is unreadable: {error}") from error
        block.header.final, block.header.origin = final, ORIGIN_FETCH
        return block

    async def header(self, height: int) -> RawBlock:
        return read_header(await self._get_block(height, OPTIONS | _BARE), height)

    async def part(self, height: int, signatures: Collection[str]) -> SourceBlock:
        """With these transactions alone, at the places that its list of signatures gives."""
        options = OPTIONS | _BARE | {"transactionDetails": "signatures"}
        header, listed = read_listing(await self._get_block(height, options), height)
        index = SolanaAddresses(self.rpc, height, "confirmed")
        places = [(place, name) for place, name in enumerate(listed) if name in signatures]
        found = [(place, await index.transaction(name)) for place, name in places]
        block = without_votes(header, [(place, payload) for place, payload in found if payload])
        lacks_some = len(block.transactions) + header.votes < len(signatures)
        return await self.block(height) if lacks_some or block.flaw else block

    async def final_hash(self, height: int) -> str:
        return await self.hash_at(height, "finalized")

    async def confirmed_hash(self, height: int) -> str:
        return await self.hash_at(height, "confirmed")

    async def hash_at(self, height: int, commitment: Literal["confirmed", "finalized"]) -> str:
        options = OPTIONS | _BARE | {"commitment": commitment}
        return parse(await self._get_block(height, options), _Header).blockhash

    async def _get_block(self, height: int, options: dict[str, Any]) -> msgspec.Raw:
        try:
            result = await self.rpc.call("getBlock", [height, options], msgspec.Raw)
        except RpcError as error:
            if error.code in _SKIPPED_OR_MISSING:
                raise Skipped(
                    f"the node calls it skipped ({error.code}), but no later block proves that"
                ) from error
            known = _REASONS.get(error.code)
            raise Unavailable(f"{known} ({error.code})" if known else str(error)) from error
        if result == msgspec.Raw(b"null"):
            raise Unavailable("the node answered null")
        return result

    async def close(self) -> None:
        await self.rpc.close()
