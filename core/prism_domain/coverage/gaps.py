"""Finds where a chain's tables are incomplete, and words each reason."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from prism_domain.coverage.plans import planned
from prism_domain.coverage.verdict import FOREIGN, ORPHAN, SHORT
from prism_runtime.postgres.connection import Connection, scalar

_HOLES_AT_MOST, _AT_ONCE = 400, 200

_UNSETTLED = """
SELECT height, parent, linked, whole, problem, dead_letters, seen_at < now() - interval '10 s',
    (SELECT max(height) FROM block_checks p WHERE p.chain_id = c.chain_id AND p.height <= c.parent),
    EXISTS (SELECT FROM lost_offsets WHERE noticed_at > c.seen_at - interval '1 min')
FROM block_checks c
WHERE chain_id = %s AND NOT (whole AND linked) AND height >= %s ORDER BY height LIMIT %s
"""
_LAST_UNSETTLED = """
SELECT coalesce(max(height), 0) FROM block_checks
WHERE chain_id = %s AND NOT (whole AND linked) AND height <= %s
"""
_TOP = """
SELECT max(height), EXISTS (SELECT FROM lost_offsets WHERE noticed_at > coalesce(
    (SELECT seen_at FROM block_checks WHERE chain_id = %(chain)s AND height <= %(head)s
    ORDER BY height DESC LIMIT 1), '-infinity'))
FROM block_checks WHERE chain_id = %(chain)s AND height <= %(head)s
"""
LOST = (
    "Kafka's retention removed records before they were read; "
    "ingest fetches them again, or else run `prism backfill`"
)
_REPLACED = {
    ORPHAN: "the stored block is not the finalized chain's",
    FOREIGN: "it holds rows of another block",
    SHORT: "a transaction came after the stream had closed this slot",
}


@dataclass(frozen=True)
class Hole:
    first: int
    last: int
    reason: str | None
    """None while the rows may simply be on their way."""
    absent: bool = False
    """No manifest is stored."""
    short: bool = False
    """Some of the rows that its manifest states are not."""

    @property
    def lacking(self) -> bool:
        return self.absent or self.short


def open_holes(
    connection: Connection, chain_id: int, start: int, head: int | None
) -> tuple[int, list[Hole]]:
    """The range starts again after an accepted gap, so that what it claims stays true."""
    query = "SELECT first, last FROM accepted_gaps WHERE chain_id = %s ORDER BY first"
    accepted = planned(connection, query, [chain_id])
    holes: list[Hole] = []
    for hole in _find_holes(connection, chain_id, start, head, accepted):
        uncovered = hole.first
        for first, last in accepted:
            uncovered = last + 1 if first <= uncovered <= last else uncovered
        if uncovered <= hole.last:
            holes.append(replace(hole, first=uncovered))
        elif not holes:
            start = hole.last + 1
        if len(holes) >= _HOLES_AT_MOST:
            break
    return start, holes


def _find_holes(
    connection: Connection, chain_id: int, start: int, head: int | None, accepted: Sequence[Any]
) -> Iterator[Hole]:
    """From `start` up. `head` is the highest height that ingest has published.

    Of the holes in an `accepted` range, which can be a day's blocks, only the last is sure to come.
    """
    rows: list[Any]
    height = start - 1
    while rows := planned(connection, _UNSETTLED, [chain_id, height + 1, _AT_ONCE]):
        for height, parent, linked, whole, problem, dead_letters, overdue, below, lost in rows:
            if not linked and parent >= start:
                if below == parent:
                    reason = "the next block names another hash; run `prism verify --repair`"
                    yield Hole(parent, parent, reason if overdue else None)
                else:
                    reason = "published, but not yet through the refractor and the writer"
                    first = start if below is None else max(below + 1, start)
                    yield Hole(first, parent, LOST if lost else reason if overdue else None, True)
            if dead_letters:
                reason = f"{dead_letters} of its transactions could not be decoded; see `prism dlq`"
                yield Hole(height, height, reason)
            elif problem in _REPLACED:
                reason = f"{_REPLACED[problem]}; ingest mends it, or else `prism verify --repair`"
                yield Hole(height, height, reason if overdue else None)
            elif not whole:
                reason = f"{problem} does not yet have the rows that the manifest states"
                said = LOST if lost else reason if overdue else None
                yield Hole(height, height, said, short=True)
        if len(rows) < _AT_ONCE:
            break
        if ends := [last for first, last in accepted if first <= height < last]:
            height = max(height, scalar(connection, _LAST_UNSETTLED, [chain_id, max(ends)]) - 1)
    if head is not None:
        ((top, lost),) = planned(connection, _TOP, {"chain": chain_id, "head": head})
        first = start if top is None else max(top + 1, start)
        if first <= head:
            yield Hole(first, head, LOST if lost else None, True)


def listed_gaps(holes: list[Hole], source_gaps: list[list[Any]], head: int | None) -> list[Any]:
    """What status shows. Ingest's own reason wins, and past its head nothing is owed."""
    found: dict[int, tuple[int, str]] = {}
    for hole in holes:
        last = min(hole.last, -1 if head is None else head) if hole.absent else hole.last
        known = [(max(a, hole.first), min(b, last), reason) for a, b, reason in source_gaps]
        known = [gap for gap in known if gap[0] <= gap[1]]
        if not known and hole.reason and hole.first <= last:
            known = [(hole.first, last, hole.reason)]
        found |= {first: (end, reason) for first, end, reason in known}
    gaps: list[Any] = []
    for first, (last, reason) in sorted(found.items()):
        if gaps and gaps[-1]["reason"] == reason and first <= gaps[-1]["to"] + 1:
            gaps[-1]["to"] = max(gaps[-1]["to"], last)
        else:
            gaps.append({"from": first, "to": last, "reason": reason})
    return gaps[:100]
