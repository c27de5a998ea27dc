"""The heights that ingest still owes, as ranges with a reason each."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Gap:
    first: int
    last: int
    reason: str
    attempts: int = 0
    retry_at: float = 0


class Gaps:
    def __init__(self) -> None:
        self._gaps: list[Gap] = []  # sorted, and none overlaps another

    def __iter__(self) -> Iterator[Gap]:
        return iter(self._gaps)

    def __contains__(self, height: int) -> bool:
        after = bisect_right(self._gaps, height, key=lambda gap: gap.first)
        return after > 0 and height <= self._gaps[after - 1].last

    def __len__(self) -> int:
        """In heights."""
        return sum(gap.last - gap.first + 1 for gap in self._gaps)

    def add(self, gap: Gap) -> None:
        if gap.first <= gap.last:
            self.remove(gap.first, gap.last)
            self._gaps = sorted([*self._gaps, gap], key=lambda gap: gap.first)

    def remove(self, first: int, last: int) -> None:
        parts = (
            part
            for gap in self._gaps
            for part in (
                replace(gap, last=min(gap.last, first - 1)),
                replace(gap, first=max(gap.first, last + 1)),
            )
        )
        if self.within(first, last):
            self._gaps = [part for part in parts if part.first <= part.last]

    def within(self, first: int, last: int) -> list[Gap]:
        """The gaps, cut to this range."""
        return [
            replace(gap, first=max(gap.first, first), last=min(gap.last, last))
            for gap in self._gaps
            if max(gap.first, first) <= min(gap.last, last)
        ]

    def merged(self) -> list[Gap]:
        """Neighbours with one reason as one gap, for people to read."""
        merged: list[Gap] = []
        for gap in self._gaps:
            if merged and merged[-1].last + 1 == gap.first and merged[-1].reason == gap.reason:
                merged[-1] = replace(merged[-1], last=gap.last)
            else:
                merged.append(gap)
        return merged
