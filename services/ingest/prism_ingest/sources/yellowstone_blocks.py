"""Makes blocks of Yellowstone's updates: of whole blocks, or of single transactions. No I/O."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from google.protobuf.message import DecodeError

from prism_core.native import kernel
from prism_core.pb.geyser_pb2 import (
    Block,
    BlockMeta,
    SubscribeUpdate,
    TransactionPlace,
    VoteInfo,
    VoteUpdate,
)
from prism_core.pb.pipeline_pb2 import (
    ENCODING_SOLANA_GEYSER,
    PROOF_COUNTS,
    PROOF_PARENT_LINKS,
    RawBlock,
)
from prism_core.raw import PLAIN_BYTES, Grouped, Payload
from prism_decode.solana.programs import VOTING_TAGS
from prism_ingest.events import ChainEvent, LateTransaction, Missing
from prism_nodes.block import SourceBlock
from prism_nodes.errors import SourceError
from prism_runtime.clock import now_us

_BLOCK_PATIENCE = 4  # confirmed slots; some versions announce a slot before they send its block

_PATIENCE = 4  # later blocks, before late transactions are given up on
_REMEMBERED = 512  # slots that closed without counts; over three minutes


class NoBlocks(SourceError):
    """Single transactions have to take over, from `resume_slot` if it is known."""

    def __init__(self, message: str, resume_slot: int | None) -> None:
        super().__init__(message)
        self.resume_slot = resume_slot


class Blocks:
    """A block is whole when its distinct indexes, votes included, are as many as it states."""

    def __init__(self, from_slot: int | None) -> None:
        self._from_slot = from_slot
        self._newest: int | None = None  # of the whole blocks
        self._awaited: set[int] = set()  # slots confirmed since

    @property
    def resume_slot(self) -> int | None:
        """One that the server has, and that leaves none out."""
        known = self._from_slot if self._newest is None else self._newest
        return min(self._awaited, default=known)

    def take(self, data: bytes) -> SourceBlock | Missing | None:
        """None for an update that is no block. Raises DecodeError."""
        if not (sliced := slice_update(data)):
            return None
        block, sent, transactions = sliced
        if sent != (stated := block.executed_transaction_count):
            return Missing(block.slot, f"the stream sent {sent} of its {stated} transactions")
        self._newest = max(block.slot, self._newest or 0)
        self._awaited.clear()  # parent links show those that were left out
        return SourceBlock(header_of(block, len(transactions), whole=True), transactions)

    def confirmed(self, slot: int) -> None:
        """Raises once the server seems to ignore the filter, or to leave votes out."""
        if self._newest is None or slot > self._newest:
            self._awaited.add(slot)
        if len(self._awaited) >= _BLOCK_PATIENCE:
            reason = f"it confirmed {_BLOCK_PATIENCE} slots with no whole block"
            raise NoBlocks(reason, self.resume_slot)


class Sliced(NamedTuple):
    block: Block
    """Less its transactions."""
    sent: int
    """Distinct indexes, votes included."""
    transactions: Sequence[Payload]
    """In order, without votes."""


def slice_update(data: bytes) -> Sliced | None:
    """Cuts a block into the updates that its transactions would have come in.

    None for an update of another kind. Raises DecodeError.
    """
    if (native := kernel("slicing")) and (found := native.slice_update(data, PLAIN_BYTES)):
        rest, sent, kept, groups = found
        return Sliced(Block.FromString(rest), sent, Grouped(groups, kept))
    return slice_in_python(data)


def slice_in_python(data: bytes) -> Sliced | None:
    update = SubscribeUpdate.FromString(data)
    if not update.HasField("block"):
        return None
    block, seen, kept = update.block, set(), {}
    end = b"\x10" + _varint(block.slot)
    for info in block.transactions:
        place = TransactionPlace.Info.FromString(info)
        seen.add(place.index)
        if not (place.is_vote and _votes(VoteInfo.FromString(info))):
            start = b"\x0a" + _varint(len(info))
            size = _varint(len(start) + len(info) + len(end))
            kept[place.index] = b"".join((b"\x22", size, start, info, end))
    if max(seen, default=0) >> 32:
        raise DecodeError("a transaction's index is out of range")
    block.ClearField("transactions")
    return Sliced(block, len(seen), sorted(kept.items()))


def _votes(flagged: VoteInfo) -> bool:
    """Yellowstone also flags the Vote program's other instructions, such as a withdrawal."""
    return all(call.data[:4] in VOTING_TAGS for call in flagged.transaction.message.instructions)


def is_vote_update(update: SubscribeUpdate, data: bytes) -> bool:
    return update.transaction.info.is_vote and _votes(VoteUpdate.FromString(data).body.info)


def _varint(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def header_of(meta: Block | BlockMeta, kept: int, whole: bool) -> RawBlock:
    """What the block states beyond the `kept` transactions is taken for votes."""
    return RawBlock(
        height=meta.slot,
        parent=meta.parent_slot,
        hash=meta.blockhash,
        parent_hash=meta.parent_blockhash,
        block_time=meta.block_time.timestamp if meta.HasField("block_time") else None,
        created_at_us=now_us(),
        encoding=ENCODING_SOLANA_GEYSER,
        proof=PROOF_COUNTS if whole else PROOF_PARENT_LINKS,
        votes=max(meta.executed_transaction_count - kept, 0),
    )


@dataclass
class _Slot:
    transactions: dict[int, bytes] = field(default_factory=dict)
    seen: set[int] = field(default_factory=set)
    meta: BlockMeta | None = None
    age: int = 0


@dataclass
class _Uncounted:
    header: RawBlock
    indexes: "array[int]"
    most_votes: int


class Slots:
    """A slot is whole when the distinct indexes seen, votes included, are as many as its meta says.

    Where the provider sends no vote statuses, `counted` is false, and a slot is taken as whole
    once the next one is announced, until a transaction shows otherwise.
    """

    def __init__(self, counted: bool, from_slot: int | None, counting_works: bool = False) -> None:
        self.counted = counted
        self.counting_works = counting_works
        """A status came, or a slot closed whole, as every slot does where blocks hold no votes."""
        self._from_slot = from_slot
        self._first: int | None = None
        self._open: dict[int, _Slot] = {}
        self._uncounted: dict[int, _Uncounted] = {}

    def take(self, kind: str, update: SubscribeUpdate, data: bytes) -> list[ChainEvent]:
        """The slots that this update completes, or shows to be short. Raises DecodeError."""
        if kind == "block_meta":
            return self._announce(update.block_meta)
        if kind == "transaction":
            number, info = update.transaction.slot, update.transaction.info
            is_vote = is_vote_update(update, data)
            if number in self._uncounted:
                return [] if is_vote else self._late(self._uncounted[number], info.index)
            slot = self._slot(number)
            slot.seen.add(info.index)
            if not is_vote:
                slot.transactions[info.index] = data
        else:
            number = update.transaction_status.slot
            slot = self._slot(number)
            slot.seen.add(update.transaction_status.index)
            self.counting_works = True
        return [self._close(number)] if slot.meta and self._whole(slot) else []

    @staticmethod
    def _late(closed: _Uncounted, index: int) -> list[ChainEvent]:
        if index in closed.indexes:
            return []
        closed.indexes.append(index)
        closed.most_votes = max(closed.most_votes - 1, 0)
        return [LateTransaction(closed.header, closed.most_votes)]

    def _slot(self, number: int) -> _Slot:
        if number not in self._open:
            self._open[number] = _Slot()
            self._first = number if self._first is None else self._first
        return self._open[number]

    @staticmethod
    def _whole(slot: _Slot) -> bool:
        return slot.meta is not None and len(slot.seen) == slot.meta.executed_transaction_count

    def _announce(self, meta: BlockMeta) -> list[ChainEvent]:
        if meta.slot in self._uncounted:  # a repeat, or a rival; its transactions were not kept
            return []
        self._slot(meta.slot).meta = meta
        earlier = sorted(number for number in self._open if number < meta.slot)
        for number in earlier:
            self._open[number].age += 1
        if len(earlier) >= _PATIENCE and not self.counting_works:
            self.counted = False  # the provider took the filter and ignores it
        patience = _PATIENCE if self.counted else 1
        ended = [number for number in earlier if self._open[number].age >= patience]
        if self._whole(self._open[meta.slot]):
            ended.append(meta.slot)
        return [self._close(number) for number in ended]

    def _close(self, number: int) -> ChainEvent:
        slot = self._open.pop(number)
        meta = slot.meta
        if meta is None:
            return Missing(number, "the stream never announced this block")
        joined_midway = number == self._first and number != self._from_slot
        if not self._whole(slot) and (self.counted or joined_midway):
            sent, stated = len(slot.seen), meta.executed_transaction_count
            return Missing(number, f"the stream sent {sent} of its {stated} transactions")
        header = header_of(meta, len(slot.transactions), self._whole(slot))
        if self._whole(slot):
            self.counting_works |= bool(slot.seen)  # an empty block shows nothing
        else:
            self._uncounted[number] = _Uncounted(header, array("Q", slot.seen), header.votes)
            if len(self._uncounted) > _REMEMBERED:
                del self._uncounted[next(iter(self._uncounted))]
        return SourceBlock(header, sorted(slot.transactions.items()))
