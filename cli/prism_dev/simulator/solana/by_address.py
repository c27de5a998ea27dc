"""The methods that go by an address or a signature, from an index that is built on first use."""

import asyncio
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple

import msgspec
from solders.signature import Signature

from prism_dev.simulator.block import SimBlock, SimTransaction
from prism_dev.simulator.solana.errors import from_bincode
from prism_dev.simulator.solana.methods import RpcError, VersionError, read_key, read_options
from prism_dev.simulator.solana.node_state import NodeState
from prism_dev.simulator.solana.rpc_json import Json

_MAX_SIGNATURES = 1000
_INDEX_BITS = 20  # a place is a slot, and below it the index in the block


class _Config(msgspec.Struct, rename="camel"):
    commitment: Literal["processed", "confirmed", "finalized"] = "finalized"
    min_context_slot: int = 0
    limit: int = _MAX_SIGNATURES
    before: str | None = None
    until: str | None = None


class _Summary(NamedTuple):
    """Of a block. To make each again for a page of signatures would hold the node for seconds."""

    time: int | None
    signatures: list[bytes]
    errors: list[bytes | None]


def _summary(block: SimBlock) -> _Summary:
    signatures = [each.body.signatures[0] for each in block.transactions]
    errors = [t.meta.err.bincode if t.meta and t.failed else None for t in block.transactions]
    return _Summary(block.block_time, signatures, errors)


def _placed(block: SimBlock) -> Iterator[tuple[int, SimTransaction]]:
    return enumerate(block.transactions, block.slot << _INDEX_BITS)


class AddressIndex:
    """Like a validator's, it has the accounts that a transaction lists, and not their owners."""

    def __init__(self, state: NodeState) -> None:
        self._state, self._next = state, state.chain.first_slot
        self._places: dict[bytes, array[int]] = defaultdict(lambda: array("Q"))
        self._signatures: dict[bytes, int] = {}
        self._summaries: dict[int, _Summary] = {}

    async def catch_up(self) -> None:
        while (slot := self._next) <= self._state.tip:
            self._next += 1
            if block := self._state.chain.block(slot):
                self._add(block)
            await asyncio.sleep(0)  # the streams go on meanwhile

    def _add(self, block: SimBlock) -> None:
        self._summaries[block.slot] = _summary(block)
        for place, transaction in _placed(block):
            self._signatures[transaction.body.signatures[0]] = place
            for key in transaction.keys:
                self._places[key].append(place)

    def signatures(self, params: list[Any]) -> list[Json]:
        read_options(params)
        config = self._config(params)
        if not 0 < config.limit <= _MAX_SIGNATURES:
            raise RpcError(-32602, f"Invalid limit; max {_MAX_SIGNATURES}")
        reach, low = self._reach(config.commitment), self._state.faults.indexed_from << _INDEX_BITS
        high = self._bound(config.before, reach) if config.before else reach + 1 << _INDEX_BITS
        low = self._bound(config.until, reach) + 1 if config.until else low
        key = read_key(msgspec.convert(params[:1], tuple[str])[0])
        places = self._places.get(bytes(key), array("Q"))
        found: Sequence[int] = places[bisect_left(places, low) : bisect_left(places, high)]
        if orphans := self._state.orphans:
            own = [place for place in found if place >> _INDEX_BITS not in orphans]
            theirs = [place for place, each in self._orphaned() if bytes(key) in each.keys]
            found = sorted(own + [place for place in theirs if low <= place < high])
        faults = self._state.faults
        mentions = map(self._mention, reversed(found))
        listed = (each for each in mentions if faults.lists(each["signature"]))
        return list(islice(listed, min(config.limit, faults.signatures_a_page)))

    def transaction(self, params: list[Any]) -> Json | None:
        options = read_options(params)
        place = self._place(msgspec.convert(params[:1], tuple[str])[0])
        if place is None or place >> _INDEX_BITS > self._reach(options.commitment):
            return None
        block, index = self._at(place)
        transaction, newest = block.transactions[index], options.max_supported_transaction_version
        if transaction.newer_than(-1 if newest is None else newest):
            raise VersionError(transaction.version)
        where = {"slot": block.slot, "blockTime": block.block_time}
        return where | transaction.to_json(options.encoding)

    def _config(self, params: list[Any]) -> _Config:
        config = msgspec.convert(params[1] if len(params) > 1 else {}, _Config)
        if self._reach(config.commitment) < config.min_context_slot:
            raise RpcError(-32016, "Minimum context slot has not been reached")
        return config

    def _reach(self, commitment: str) -> int:
        return self._state.finalized if commitment == "finalized" else self._state.tip

    def _place(self, signature: str) -> int | None:
        try:
            raw = bytes(Signature.from_string(signature))
        except ValueError:
            raise RpcError(-32602, "Invalid param: WrongSize") from None
        place = self._signatures.get(raw, -1)
        if place >> _INDEX_BITS in self._state.orphans:
            place = -1
        place = next((at for at, each in self._orphaned() if each.body.signatures[0] == raw), place)
        return place if place >> _INDEX_BITS >= self._state.faults.indexed_from else None

    def _orphaned(self) -> Iterator[tuple[int, SimTransaction]]:
        """An orphan stands in for its slot's block until finality passes it, as in getBlock."""
        for block in self._state.orphans.values():
            yield from _placed(block)

    def _bound(self, signature: str, reach: int) -> int:
        if (place := self._place(signature)) is None or place >> _INDEX_BITS > reach:
            raise RpcError(-32020, f"Transaction {signature} not found")
        return place

    def _at(self, place: int) -> tuple[SimBlock, int]:
        slot, index = divmod(place, 1 << _INDEX_BITS)
        block = self._state.orphans.get(slot) or self._state.chain.block(slot)
        assert block
        return block, index

    def _mention(self, place: int) -> Json:
        slot, index = divmod(place, 1 << _INDEX_BITS)
        orphan, final = self._state.orphans.get(slot), slot <= self._state.finalized
        summary = _summary(orphan) if orphan else self._summaries[slot]
        error = summary.errors[index]
        return {
            "signature": str(Signature(summary.signatures[index])),
            "slot": slot,
            "err": from_bincode(error) if error else None,
            "memo": None,
            "blockTime": summary.time,
            "confirmationStatus": "finalized" if final else "confirmed",
        }


BY_ADDRESS: dict[str, Callable[[AddressIndex, list[Any]], Any]] = {
    "getSignaturesForAddress": AddressIndex.signatures,
    "getTransaction": AddressIndex.transaction,
}
