"""What keeps a difference from being narrowed down further: the nodes' state, and the budget."""

import time
from collections import Counter

from prism_domain.ledger.entry import Holding

_FLOOR_SECONDS = 60
_WINDOW_SECONDS = 600
_SHARE = 0.1  # of the budget, for one holding. A balance that grows in every block would take all


class Limits:
    def __init__(self, per_second: float) -> None:
        self._most = _SHARE * per_second * _WINDOW_SECONDS
        self._spent, self._window_ends = Counter[Holding](), 0.0
        self._floor, self._floor_until = -1, 0.0

    @property
    def floor(self) -> int:
        """No node has had the state up to here lately."""
        return self._floor if time.monotonic() < self._floor_until else -1

    def refused(self, height: int) -> None:
        self._floor, self._floor_until = max(self.floor, height), time.monotonic() + _FLOOR_SECONDS

    def spent(self, holding: Holding) -> int:
        if time.monotonic() > self._window_ends:
            self._spent, self._window_ends = Counter(), time.monotonic() + _WINDOW_SECONDS
        return self._spent[holding]

    def spend(self, holding: Holding, calls: int) -> None:
        self._spent[holding] = self.spent(holding) + calls

    def refund(self, holding: Holding) -> None:
        """For one whose difference was a lost transaction: its next may be one too."""
        self._spent.pop(holding, None)

    def is_resting(self, holding: Holding) -> bool:
        """Its differences are then taken as they come, but for the blocks of its own entries."""
        return self.spent(holding) >= self._most
