"""The range in which a page lacks no matching row."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, NamedTuple

from psycopg.sql import SQL
from pydantic import AwareDatetime, BaseModel, Field

from prism_api.database import Database, Row
from prism_api.periods import Period
from prism_core.chain import MAX_HEIGHT, SOLANA, WATCHED
from prism_decode.declaration import Projection
from prism_domain.coverage.history import CLAIMS_SQL
from prism_domain.coverage.ranges import covered_range, weakest_scope
from prism_domain.coverage.spans import Span, chosen, inside, without

_COVERED = covered_range(
    chain=SQL("%(chain)s::bigint"),
    projections=SQL("%(projections)s::text[]"),
    wallet=SQL("%(wallet)s::text"),
    upto=SQL("%(upto)s::bigint"),
).as_string()
_NOTHING: Row = {"complete_from": None, "complete_through": None, "history": []}
_NOTHING |= {"scope": weakest_scope([]), "complete_until": None}
_SLOT_TIME = """
SELECT block_time AS complete_until FROM blocks
WHERE slot BETWEEN %(first)s AND %(last)s ORDER BY slot DESC LIMIT 1
"""
_BLOCK_TIME = """
SELECT timestamp AS complete_until FROM evm_blocks
WHERE chain_id = %(chain)s AND block_number BETWEEN %(first)s AND %(last)s
ORDER BY block_number DESC LIMIT 1
"""
_LONGEST_SKIP = 1000  # so that few partitions are planned for
_JOINS = 8  # a range that is joined no further only says less


class HistoryPart(BaseModel):
    first: int = Field(alias="from")
    last: int = Field(alias="through")
    proof: Literal["raw blocks", "search by address"] = Field(
        description="Every transaction was read; or the node's index was asked, which has limits"
    )


class Complete(BaseModel):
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


class _Found(NamedTuple):
    span: Span
    covered: list[Row]
    """Ranges whose every block was decoded with what was asked for."""
    claims: list[Row]
    """The wallet's stretches of history."""


async def with_range(
    db: Database,
    read: Callable[[], Awaitable[Row]],
    period: Period,
    projections: Sequence[Projection[Any]],
    wallet: str | None = None,
) -> Row:
    """The page that `read` gives, with the range that held both before and after it.

    The range may grow while the rows are read, and a withdrawal or retention may shrink it.
    """
    names = [projection.name for projection in projections]
    asked = {"chain": period.chain_id, "wallet": wallet, "projections": names}
    before = await _find(db, asked, period.last)
    page = await read()
    after = before and await _find(db, asked, period.last)
    if not (before and after):
        return page | _NOTHING
    span = Span(max(before.span.first, after.span.first), min(before.span.last, after.span.last))
    if period.final:
        span = final_part(span, period, [_span(claim) for claim in after.claims if claim["final"]])
    if span.first > span.last:
        return page | _NOTHING
    history = _history(after, span)
    scopes = [scope for found in before.covered + after.covered for scope in found["scopes"]]
    scope = weakest_scope(scopes + [WATCHED] * len(history))
    ends = {"complete_from": span.first, "complete_through": span.last}
    return page | ends | await until(db, period, span) | {"scope": scope, "history": history}


async def until(db: Database, period: Period, span: Span) -> Row:
    query = _SLOT_TIME if period.chain_id == SOLANA else _BLOCK_TIME
    low = max(span.first, span.last - _LONGEST_SKIP)
    found = await db.rows(query, chain=period.chain_id, first=low, last=span.last)
    return found[0] if found else {"complete_until": None}


async def cut_to(db: Database, page: Row, period: Period, first: int, last: int) -> Row:
    """The page, claiming only this part of its range."""
    history = [
        part | {"from": left.first, "through": left.last}
        for part in page["history"]
        for left in inside([Span(part["from"], part["through"])], Span(first, last))
    ]
    dated = {} if last == page["complete_through"] else await until(db, period, Span(first, last))
    return page | dated | {"complete_from": first, "complete_through": last, "history": history}


async def _find(db: Database, asked: Row, upto: int | None) -> _Found | None:
    """History can join ranges that are apart, so each of its ends is asked about."""
    covered = await db.rows(_COVERED, upto=upto, **asked)
    claims = await db.rows(CLAIMS_SQL, **asked) if asked["wallet"] else []
    tried = {*(row["complete_from"] - 1 for row in covered)}
    tried.update(row["complete_through"] + 1 for row in covered)
    while span := chosen([*map(_range, covered), *map(_span, claims)], upto):
        beside = {span.first - 1, span.last + 1} - tried
        if not (claims and beside) or len(covered) >= _JOINS:
            return _Found(span, [row for row in covered if inside([_range(row)], span)], claims)
        for height in beside:
            for row in await db.rows(_COVERED, upto=height, **asked):
                covered.append(row)
                tried.update((row["complete_from"] - 1, row["complete_through"] + 1))
        tried |= beside
    return None


def _range(covered: Row) -> Span:
    return Span(covered["complete_from"], covered["complete_through"])


def _span(claim: Row) -> Span:
    return Span(claim["first"], claim["last"])


def _history(found: _Found, span: Span) -> list[Row]:
    """Where two proofs overlap, the stronger is named."""
    claimed, parts = list(map(_span, found.claims)), []
    # A block that history has published again is a range of its own, and no reason to cut a part.
    known = [
        own
        for own in map(_range, found.covered)
        if own.last >= span.last or without([own], claimed)
    ]
    for raw, proof in (True, "raw blocks"), (False, "search by address"):
        own = inside((_span(claim) for claim in found.claims if claim["raw"] is raw), span)
        parts += [(*part, proof) for part in without(own, known)]
        known += own
    return [
        {"from": first, "through": last, "proof": proof} for first, last, proof in sorted(parts)
    ]


def final_part(span: Span, period: Period, final: list[Span]) -> Span:
    """Elsewhere, a row that is left out for now may still become final.

    History leaves most blocks unstored, which says nothing against it if it was `final`.
    """
    assert period.last is not None
    first, last = span
    unsettled = (Span(s.first, MAX_HEIGHT if s.last is None else s.last) for s in period.unsettled)
    for stretch in reversed(without(unsettled, final)):
        if stretch.last < min(last, period.last):
            return Span(max(first, stretch.last + 1), last)
        last = min(last, stretch.first - 1)
    return Span(first, last)
