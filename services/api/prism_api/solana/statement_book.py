"""A statement's range, its opening and closing balances, and the reading of its lines."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from starlette.exceptions import HTTPException

from prism_api.completeness import claim_on, with_range
from prism_api.database import Database, Row
from prism_api.http.errors import BadInput
from prism_api.periods import Period
from prism_api.solana.balances import decimals_of, is_lower_bound, only
from prism_api.solana.holdings import MAX_ACCOUNTS, Holding, Proof, read_chain, read_holdings
from prism_api.solana.statement_lines import changes_query, lines_of
from prism_decode.projections.balance_changes import PROJECTION


class Changed(HTTPException):
    def __init__(self) -> None:
        super().__init__(409, "the statement changed while it was read; start it again")


class Span(NamedTuple):
    """Fixed by the first page, so that later ones are of the same statement."""

    start: int
    stop: int
    """The first slot past it."""
    horizon: int
    """An account that first moves at this slot or later is left out."""
    as_asked: int
    """0 if the stored blocks do not reach an end that was asked for."""


async def span_of(db: Database, period: Period) -> Span:
    """With no end, it ends where the chain is complete: later blocks may yet lack one between."""
    chain, asked = await read_chain(db), await replace(period, final=None).narrowed(db)
    highest = -1 if chain["highest"] is None else chain["highest"]
    through = highest if chain["complete_through"] is None else chain["complete_through"]
    last = through if asked.last is None else min(asked.last, highest)
    if only(period.final):
        last = min(last, (await Period(last=last, final=True).narrowed(db)).last or 0)
    stop = last + 1
    begins = asked.first is not None or not period.since
    ends = asked.last == last or (asked.last is None and not period.until)
    start = asked.first or 0
    return Span(
        min(start, stop), stop, max(through + 1, stop), int(begins and ends and start <= stop)
    )


@dataclass
class Book:
    db: Database
    address: str
    asset: str
    span: Span
    summary: Row
    held: dict[str, int]
    """Each account's balance after the lines that have been read."""
    moving: list[str]
    after_id: int

    async def read(self, limit: int) -> tuple[list[Row], bool]:
        """The lines of the next changes, and whether more follow."""
        slots, changes = range(self.span.start, self.span.stop), []
        if self.moving:
            changes = await self.db.rows(
                changes_query(
                    self.address, self.asset, self.moving, slots, self.after_id, limit + 1
                )
            )
        more, changes = len(changes) > limit, changes[:limit]
        lines = list(lines_of(changes, self.held))
        self.after_id = changes[-1]["id"] if changes else self.after_id
        if not more and self.summary["closing"] not in (None, sum(self.held.values())):
            raise Changed
        return lines, more


async def open_book(
    db: Database, address: str, asset: str, period: Period, span: Span, after_id: int = -1
) -> Book:
    retained_from, slots = (await read_chain(db))["retained_from"], range(span.start, span.stop)

    async def read() -> Row:
        return {"holdings": await read_holdings(db, address, slots, asset, after_id=after_id)}

    claimed = await Period(last=span.stop - 1, final=period.final).narrowed(db)
    found = await with_range(db, read, claimed, claim_on(db, claimed, [PROJECTION], address))
    holdings: list[Holding] = found.pop("holdings")
    if len(holdings) > MAX_ACCOUNTS:
        problem = (
            f"has over {MAX_ACCOUNTS:,} accounts of this mint; ask for each account's statement"
        )
        raise BadInput("address", problem)
    proof = Proof.of(found, retained_from)
    proof = proof._replace(slots=range(proof.slots.start, min(proof.slots.stop, span.horizon)))
    openings = {
        each.account: opening for each in holdings if (opening := _opening(each, span, proof))
    }
    opened = [each for each in holdings if each.account in openings]
    moving = [each for each in opened if each.last]

    first = span.start
    if period.first is None and not period.since:
        earliest = [each.following.slot for each in moving if each.following]
        first = min([*earliest, *proof.slots[:1], span.stop])
    within = first in proof.slots and span.stop - 1 in proof.slots
    # With no line and no proof, old balances say nothing of this range.
    told = bool(moving) or (span.stop - 1 in proof.slots and any(p for _, p in openings.values()))

    def after(each: Holding, name: str) -> int:
        seen = getattr(each, name)
        return int(seen.amount) if seen else openings[each.account][0]

    summary = found | {
        "address": address,
        "mint": asset,
        "decimals": decimals_of(asset, holdings),
        "from_slot": first if first < span.stop else None,
        "to_slot": span.stop - 1 if first < span.stop else None,
        "opening": sum(amount for amount, _ in openings.values()) if told else None,
        "closing": sum(after(each, "last") for each in opened) if told else None,
        "lower_bound": is_lower_bound(address, asset, holdings),
        "complete": bool(span.as_asked and within and told)
        # One that was last seen empty is like one never seen, unless it is known not to be.
        and all(proven or (proven is None and not amount) for amount, proven in openings.values()),
    }
    held = {each.account: after(each, "passed") for each in opened}
    return Book(db, address, asset, span, summary, held, [m.account for m in moving], after_id)


def _opening(holding: Holding, span: Span, proof: Proof) -> tuple[int, bool | None] | None:
    """The last balance seen, so that whatever happened since shows; and whether it is right,
    if that is known."""
    end = span.stop - 1
    known = holding.known(end, proof)
    ahead = holding.following if holding.last else known if end in proof.slots else None
    if seen := holding.last_seen(end) or ahead:
        return seen.amount, known.amount == seen.amount if known else None
    return None
