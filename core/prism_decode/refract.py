"""Turns raw chunks into records, and ends each copy of a block with its manifest."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from prism_core.chain import MAX_TX_INDEX
from prism_core.family import (
    EVM_FAMILY,
    SOLANA_FAMILY,
    ChainFamily,
    family_of,
)
from prism_core.pb.pipeline_pb2 import PROOF_BY_ADDRESS, DeadLetter, RawBlock, RawChunk
from prism_decode.chunks import Origin, each_payload, read_chunk
from prism_decode.declaration import asked_version
from prism_decode.decoders.block_rows import BlockRows
from prism_decode.evm.block import EvmBlock
from prism_decode.records import DLQ, Record, Undecodable, Withheld
from prism_decode.rules import Rules, by_address
from prism_decode.solana.block import SolanaBlock

MAX_OPEN_COPIES = 256  # a killed ingest leaves copies that never end
_KEPT_BYTES = 256 * 1024
_WHOLE_MESSAGE = -1
_DECODERS: dict[ChainFamily, Callable[..., SolanaBlock | EvmBlock]] = {
    SOLANA_FAMILY: SolanaBlock,
    EVM_FAMILY: lambda block, rules, users, packed: EvmBlock(block, rules, users),
}

ReadEarlier = Callable[[Origin, RawChunk], Iterable[tuple[Origin, bytes]]]


@dataclass
class _Copy:
    decoder: SolanaBlock | EvmBlock
    users: BlockRows | None
    # By chunk index, so that a chunk that comes twice counts once.
    counts: dict[int, Counter[str]] = field(default_factory=dict)


class Refractor:
    def __init__(
        self,
        rules_for: Callable[[RawBlock], Rules],
        read_earlier: ReadEarlier = lambda *_: (),
        decoders: bool = False,
        packed: bool = False,
    ) -> None:
        """`read_earlier` fetches the chunks before a last one, when some were never fed.

        With `decoders`, users' decoders run too. With `packed`, for a caller that only publishes,
        Solana's rows are `Packed` in place of messages.
        """
        self._rules_for, self._read_earlier, self._decoders = rules_for, read_earlier, decoders
        self._packed = packed
        self._copies: dict[tuple[int, int, int], _Copy] = {}
        self.decoded = 0
        self.undecodable = 0
        """Dead letters, less those for data that the node withheld."""

    def feed(self, value: bytes, origin: Origin) -> list[Record]:
        """The chunk's records and dead letters; after a last chunk, accounts and manifest too.

        A copy that lacks a chunk gets no accounts and no manifest.
        """
        block = None
        try:
            chunk = read_chunk(value)
            block = chunk.block
            key = block.chain_id, block.height, chunk.copy_id
            copy = self._copies.pop(key, None) or self._open(block)
        except Undecodable as error:
            return [self._dead_letter(error, origin, block, _WHOLE_MESSAGE, value)]

        records = self._decode(copy, chunk, origin)
        if chunk.chunk_index < chunk.chunk_count - 1:
            self._copies[key] = copy
            if len(self._copies) > MAX_OPEN_COPIES:
                del self._copies[next(iter(self._copies))]
            return records
        return self._catch_up(copy, chunk, origin) + records + _close(copy, chunk)

    def _open(self, block: RawBlock) -> _Copy:
        rules, users = self._rules_for(block), None
        if block.proof == PROOF_BY_ADDRESS:
            version = asked_version(block)
            asked = self._rules_for(RawBlock(chain_id=block.chain_id, rules_version=version))
            rules = by_address(rules, asked)
        if self._decoders and not block.withdrawn and (own := rules.decoders.on(block.chain_id)):
            users = BlockRows(block, own, rules.version)
        return _Copy(_DECODERS[family_of(block.chain_id)](block, rules, users, self._packed), users)

    def _catch_up(self, copy: _Copy, last: RawChunk, origin: Origin) -> list[Record]:
        """Their records go out again: whoever read them first may have had other rules."""
        records: list[Record] = []
        if len(copy.counts) < last.chunk_count:
            for place, value in self._read_earlier(origin, last):
                if (chunk := read_chunk(value)).chunk_index not in copy.counts:
                    records += self._decode(copy, chunk, place)
        return records

    def _decode(self, copy: _Copy, chunk: RawChunk, origin: Origin) -> list[Record]:
        records: list[Record] = []
        try:
            payloads = [] if chunk.block.withdrawn else each_payload(chunk)
        except Undecodable as error:
            payloads, value = [], chunk.SerializeToString()
            records.append(self._dead_letter(error, origin, chunk.block, _WHOLE_MESSAGE, value))
        decode = copy.decoder.decode
        for index, payload in payloads:
            try:
                if not payload:
                    raise Undecodable("the transaction is too large for a Kafka message")
                if index > MAX_TX_INDEX:
                    raise Undecodable(f"the transaction's index {index} is above {MAX_TX_INDEX}")
                records += decode(index, payload)
                self.decoded += 1
            except Undecodable as error:
                records.append(self._dead_letter(error, origin, chunk.block, index, payload))
        copy.counts[chunk.chunk_index] = Counter([topic.kind for topic, _ in records])
        return records

    def _dead_letter(
        self, error: Undecodable, origin: Origin, block: RawBlock | None, index: int, data: bytes
    ) -> Record:
        self.undecodable += not isinstance(error, Withheld)
        return DLQ, DeadLetter(
            topic=origin.topic,
            partition=origin.partition,
            offset=origin.offset,
            tx_index=min(index, 2**31 - 1),
            reason=str(error)[:500].replace("\0", ""),
            chain_id=block.chain_id if block else None,
            height=block.height if block else None,
            payload=data[:_KEPT_BYTES],
            created_at_us=block.created_at_us if block else max(origin.timestamp_ms, 0) * 1000,
        )


def _close(copy: _Copy, last: RawChunk) -> list[Record]:
    if any(index not in copy.counts for index in range(last.chunk_count)):
        return []
    closing = copy.decoder.closing()
    counts = sum(copy.counts.values(), Counter([topic.kind for topic, _ in closing]))
    dead_letters = counts.pop(DLQ.kind, 0)
    users = copy.users.records(last.copy_id, whole=not dead_letters) if copy.users else []
    return [*closing, *users, copy.decoder.manifest(counts, dead_letters)]
