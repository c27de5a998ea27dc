"""Reads Yellowstone's `blocks` stream, and tells when it is of no use. No I/O."""

from prism_ingest.events import Missing
from prism_ingest.sources.slicing import slice_update
from prism_ingest.sources.slots import header_of
from prism_nodes.block import SourceBlock
from prism_nodes.errors import SourceError

_PATIENCE = 4  # confirmed slots; some versions announce a slot before they send its block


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
        self._owed: set[int] = set()  # slots confirmed since

    @property
    def resume_slot(self) -> int | None:
        """One that the server has, and that leaves none out."""
        known = self._from_slot if self._newest is None else self._newest
        return min(self._owed, default=known)

    def take(self, data: bytes) -> SourceBlock | Missing | None:
        """None for an update that is no block. Raises DecodeError."""
        if not (sliced := slice_update(data)):
            return None
        block, sent, transactions = sliced
        if sent != (stated := block.executed_transaction_count):
            return Missing(block.slot, f"the stream sent {sent} of its {stated} transactions")
        self._newest = max(block.slot, self._newest or 0)
        self._owed.clear()  # parent links show those that were left out
        return SourceBlock(header_of(block, len(transactions), whole=True), transactions)

    def confirmed(self, slot: int) -> None:
        """Raises once the server seems to ignore the filter, or to leave votes out."""
        if self._newest is None or slot > self._newest:
            self._owed.add(slot)
        if len(self._owed) >= _PATIENCE:
            raise NoBlocks(f"it confirmed {_PATIENCE} slots with no whole block", self.resume_slot)
