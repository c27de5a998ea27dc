"""A part of a chain, as the parameters for heights, times and finality choose it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import Query
from sqlalchemy import ColumnCollection, ColumnElement, FromClause, Select, false, select

from prism_api.conditions import Conditions, within
from prism_api.database import Database
from prism_api.finality import Stretch, unsettled
from prism_api.http.errors import BadInput
from prism_api.http.inputs import Moment
from prism_core.chain import SOLANA
from prism_domain.ledger.finality import finalized
from prism_domain.tables import blocks, evm_blocks
from prism_runtime.moments import TIME_FORMS

Since = Annotated[Moment | None, Query(description=f"Block time at or after this: {TIME_FORMS}")]
Until = Annotated[Moment | None, Query(description="Block time before this; written like `since`")]
IsFinal = Annotated[bool | None, Query(description="Only finalized rows, or only the others")]

_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Period:
    first: int | None = None
    last: int | None = None
    since: datetime | None = None
    until: datetime | None = None
    final: bool | None = None
    chain_id: int = SOLANA
    unsettled: Sequence[Stretch] = ()
    """Read by `narrowed`, if finality is asked about."""

    def on(self, table: FromClause) -> Conditions:
        conditions = within(self._height(table.c), self.first, self.last)
        if self.since:
            conditions.append((self._time(table) >= self.since) | self._is_undated(table))
        if self.until:
            conditions.append(self._time(table) < self.until)
        if self.final is not None:
            conditions.append(finalized(table) if self.final else ~finalized(table))
        return conditions

    def split(self, *queries: Select[Any]) -> list[Select[Any]]:
        """A query for each stretch with rows that are not final, so that none reads the rest."""
        if self.final is not False:
            return list(queries)
        return [
            query.where(*within(self._height(query.selected_columns), *stretch))
            for query in queries
            for stretch in self.unsettled
        ]

    async def narrowed(self, db: Database) -> "Period":
        """Turns times and finality into heights too, which indexes and partitions can use.

        Block time never falls as heights rise. The bounds come from the nearest blocks outside
        the span, so a row whose own block is not written yet is still found.
        """
        if self.since and self.until and self.since > self.until:
            raise BadInput("until", "must not be before since")
        first, lasts = self.first, [self.last]
        manifests = blocks if self.chain_id == SOLANA else evm_blocks
        time, height = self._time(manifests), self._height(manifests.c)
        nearest = select(height).limit(1)
        if self.chain_id != SOLANA:
            nearest = nearest.where(manifests.c.chain_id == self.chain_id)
        if self.since:
            earlier = nearest.where(time < self.since, ~self._is_undated(manifests))
            earlier = earlier.order_by(time.desc(), height.desc())
            if (before := await db.value(earlier)) is not None:
                first = max(before + 1, first or 0)
        if self.until:
            later = nearest.where(time >= self.until).order_by(time, height)
            if (after := await db.value(later)) is not None:
                lasts.append(after - 1)
        stretches = [] if self.final is None else await unsettled(db, self.chain_id)
        if self.final:
            lasts.append(stretches[0].first - 1)
        last = min((bound for bound in lasts if bound is not None), default=None)
        return replace(self, first=first, last=last, unsettled=stretches)

    def _is_undated(self, table: FromClause) -> ColumnElement[bool]:
        """An EVM block whose time was unreadable has 0, and counts by its place alone."""
        if self.chain_id == SOLANA:
            return false()
        return (self._time(table) == _EPOCH) & (self._height(table.c) > 0)

    def _height(self, columns: ColumnCollection[str, Any]) -> ColumnElement[int]:
        height: ColumnElement[int] = columns["slot" if self.chain_id == SOLANA else "block_number"]
        return height

    def _time(self, table: FromClause) -> ColumnElement[datetime]:
        name = "block_time" if self.chain_id == SOLANA or "block_time" in table.c else "timestamp"
        if name in table.c:
            return table.c[name]
        return select(blocks.c.block_time).where(blocks.c.slot == table.c.slot).scalar_subquery()
