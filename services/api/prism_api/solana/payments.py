"""Transfers into a wallet, with their memos and the range in which none is missing."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from sqlalchemy import Select, false, func, select, true

from prism_api.completeness import Complete, claim_on, with_range
from prism_api.conditions import within
from prism_api.database import Database, Db, Row
from prism_api.http.inputs import Address
from prism_api.http.keys import private_refusal
from prism_api.http.paging import Listing, Page, Paging, read_page
from prism_api.periods import Period
from prism_api.solana.asset_queries import KEY, OfMint, has_memo, of_mint, touching
from prism_api.solana.memo_queries import ExactMemo, memo_is
from prism_api.solana.other_credits import NOT_KEPT, OtherCredits, read_other_credits
from prism_api.solana.periods import SolanaPeriod
from prism_decode.projections import PROJECTIONS
from prism_decode.projections.transfer_references import PROJECTION as REFERENCES
from prism_domain.ledger.solana import Payment
from prism_domain.ledger.solana_payments import payment_rows, same_transaction
from prism_domain.tables import asset_transfers, memos, transfer_references

router = APIRouter(tags=["Payments"])

_PROBED_ROWS = (100, 1000)
_READ = [
    projection for projection in PROJECTIONS if projection.table in ("asset_transfers", "memos")
]


class PaymentPage(OtherCredits, Complete, Page[Payment]):
    """Newest first."""


@router.get("/api/payments", response_model=PaymentPage)
async def list_payments(
    request: Request,
    db: Db,
    to: Annotated[Address, Query(description="The receiving wallet, or one token account")],
    paging: Paging,
    period: SolanaPeriod,
    exact: ExactMemo,
    mint: OfMint = None,
    reference: Annotated[
        Address | None, Query(description="Solana Pay's: an extra account of the transfer")
    ] = None,
) -> Row:
    """Successful SOL and token transfers into a wallet, newest first."""
    period = await period.narrowed(db)
    if reference:
        branches = period.split(_by_reference(reference, to, period, exact, mint))
    else:
        branches = await _branches(db, to, period, exact, mint)
    listing = Listing("payments", KEY, branches)
    needed = [*_READ, REFERENCES] if reference else _READ
    page = await with_range(
        db, lambda: read_page(db, listing, paging), period, claim_on(db, period, needed, to)
    )
    if private_refusal(request):  # only a watched wallet has other credits
        return page | NOT_KEPT
    # Afterwards, so that their range ends no earlier than the page's.
    return page | await read_other_credits(db, to, period, mint, page["complete_through"] or 0)


def _by_reference(
    reference: str, to: str, period: Period, exact: bytes | None, mint: str | None
) -> Select[Any]:
    listed, sides = transfer_references, touching([to], "destination")
    found = select(asset_transfers).where(
        *(asset_transfers.c[name] == listed.c[name] for name in KEY),
        func.coalesce(sides[0] | sides[1], false()),  # which no index of the wallet's can serve
        *period.on(asset_transfers),
        *of_mint(mint),
        *([has_memo(memo_is(exact))] if exact else []),
    )
    paid = found.correlate(listed).offset(0).lateral()
    rows = payment_rows(paid).select_from(listed.join(paid, true()))
    # With the reference's own key, its index gives the order, and a common one stops at a page.
    rest = (column for name, column in rows.selected_columns.items() if name not in KEY)
    return rows.with_only_columns(*listed.c[KEY], *rest).where(
        listed.c.reference == reference, *within(listed.c.slot, period.first, period.last)
    )


async def _branches(
    db: Database, to: str, period: Period, exact: bytes | None, mint: str | None
) -> list[Select[Any]]:
    conditions = period.on(asset_transfers) + of_mint(mint)
    sides = touching([to], "destination")
    if exact and await _memo_is_rarer(db, exact, to, period):
        carriers = _carriers(exact, period).distinct().subquery()
        found = select(asset_transfers).where(
            *same_transaction(asset_transfers, carriers), sides[0] | sides[1], *conditions
        )
        # OFFSET keeps the planner from starting at the wallet after all.
        paid = found.correlate(carriers).offset(0).lateral()
        return [payment_rows(paid).select_from(carriers.join(paid, true()))]
    conditions += [has_memo(memo_is(exact))] if exact else []
    return period.split(*(payment_rows().where(side, *conditions) for side in sides))


def _carriers(exact: bytes, period: Period) -> Select[Any]:
    slots = within(memos.c.slot, period.first, period.last)
    return select(memos.c.slot, memos.c.tx_index).where(*memo_is(exact), *slots)


async def _memo_is_rarer(db: Database, exact: bytes, to: str, period: Period) -> bool:
    """Counted, not estimated: statistics know nothing of a wallet that got busy today."""
    slots = within(asset_transfers.c.slot, period.first, period.last)
    keys = select(*asset_transfers.c[KEY]).where(*slots)
    by_memo = Listing("", KEY[:2], [_carriers(exact, period)])
    by_wallet = Listing("", KEY, [keys.where(side) for side in touching([to], "destination")])
    for cap in _PROBED_ROWS:
        for listing in (by_memo, by_wallet):
            if await db.value(select(func.count()).select_from(listing.first(cap))) < cap:
                return listing is by_memo
    return False
