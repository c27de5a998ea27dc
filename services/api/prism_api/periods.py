"""A part of a chain, as the parameters for heights, times and finality choose it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple

from fastapi import Depends, Query
from sqlalchemy import (
    ColumnElement,
    FromClause,
    Select,
    Table,
    case,
    false,
    func,
    select,
    text,
)

from prism_api.database import Database
from prism_api.http.errors import BadInput
from prism_api.http.inputs import Height, Moment
from prism_api.http.paging import Listing
from prism_core.chain import MAX_HEIGHT, SOLANA
from prism_core.family import EVM_FAMILY, ChainFamily, family_of
from prism_domain.coverage.grants import KEPT, THIS_CHAIN, read
from prism_domain.coverage.spans import Span, spans_of, without
from prism_domain.ledger.finality import finalized
from prism_domain.tables import PROJECTED, chains, entries, kept_blocks
from prism_runtime.moments import TIME_FORMS
from prism_runtime.postgres.compose import sql

Conditions = list[ColumnElement[bool]]
Since = Annotated[Moment | None, Query(description=f"Block time at or after this: {TIME_FORMS}")]
Until = Annotated[Moment | None, Query(description="Block time before this; written like `since`")]
IsFinal = Annotated[bool | None, Query(description="Only finalized rows, or only the others")]

_EPOCH = datetime.fromtimestamp(0, UTC)
_UNDATED_AT_EPOCH = {EVM_FAMILY}
"""Where a block whose time was unreadable has 0. It counts by its place alone."""

MAX_STRETCHES = 16

# The final chain is walked by parent hash, so it can only break at a block that is not stored,
# that it leaves out, or that the writer finds fault with. Partial indexes hold all three.
_UNSETTLED = text("""
WITH RECURSIVE final AS NOT MATERIALIZED (
    SELECT height FROM final_blocks WHERE chain_id = :chain AND stored AND hash <> ''
), stretches (first, last) AS (
    SELECT coalesce((SELECT max(height) FROM final) + 1, 0), CAST(NULL AS bigint)
    UNION ALL
    SELECT coalesce((SELECT max(height) FROM final WHERE height < doubt) + 1, 0),
        least((SELECT min(height) FROM final WHERE height > doubt), first) - 1
    FROM stretches, LATERAL (SELECT greatest(
        (SELECT height FROM final_blocks f WHERE chain_id = :chain AND NOT stored AND height < first
            AND (hash <> '' OR (
                SELECT true FROM block_checks WHERE chain_id = :chain AND height = f.height))
        ORDER BY height DESC LIMIT 1),
        (SELECT CASE WHEN whole THEN parent ELSE height END FROM block_checks
        WHERE chain_id = :chain AND NOT (whole AND linked) AND height < first
        ORDER BY height DESC LIMIT 1)) AS doubt OFFSET 0) below
    WHERE doubt IS NOT NULL
)
SELECT first, last FROM stretches LIMIT :most
""")
# Where no block is stored, every row is a kept one.
_KEPT_FINAL = sql(
    """SELECT kept - CASE WHEN isempty(kept) THEN kept ELSE (
    SELECT coalesce(range_agg(int8range(first, last, '[]')), int8multirange())
    FROM partitions, LATERAL (
        SELECT min(height) AS first, max(height) AS last FROM block_checks
        WHERE chain_id = %(chain)s AND height >= low AND height < high) stored
    WHERE chain_id = %(chain)s AND low < upper(kept) AND first IS NOT NULL
) END AS heights FROM {kept} known (kept)""",
    kept=read(THIS_CHAIN, KEPT),
).as_string()


def matching(table: FromClause, **values: object) -> Conditions:
    """Equality on each column whose value is not None."""
    return [table.c[name] == value for name, value in values.items() if value is not None]


def within(height: ColumnElement[int], first: int | None, last: int | None) -> Conditions:
    """Both ends are inclusive, and None leaves one open."""
    return [
        *([] if first is None else [height >= first]),
        *([] if last is None else [height <= last]),
    ]


def height_range(
    unit: str, first: int | None, last: int | None, only: int | None = None
) -> tuple[int | None, int | None]:
    """From the parameters `from_<unit>`, `to_<unit>` and `<unit>`."""
    if only is not None:
        if (first, last) != (None, None):
            raise BadInput(unit, f"cannot be combined with from_{unit} or to_{unit}")
        return only, only
    if first is not None and last is not None and first > last:
        raise BadInput(f"to_{unit}", f"must not be below from_{unit}")
    return first, last


class Stretch(NamedTuple):
    first: int
    last: int | None


async def unsettled(db: Database, chain_id: int) -> list[Stretch]:
    """Where rows that are not final can be, highest first. The first one has no end."""
    rows = await db.rows(_UNSETTLED, chain=chain_id, most=MAX_STRETCHES)
    found = [Stretch(**row) for row in rows]
    if len(found) == MAX_STRETCHES:
        found[-1] = Stretch(0, found[-1].last)
    (kept,) = await db.rows(_KEPT_FINAL, chain=chain_id)
    if not kept["heights"]:
        return found
    spans = (Span(first, MAX_HEIGHT if last is None else last) for first, last in found)
    left = without(spans, spans_of(kept["heights"]))[::-1]
    if len(left) > MAX_STRETCHES:
        return found
    return [Stretch(first, None if last == MAX_HEIGHT else last) for first, last in left]


class Branch(NamedTuple):
    """The rows of a table that meet some conditions."""

    table: Table
    conditions: Sequence[ColumnElement[bool]] = ()
    columns: Select[Any] | None = None
    """By default the table's own, and `finalized`."""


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

    @property
    def family(self) -> ChainFamily:
        return family_of(self.chain_id)

    def on_chain(self, table: FromClause) -> Conditions:
        return [table.c.chain_id == self.chain_id] if self.family.many_chains else []

    def on(self, table: FromClause) -> Conditions:
        return self.on_chain(table) + self._filters(table)

    def _filters(self, table: FromClause) -> Conditions:
        conditions = within(table.c[self.family.height], self.first, self.last)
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
            query.where(*within(query.selected_columns[self.family.height], *stretch))
            for query in queries
            for stretch in self.unsettled
        ]

    def listing(self, name: str, key: Sequence[str], *branches: Branch) -> Listing:
        """One list of the branches' rows in this period, which is narrowed."""
        queries, filtered = [], False
        for table, conditions, columns in branches:
            filters = [*self._filters(table), *conditions]
            rows = select(table, finalized(table)) if columns is None else columns
            queries.append(rows.where(*self.on_chain(table), *filters))
            filtered |= bool(filters)
        whole = () if filtered else [branch.table for branch in branches]
        return Listing(name, key, self.split(*queries), whole, self.chain_id)

    async def narrowed(self, db: Database) -> "Period":
        """Turns times and finality into heights too, which indexes and partitions can use.

        Block time never falls as heights rise. The bounds come from the nearest blocks outside
        the span, so a row whose own block is not written yet is still found.
        """
        if self.since and self.until and self.since > self.until:
            raise BadInput("until", "must not be before since")
        first, lasts = self.first, [self.last]
        if self.since and (before := await db.value(self._nearest(self.since, True))) is not None:
            first = max(before + 1, first or 0)
        if self.until and (after := await db.value(self._nearest(self.until, False))) is not None:
            lasts.append(after - 1)
        stretches = [] if self.final is None else await unsettled(db, self.chain_id)
        if self.final:
            lasts.append(stretches[0].first - 1)
        last = min((bound for bound in lasts if bound is not None), default=None)
        return replace(self, first=first, last=last, unsettled=stretches)

    def _nearest(self, moment: datetime, earlier: bool) -> Select[Any]:
        """The last height before a moment, or else the first from it on.

        Where the manifests are gone, no kept row or entry lies between the two.
        """

        def among(time: Any, height: Any, *where: ColumnElement[bool]) -> ColumnElement[int]:
            if not earlier:
                found = select(height).where(*where, time >= moment).order_by(time, height)
            else:
                dated = (time != _EPOCH) | (height == 0) | (self.family not in _UNDATED_AT_EPOCH)
                found = select(height).where(*where, time < moment, dated)
                found = found.order_by(time.desc(), height.desc())
            return found.limit(1).scalar_subquery()

        manifests = PROJECTED[self.family.manifests]
        stored = among(
            *manifests.c[self.family.time, self.family.height], *self.on_chain(manifests)
        )
        kept, entry = (
            among(table.c.block_time, table.c.height, table.c.chain_id == self.chain_id)
            for table in (kept_blocks, entries)
        )
        retained_from = select(chains.c.retained_from).where(chains.c.chain_id == self.chain_id)
        expired = case((entry < retained_from.scalar_subquery(), entry))
        return select((func.greatest if earlier else func.least)(stored, kept, expired))

    def _is_undated(self, table: FromClause) -> ColumnElement[bool]:
        if self.family not in _UNDATED_AT_EPOCH:
            return false()
        return (self._time(table) == _EPOCH) & (table.c[self.family.height] > 0)

    def _time(self, table: FromClause) -> ColumnElement[datetime]:
        for name in ("block_time", self.family.time):  # users' tables have the first on any chain
            if name in table.c:
                return table.c[name]
        block = PROJECTED[self.family.manifests].c
        its_own = (block[name] == table.c[name] for name in self.family.block_key)
        stored, kept = select(block[self.family.time]).where(*its_own), kept_blocks.c
        at = kept.chain_id == self.chain_id, kept.height == table.c[self.family.height]
        expired = select(kept.block_time).where(*at)
        return func.coalesce(stored.scalar_subquery(), expired.scalar_subquery())


async def _solana_period(
    slot: Annotated[Height | None, Query(description="Only this slot")] = None,
    from_slot: Annotated[Height | None, Query(description="This slot and later ones")] = None,
    to_slot: Annotated[Height | None, Query(description="This slot and earlier ones")] = None,
    since: Since = None,
    until: Until = None,
    finalized: IsFinal = None,
) -> Period:
    return Period(*height_range("slot", from_slot, to_slot, slot), since, until, finalized)


SolanaPeriod = Annotated[Period, Depends(_solana_period)]
