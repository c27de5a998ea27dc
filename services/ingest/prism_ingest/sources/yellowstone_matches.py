"""Makes blocks of the transactions that a filter matched, and says under which filter. No I/O."""

from dataclasses import dataclass, field
from typing import NamedTuple

from prism_core.pb import geyser_pb2 as pb
from prism_core.pb.pipeline_pb2 import PROOF_BY_ADDRESS, RawBlock
from prism_ingest.events import LateTransaction
from prism_ingest.sources.yellowstone_blocks import header_of, is_vote_update
from prism_nodes.block import SourceBlock
from prism_nodes.errors import SourceError

_REMEMBERED = 512  # slots
_PATIENCE = 8  # later blocks, before a slot with no meta is given up on


class Matched(NamedTuple):
    block: SourceBlock
    began: int | None
    """The filter that was in force before the block. None if it may have begun before the call."""
    ended: int
    """The filter of its meta."""
    cut: bool = False
    """The filter changed while late transactions were still awaited."""

    @property
    def is_whole(self) -> bool:
        """The server can change filters between a block's transactions and its meta."""
        return self.began == self.ended and not self.cut


@dataclass
class _Slot:
    transactions: dict[int, bytes] = field(default_factory=dict)
    began: list[int | None] = field(default_factory=list)  # the first counts
    age: int = 0


class _Announced(NamedTuple):
    filter: int
    header: RawBlock
    indexes: set[int]


class Matches:
    """A slot's transactions come before its meta. Nothing counts them, so the meta closes it."""

    def __init__(self, patient: bool = False) -> None:
        self.patient = patient
        """The server has sent a transaction late, so each block now waits for the next."""
        self._filter: int | None = None  # of the latest meta or status
        self._open: dict[int, _Slot] = {}
        self._announced: dict[int, _Announced] = {}
        self._held: _Announced | None = None

    def take(
        self, kind: str, update: pb.SubscribeUpdate, data: bytes
    ) -> list[Matched | LateTransaction]:
        """Raises DecodeError."""
        if kind not in ("transaction", "block_meta", "slot"):
            return []
        number = _filter_of(update)
        events = self._release(number) if self._held and self._held.filter != number else []
        if kind == "transaction":
            return events if is_vote_update(update, data) else events + self._add(update, data)
        if kind == "block_meta":
            events += self._announce(update.block_meta, number)
        elif update.slot.status == pb.CONFIRMED and update.slot.slot not in self._announced:
            self._slot(update.slot.slot).began.append(self._filter)  # its meta is late
        self._filter = number
        return events

    def _slot(self, slot: int) -> _Slot:
        return self._open.setdefault(slot, _Slot())

    def _add(self, update: pb.SubscribeUpdate, data: bytes) -> list[Matched | LateTransaction]:
        slot, index = update.transaction.slot, update.transaction.info.index
        known = self._announced.get(slot)
        if known and known is not self._held and known.filter == _filter_of(update):
            return self._late(known, {index})
        self._slot(slot).transactions[index] = data
        return []

    def _late(self, known: _Announced, indexes: set[int]) -> list[Matched | LateTransaction]:
        if indexes <= known.indexes:
            return []
        known.indexes.update(indexes)
        self.patient = True
        return [LateTransaction(known.header, 0)]

    def _announce(self, meta: pb.BlockMeta, number: int) -> list[Matched | LateTransaction]:
        if (known := self._announced.get(meta.slot)) and known.filter == number:
            return []  # after a replay, a meta can come again without its transactions
        events = self._release(number)
        for slot, waiting in list(self._open.items()):
            waiting.age += slot < meta.slot
            if waiting.age > _PATIENCE:  # parent links show the gap, unless it was announced
                del self._open[slot]
                if known := self._announced.get(slot):
                    events += self._late(known, set(waiting.transactions))
        header = header_of(meta, 0, whole=False)
        header.proof, header.votes = PROOF_BY_ADDRESS, 0
        self._slot(meta.slot).began.append(self._filter)
        self._held = self._announced[meta.slot] = _Announced(number, header, set())
        if len(self._announced) > _REMEMBERED:
            del self._announced[min(self._announced)]
        return events if self.patient else events + self._release(number)

    def _release(self, number: int) -> list[Matched | LateTransaction]:
        held, self._held = self._held, None
        if not held:
            return []
        slot = self._open.pop(held.header.height)
        held.indexes.update(slot.transactions)
        block = SourceBlock(held.header, sorted(slot.transactions.items()))
        return [Matched(block, slot.began[0], held.filter, cut=number != held.filter)]


def _filter_of(update: pb.SubscribeUpdate) -> int:
    try:
        return int(update.filters[0].partition(".")[0])
    except (IndexError, ValueError):
        raise SourceError(
            "the provider does not name the filter of each update, which FOLLOW=wallets needs"
        ) from None
