"""The balances that nodes have given, from then until they are judged, final and published."""

import time
from bisect import insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from prism_core.pb.ledger_pb2 import Observation
from prism_domain.ledger.entry import Holding
from prism_reconciler.stored import Block
from prism_runtime.clock import now_us

_ANCHOR_SECONDS = 600


class Verdict(NamedTuple):
    """As in an Observation."""

    differs: bool = False
    spam: bool = False
    repeats: int | None = None


@dataclass(slots=True, eq=False)
class Reading:
    block: Block
    balance: int | None
    """None from a token that does not answer."""
    decimals: int | None = None
    unfinalized: bool = False
    """Given before finality by a Solana node, which names the slot and not which block it had."""
    verdict: Verdict | None = None
    """On the stretch from the reading or the observation before it."""
    anchor_until: float = 0
    """Set on a balance from before the wallet's range. It counts only if the next one agrees."""
    suspects: list[int] | None = None
    """The blocks of that stretch to fetch again. None until they have been looked for."""
    opened: bool = False
    """A node's index shows that the account's first transaction is one that the stretch lacks."""
    rechecked: bool = False
    dropped: bool = False

    @property
    def height(self) -> int:
        return self.block.height

    def make_anchor(self) -> None:
        self.anchor_until = self.anchor_until or time.monotonic() + _ANCHOR_SECONDS

    def observation(self, chain_id: int, holding: Holding, final: bool) -> Observation:
        block, verdict = self.block, self.verdict or Verdict()
        return Observation(
            chain_id=chain_id,
            **holding._asdict(),
            height=block.height,
            parent=max(block.parent, 0),
            block_hash=block.hash,
            block_time=block.time,
            balance=None if self.balance is None else str(self.balance),
            decimals=self.decimals,
            final=final,
            **verdict._asdict(),
            created_at_us=now_us(),
        )


@dataclass(slots=True, eq=False)
class Track:
    """One holding's readings, lowest first."""

    holding: Holding
    past: bool = False
    """It leads up to the holding's first observation, and not on from its last."""
    readings: list[Reading] = field(default_factory=list)
    disputed_at: float = 0
    retry_at: float = 0
    refused: bool = False
    """The nodes have refused one probe of it."""
    floor: int = -1
    """The token gives no balance up to here."""
    seeded: bool = False

    def add(self, reading: Reading) -> None:
        for each in list(self.readings):
            reading.decimals = each.decimals = (
                each.decimals if reading.decimals is None else reading.decimals
            )
            if each.height == reading.height and each.unfinalized and not reading.unfinalized:
                self.drop(each)
        if all(each.height != reading.height for each in self.readings):
            insort(self.readings, reading, key=lambda each: each.height)
            self._reopen(reading.height)

    def drop(self, reading: Reading) -> None:
        self.readings.remove(reading)
        reading.dropped = True
        self._reopen(reading.height)

    def _reopen(self, height: int) -> None:
        """The stretch above is another one now."""
        if above := next((each for each in self.readings if each.height > height), None):
            above.verdict = above.suspects = None

    def has_final_after(self, reading: Reading) -> bool:
        return any(each.height > reading.height and not each.unfinalized for each in self.readings)

    def unjudged(self, through: int) -> list[Reading]:
        waiting = (each for each in self.readings if not (each.verdict or each.anchor_until))
        return [each for each in waiting if each.height <= through]


class Readings:
    def __init__(self) -> None:
        self._tracks: dict[tuple[Holding, bool], Track] = {}
        self.waiting = 0
        """How many readings there were at the last `tidy`."""

    def __iter__(self) -> Iterator[Track]:
        return iter(list(self._tracks.values()))

    def reached(self, height: int) -> list[Track]:
        """Those with a reading up to this height. Most others only await finality."""
        tracks = self._tracks.values()
        return [t for t in tracks if t.readings and t.readings[0].block.height <= height]

    def find(self, holding: Holding, past: bool = False) -> Track | None:
        return self._tracks.get((holding, past))

    def track(self, holding: Holding, past: bool = False) -> Track:
        if not (found := self.find(holding, past)):
            found = self._tracks[holding, past] = Track(holding, past)
        return found

    def is_asked(self, holding: Holding, height: int) -> bool:
        track = self.find(holding)
        return bool(track and track.readings and track.readings[-1].height >= height)

    def tidy(self) -> None:
        now = time.monotonic()
        for key, track in list(self._tracks.items()):
            if len(track.readings) == 1 and 0 < track.readings[0].anchor_until < now:
                track.readings.clear()
            if all(each.verdict for each in track.readings):
                track.disputed_at, track.refused = 0, False
            if not track.readings:
                del self._tracks[key]
        self.waiting = sum(len(track.readings) for track in self._tracks.values())
