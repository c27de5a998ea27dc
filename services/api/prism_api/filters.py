"""Conditions and columns that several Solana routes share, written to meet the indexes."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from fastapi import Depends, Query
from sqlalchemy import (
    ColumnElement,
    FromClause,
    LargeBinary,
    Text,
    all_,
    cast,
    false,
    func,
    literal_column,
    select,
)

from prism_api.database import Database
from prism_api.errors import BadInput
from prism_api.inputs import TIME_FORMS, Height, MemoHex, MemoText, Moment
from prism_core.chain import SOLANA
from prism_core.tables import blocks, chains, memos

Conditions = list[ColumnElement[bool]]

_INDEXED_CHARACTERS = 64
# A literal, because the index is matched by its expression.
_memo_head = func.left(memos.c.memo, literal_column(str(_INDEXED_CHARACTERS)), type_=Text)
_memo_bytes = func.coalesce(
    memos.c.memo_bytes, func.convert_to(memos.c.memo, "UTF8"), type_=LargeBinary
)


def matching(table: FromClause, **values: object) -> Conditions:
    """Equality on each column whose value is not None."""
    return [table.c[name] == value for name, value in values.items() if value is not None]


def finalized(slot: ColumnElement[int], chain_id: int = SOLANA) -> ColumnElement[bool]:
    def of_chain(column: ColumnElement[Any]) -> ColumnElement[Any]:
        return select(column).where(chains.c.chain_id == chain_id).scalar_subquery()

    # The cast makes ALL range over the array, not over the subquery's rows.
    unproven = cast(of_chain(chains.c.unproven), chains.c.unproven.type)
    proven = (slot <= of_chain(chains.c.finalized)) & (slot != all_(unproven))
    return func.coalesce(proven, false()).label("finalized")


def memo_is(exact: bytes) -> Conditions:
    head = exact.decode(errors="replace").replace("\0", "")[:_INDEXED_CHARACTERS]
    return [_memo_head == head, _recheck(_memo_bytes, exact)]


def memo_starts_with(prefix: str) -> Conditions:
    exact = prefix.encode()
    return [
        _memo_head.startswith(prefix[:_INDEXED_CHARACTERS], autoescape=True),
        _recheck(func.substr(_memo_bytes, 1, len(exact), type_=LargeBinary), exact),
    ]


def _recheck(stored: ColumnElement[bytes], exact: bytes) -> ColumnElement[bool]:
    """Nearly every row that the index finds passes this. The planner would expect 1 in 200 to
    pass a bare `=`, and then read and sort all of a common memo instead of stopping at a page.
    """
    return func.coalesce(stored == exact, false())


async def _exact_memo(
    memo: Annotated[MemoText | None, Query(description="Exactly this memo")] = None,
    memo_hex: Annotated[
        MemoHex | None, Query(description="Exactly these bytes, for a memo that is not clean text")
    ] = None,
) -> bytes | None:
    if memo_hex is None:
        return None if memo is None else memo.encode()
    if memo is not None:
        raise BadInput("memo_hex", "cannot be combined with memo")
    return bytes.fromhex(memo_hex)


@dataclass(frozen=True)
class Span:
    """A part of the chain, by slot and by block time."""

    first: int | None = None
    last: int | None = None
    since: datetime | None = None
    until: datetime | None = None

    def on(self, table: FromClause) -> Conditions:
        conditions = []
        if self.first is not None:
            conditions.append(table.c.slot >= self.first)
        if self.last is not None:
            conditions.append(table.c.slot <= self.last)
        if self.since:
            conditions.append(table.c.block_time >= self.since)
        if self.until:
            conditions.append(table.c.block_time < self.until)
        return conditions

    async def narrowed(self, db: Database) -> "Span":
        """Turns the times into slot bounds too, which indexes and partitions can use.

        Block time never falls as slots rise. The bounds come from the nearest blocks outside
        the span, so a row whose own block is not written yet is still found.
        """
        if self.since and self.until and self.since > self.until:
            raise BadInput("until", "must not be before since")
        first, last = self.first, self.last
        time, slot = blocks.c.block_time, blocks.c.slot
        if self.since:
            earlier = select(slot).where(time < self.since).order_by(time.desc(), slot.desc())
            if (before := await db.value(earlier.limit(1))) is not None:
                first = max(before + 1, first or 0)
        if self.until:
            later = select(slot).where(time >= self.until).order_by(time, slot)
            if (after := await db.value(later.limit(1))) is not None:
                last = after - 1 if last is None else min(after - 1, last)
        return Span(first, last, self.since, self.until)


async def _slots(
    slot: Annotated[Height | None, Query(description="Only this slot")] = None,
    from_slot: Annotated[Height | None, Query(description="This slot and later ones")] = None,
    to_slot: Annotated[Height | None, Query(description="This slot and earlier ones")] = None,
) -> Span:
    if slot is not None:
        if from_slot is not None or to_slot is not None:
            raise BadInput("slot", "cannot be combined with from_slot or to_slot")
        return Span(slot, slot)
    if from_slot is not None and to_slot is not None and from_slot > to_slot:
        raise BadInput("to_slot", "must not be below from_slot")
    return Span(from_slot, to_slot)


ExactMemo = Annotated[bytes | None, Depends(_exact_memo)]
Slots = Annotated[Span, Depends(_slots)]
Since = Annotated[Moment | None, Query(description=f"Block time at or after this: {TIME_FORMS}")]
Until = Annotated[Moment | None, Query(description="Block time before this; written like `since`")]


async def _slots_and_times(slots: Slots, since: Since = None, until: Until = None) -> Span:
    return Span(slots.first, slots.last, since, until)


SlotsAndTimes = Annotated[Span, Depends(_slots_and_times)]
