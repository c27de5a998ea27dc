"""Arithmetic on stretches of heights. Both ends are included."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from prism_core.chain import MAX_HEIGHT


class Span(NamedTuple):
    first: int
    last: int


EVERY_HEIGHT = Span(0, MAX_HEIGHT)


def united(spans: Iterable[Span]) -> list[Span]:
    """Lowest first, with those that touch made one."""
    found: list[Span] = []
    for first, last in sorted(span for span in spans if span.first <= span.last):
        if found and first <= found[-1].last + 1:
            found[-1] = Span(found[-1].first, max(found[-1].last, last))
        else:
            found.append(Span(first, last))
    return found


def without(spans: Iterable[Span], holes: Iterable[Span]) -> list[Span]:
    left = united(spans)
    for hole in united(holes):
        parts = (
            (Span(first, min(last, hole.first - 1)), Span(max(first, hole.last + 1), last))
            for first, last in left
        )
        left = [part for pair in parts for part in pair if part.first <= part.last]
    return left


def inside(spans: Iterable[Span], bounds: Span) -> list[Span]:
    return united(Span(max(first, bounds.first), min(last, bounds.last)) for first, last in spans)


def chosen(spans: Iterable[Span], upto: int | None) -> Span | None:
    """The newest that starts at or before `upto`, or else the newest."""
    whole = united(spans)
    return max([s for s in whole if upto is None or s.first <= upto] or whole, default=None)


def common(these: Iterable[Span], those: Iterable[Span]) -> list[Span]:
    whole = united(these)
    return without(whole, without(whole, those))


def singly(heights: Iterable[int]) -> list[Span]:
    return united(Span(height, height) for height in heights)


def multirange(spans: Iterable[Span]) -> str:
    """As a parameter that SQL casts to int8multirange."""
    return "{" + ",".join(f"[{first},{last}]" for first, last in united(spans)) + "}"


def spans_of(heights: Iterable[Any] | None) -> list[Span]:
    """From an int8multirange."""
    return [Span(part.lower, (part.upper or MAX_HEIGHT + 1) - 1) for part in heights or ()]
