"""The range in which a page lacks no matching row."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from psycopg.sql import SQL
from pydantic import AwareDatetime, BaseModel, Field

from prism_api.database import Database, Row
from prism_api.dropped import Retained, dropped_in
from prism_api.periods import Period
from prism_core.chain import MAX_HEIGHT
from prism_decode.declaration import Projection
from prism_domain.coverage.claims import Claim, HistoryProof, claim_query
from prism_domain.coverage.grants import THIS_CHAIN
from prism_domain.coverage.spans import Span, inside, without

_ASKED = THIS_CHAIN, SQL("%(projections)s::text[]"), SQL("%(upto)s::int8")
_FOR_EVERYONE = claim_query(*_ASKED).as_string()
_FOR_WALLET = claim_query(*_ASKED, wallet=SQL("%(wallet)s::text")).as_string()
_TIME = """
(SELECT height, block_time FROM manifests
WHERE chain_id = %(chain)s AND height BETWEEN %(first)s AND %(last)s ORDER BY height DESC LIMIT 1)
UNION ALL
(SELECT height, block_time FROM kept_blocks
WHERE chain_id = %(chain)s AND height BETWEEN %(first)s AND %(last)s ORDER BY height DESC LIMIT 1)
ORDER BY height DESC LIMIT 1
"""
_LONGEST_SKIP = 1000  # so that few partitions are planned for

Read = Callable[[], Awaitable[Row]]
FindClaim = Callable[[], Awaitable[Claim | None]]


class HistoryPart(BaseModel):
    first: int = Field(alias="from")
    last: int = Field(alias="through")
    proof: HistoryProof = Field(
        description="Every transaction was read; or the node's index was asked, which has limits"
    )


class Complete(Retained):
    complete_from: int | None = Field(
        description="Null if no complete block was decoded with what was asked for"
    )
    complete_through: int | None = Field(
        description="From complete_from up to here, no matching row is missing"
    )
    complete_until: AwareDatetime | None = Field(
        description="The time of the range's last block, if known. Of later, the range says nothing"
    )
    history: list[HistoryPart] = Field(
        description="The parts of that range that rest on the wallet's fetched history"
    )
    by_address: bool = Field(
        False, description="Some of it was followed by address, and is proven by balances alone"
    )


def claim_on(
    db: Database, period: Period, projections: Sequence[Projection[Any]], wallet: str | None = None
) -> FindClaim:
    names = [projection.name for projection in projections]
    asked = {"chain": period.chain_id, "projections": names, "upto": period.last, "wallet": wallet}

    async def find() -> Claim | None:
        rows = await db.rows(_FOR_WALLET if wallet else _FOR_EVERYONE, **asked)
        return Claim.of(rows[0]) if rows else None

    return find


async def with_range(
    db: Database, read: Read, period: Period, find: FindClaim, of_books: bool = False
) -> Row:
    """The page that `read` gives, with the range that held both before and after it.

    The range may grow while the rows are read, and a withdrawal or retention may shrink it.
    """
    before = await _granted(find)
    page = await read()
    claim = before and before.shared_with(await _granted(find))
    page = (await dropped_in(db, period, claim and claim.span, of_books)).said_on(page)
    span = claim and (_final_part(claim, period) if period.final else claim.span)
    if not (claim and span and span.first <= span.last):
        nothing = dict.fromkeys(("complete_from", "complete_through", "complete_until"))
        return page | nothing | {"scope": "unknown", "history": [], "covers": []}
    low = max(span.first, span.last - _LONGEST_SKIP)
    last_block = await db.rows(_TIME, chain=period.chain_id, first=low, last=span.last)
    return page | {
        "complete_from": span.first,
        "complete_through": span.last,
        "complete_until": last_block[0]["block_time"] if last_block else None,
        "scope": claim.scope,
        "history": [
            {"from": first, "through": last, "proof": proof}
            for part, proof in sorted(claim.history.items())
            for first, last in inside([part], span)
        ],
        "by_address": bool(inside(claim.searched, span)),
        "covers": claim.covers,
    }


async def _granted(find: FindClaim) -> Claim | None:
    claim = await find()
    return claim and claim.granted()


def _final_part(claim: Claim, period: Period) -> Span:
    """Elsewhere, a row that is left out for now may still become final.

    History leaves most blocks unstored, which says nothing against it if it was `final`.
    """
    assert period.last is not None
    first, last = claim.span
    unsettled = (Span(s.first, MAX_HEIGHT if s.last is None else s.last) for s in period.unsettled)
    for stretch in reversed(without(unsettled, claim.final)):
        if stretch.last < min(last, period.last):
            return Span(max(first, stretch.last + 1), last)
        last = min(last, stretch.first - 1)
    return Span(first, last)
