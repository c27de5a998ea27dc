"""The heights that ingest still lacks, as ranges with a reason each."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from dataclasses import dataclass, replace

MISSED = "not received from the stream; being fetched"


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
        return bool(self._gaps[self._touching(height, height)])

    def __len__(self) -> int:
        """In heights."""
        return sum(gap.last - gap.first + 1 for gap in self._gaps)

    def _touching(self, first: int, last: int) -> slice:
        """By bisection, since a week that the node lacks is 15,000 failed windows."""
        if first > last:
            return slice(0, 0)
        return slice(
            bisect_left(self._gaps, first, key=lambda gap: gap.last),
            bisect_right(self._gaps, last, key=lambda gap: gap.first),
        )

    def add(self, gap: Gap) -> None:
        if gap.first <= gap.last:
            self.remove(gap.first, gap.last)
            insort(self._gaps, gap, key=lambda gap: gap.first)

    def remove(self, first: int, last: int) -> None:
        place = self._touching(first, last)
        if cut := self._gaps[place]:
            ends = replace(cut[0], last=first - 1), replace(cut[-1], first=last + 1)
            self._gaps[place] = [end for end in ends if end.first <= end.last]

    def within(self, first: int, last: int) -> list[Gap]:
        """The gaps, cut to this range."""
        return [
            replace(gap, first=max(gap.first, first), last=min(gap.last, last))
            for gap in self._gaps[self._touching(first, last)]
        ]

    def merged(self) -> list[Gap]:
        """Neighbours with one reason as one gap, for people to read."""
        runs: list[list[Gap]] = []
        for gap in self._gaps:
            if runs and runs[-1][-1].last + 1 == gap.first and runs[-1][-1].reason == gap.reason:
                runs[-1].append(gap)
            else:
                runs.append([gap])
        return [replace(run[0], last=run[-1].last) if run[1:] else run[0] for run in runs]
