"""Assembles Yellowstone's updates into whole slots. No I/O."""

from array import array
from dataclasses import dataclass, field

from prism_core.pb.geyser_pb2 import Block, BlockMeta, SubscribeUpdate
from prism_core.pb.pipeline_pb2 import (
    ENCODING_SOLANA_GEYSER,
    PROOF_COUNTS,
    PROOF_PARENT_LINKS,
    RawBlock,
)
from prism_ingest.events import Event, Missing, Short
from prism_nodes.block import SourceBlock
from prism_runtime.clock import now_us

_PATIENCE = 4  # later blocks, before late transactions are given up on
_REMEMBERED = 512  # slots that closed without counts; over three minutes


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

    def take(self, kind: str, update: SubscribeUpdate, data: bytes) -> list[Event]:
        """The slots that this update completes, or shows to be short."""
        if kind == "block_meta":
            return self._announce(update.block_meta)
        if kind == "transaction":
            number, info = update.transaction.slot, update.transaction.info
            if number in self._uncounted:
                return [] if info.is_vote else self._late(self._uncounted[number], info.index)
            slot = self._slot(number)
            slot.seen.add(info.index)
            if not info.is_vote:
                slot.transactions[info.index] = data
        else:
            number = update.transaction_status.slot
            slot = self._slot(number)
            slot.seen.add(update.transaction_status.index)
            self.counting_works = True
        return [self._close(number)] if slot.meta and self._whole(slot) else []

    @staticmethod
    def _late(closed: _Uncounted, index: int) -> list[Event]:
        if index in closed.indexes:
            return []
        closed.indexes.append(index)
        closed.most_votes = max(closed.most_votes - 1, 0)
        return [Short(closed.header, closed.most_votes)]

    def _slot(self, number: int) -> _Slot:
        if number not in self._open:
            self._open[number] = _Slot()
            self._first = number if self._first is None else self._first
        return self._open[number]

    @staticmethod
    def _whole(slot: _Slot) -> bool:
        return slot.meta is not None and len(slot.seen) == slot.meta.executed_transaction_count

    def _announce(self, meta: BlockMeta) -> list[Event]:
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

    def _close(self, number: int) -> Event:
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
