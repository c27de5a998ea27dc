"""Judges whether a chain's finality moves as it should. No I/O.

Solana finalizes in seconds, Ethereum every 6.4 minutes, and some rollups hours late and in jumps.
So an EVM chain is measured against its own past.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from prism_core.family import SOLANA_FAMILY, ChainFamily

DEEPEST_REORG = 4096
"""Blocks. Ingest follows none that is deeper."""

FOLLOW_SECONDS = 15
"""For the tables to follow the node's finalized height, or for a node to name its first."""

_LEAST_PATIENCE, _MOST_PATIENCE = 60, 24 * 3600
_FIRST_PATIENCE = 3600  # until an EVM chain has shown its pace
_STEADY = {SOLANA_FAMILY}  # where every node names a finalized block, at a known pace
_HALF_LIFE = 24 * 3600  # of a long wait's weight
_LONGEST_BLOCK = 30  # more than this between two blocks is a quiet chain, or Prism's own pause


class Heights(NamedTuple):
    """What the tables say of one chain."""

    tip: int
    finalized: int | None
    """By the node."""
    final_through: int | None
    lagging: bool
    """A stored block above `final_through` is at or below `finalized`."""


@dataclass(frozen=True)
class FinalityPace:
    """Kept in `chains.finality`, so that no restart hides a stall. Times are seconds since 1970."""

    tip: int = 0
    tip_at: float | None = None
    finalized: int | None = None
    tip_then: int = 0
    """When `finalized` last moved."""
    still: float = 0
    """For how many seconds the chain has made blocks since then."""
    usual: float | None = None
    """The longest that a block has lately waited to be final."""
    final_through: int | None = None
    lagging_since: float | None = None
    untold_since: float | None = None
    """Since when the node names no finalized block."""

    def after(self, seen: Heights, now: float) -> Self:
        pace = self
        if self.tip_at is None:
            pace = replace(self, tip=seen.tip, tip_at=now, tip_then=seen.tip)
        elif seen.tip != self.tip:
            active = min(now - self.tip_at, _LONGEST_BLOCK) if seen.tip > self.tip else 0
            pace = replace(self, tip=seen.tip, tip_at=now, still=self.still + max(active, 0))
        if seen.finalized is not None and seen.finalized != self.finalized:
            usual = pace._learnt()
            pace = replace(pace, finalized=seen.finalized, tip_then=seen.tip, still=0, usual=usual)
        stuck_since = self.lagging_since if seen.final_through == self.final_through else None
        return replace(
            pace,
            final_through=seen.final_through,
            lagging_since=(stuck_since or now) if seen.lagging else None,
            untold_since=(self.untold_since or now) if seen.finalized is None else None,
        )

    def _learnt(self) -> float | None:
        if self.finalized is None or not self.still:
            return self.usual
        return max(self._lag() + self.still, (self.usual or 0) * 0.5 ** (self.still / _HALF_LIFE))

    def _lag(self) -> float:
        """By how many seconds finality trailed the tip when it last moved."""
        made = self.tip - self.tip_then
        if self.finalized is None or made <= 0:
            return 0
        return max(self.tip_then - self.finalized, 0) * self.still / made

    def _patience(self) -> float:
        least = _FIRST_PATIENCE if self.usual is None else _LEAST_PATIENCE
        return min(max(least, 2 * self._lag(), 2 * (self.usual or 0)), _MOST_PATIENCE)

    def problem(self, now: float, family: ChainFamily, awaited: bool) -> str | None:
        """`awaited` says that something needs this chain to finalize."""
        if self.lagging_since and now - self.lagging_since > FOLLOW_SECONDS:
            ours = "no stored block is final"
            if self.final_through is not None:
                ours = f"the stored blocks are final only through {self.final_through}"
            return f"finality is behind: the node has finalized block {self.finalized}, and {ours}"
        steady = family in _STEADY
        untagged = self.untold_since and now - self.untold_since > FOLLOW_SECONDS
        if untagged and awaited and not steady:
            return (
                "finality is missing: the node has no `finalized` tag, "
                "and a webhook, an invoice or FOLLOW=wallets waits for final blocks"
            )
        patience = _LEAST_PATIENCE if steady else self._patience()
        if self.still > patience and (steady or self.finalized is not None):
            past = "" if self.finalized is None else f" past {self.finalized}"
            return (
                f"finality has stopped: the node has finalized no block{past} "
                f"while the chain went on for {self.still / 60:,.0f} min"
            )
        return None
