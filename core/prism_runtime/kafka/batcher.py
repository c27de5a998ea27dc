"""When the consume loop's batch is due."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Batching:
    """A batch is due at `size` items, or `seconds` after its first. It takes up to `most`."""

    size: int
    seconds: float
    most: int
    gather: float = 0
    """How long a batch that has its size waits for more."""


class Batcher(Generic[T]):
    """Never flushes nothing."""

    def __init__(
        self,
        flush: Callable[[list[T]], None],
        batching: Batching,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._flush, self._batching, self._clock = flush, batching, clock
        self._items: list[T] = []
        self._due = 0.0

    @property
    def room(self) -> int:
        return self._batching.most - len(self._items)

    @property
    def patience(self) -> float | None:
        """Seconds until the batch is due; None while nothing waits."""
        return max(self._due - self._clock(), 0) if self._items else None

    def add(self, items: Sequence[T]) -> None:
        """The size is a floor: a flush takes all that is there. Add nothing to let time pass."""
        if not self._items:
            self._due = self._clock() + self._batching.seconds
        self._items += items
        if len(self._items) >= self._batching.size:
            self._due = min(self._due, self._clock() + self._batching.gather)
        if self.room <= 0 or self.patience == 0:
            self.drain()

    def drain(self) -> None:
        if self._items:
            self._flush(self._items)
            self._items = []
