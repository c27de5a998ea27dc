"""Says what retention has dropped, so that its absence never reads as "nothing happened"."""

from typing import Generic, NamedTuple

from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from prism_api.database import Database, Row
from prism_api.http.errors import Missing, documented
from prism_api.http.paging import Item, Listing, Page, PageRequest, read_page
from prism_api.periods import Period
from prism_core.chain import MAX_HEIGHT
from prism_core.family import family_of
from prism_domain.coverage.grants import CHAIN, EXPIRED, FORGOTTEN, THIS_CHAIN, read
from prism_domain.coverage.spans import Span, inside, spans_of, without
from prism_runtime.postgres.compose import sql

GONE = documented(410, "Retention has dropped what was asked for")

# A backfill that links up with the complete range has brought its heights back.
_DROPPED = sql(
    """SELECT expired - complete + CASE WHEN %(of_books)s THEN {forgotten} * (expired + complete)
    ELSE int8multirange() END AS heights
FROM (SELECT {expired} AS expired, {complete} AS complete OFFSET 0) known""",
    expired=read(THIS_CHAIN, EXPIRED),
    complete=read(THIS_CHAIN, CHAIN),
    forgotten=read(THIS_CHAIN, FORGOTTEN),
).as_string()
_STORED = """SELECT true FROM manifests
WHERE chain_id = %(chain)s AND height BETWEEN %(first)s AND %(last)s LIMIT 1"""


class Retained(BaseModel):
    dropped_before: int | None = Field(
        description="Null, unless retention has dropped blocks of the period that was asked for. "
        "Then matching rows below this height may be missing"
    )


class ChainPage(Retained, Page[Item], Generic[Item]):
    """A page of a chain's rows."""


class Dropped(NamedTuple):
    """Of one period."""

    before: int | None
    refusal: HTTPException | None = None
    """If nothing of the period is left."""

    def said_on(self, page: Row) -> Row:
        if self.refusal and page.get("data") == []:
            raise self.refusal
        return page | {"dropped_before": self.before}


async def dropped_heights(db: Database, chain_id: int, of_books: bool = False) -> list[Span]:
    """A wallet's books also lose what WALLET_RETENTION_DAYS removes."""
    (found,) = await db.rows(_DROPPED, chain=chain_id, of_books=of_books)
    return spans_of(found["heights"])


async def dropped_in(
    db: Database, period: Period, claimed: Span | None = None, of_books: bool = False
) -> Dropped:
    """`period` is narrowed, and `claimed` is where the page lacks nothing. Read the page first."""
    asked = Span(period.first or 0, MAX_HEIGHT if period.last is None else period.last)
    claims = [claimed] if claimed else []
    dropped = without(await dropped_heights(db, period.chain_id, of_books), claims)
    if not (lost := inside(dropped, asked)):
        return Dropped(None)
    before = next(span.last for span in dropped if span.last >= lost[-1].last) + 1
    if before <= asked.last or inside(claims, asked):
        return Dropped(before)
    if not of_books and await db.rows(_STORED, chain=period.chain_id, **asked._asdict()):
        return Dropped(before)
    kept_from = dropped[-1].last + 1
    heights = f"{asked.last}" if asked.first == asked.last else f"{lost[0].first} to {asked.last}"
    word = period.family.height_word
    problem = f"retention has dropped {word} {heights}; data is kept from {word} {kept_from}"
    return Dropped(before, Missing(410, problem, kept_from))


async def read_period(db: Database, period: Period, listing: Listing, paging: PageRequest) -> Row:
    """The fields of a ChainPage."""
    page = await read_page(db, listing, paging)
    return (await dropped_in(db, period)).said_on(page)


async def require_retained(db: Database, chain_id: int, height: int) -> None:
    """For a look-up that found nothing at this height."""
    dropped = await dropped_in(db, Period(height, height, chain_id=chain_id))
    if dropped.refusal:
        raise dropped.refusal


async def not_found(db: Database, chain_id: int, what: str) -> HTTPException:
    """For a look-up by signature or hash, which does not tell where the row was."""
    if not (dropped := await dropped_heights(db, chain_id)):
        return HTTPException(404, f"{what} not found")
    kept_from, word = dropped[-1].last + 1, family_of(chain_id).height_word
    doubt = f"it may have been dropped by retention, which keeps data from {word} {kept_from}"
    return Missing(404, f"{what} not found; {doubt}", kept_from)
