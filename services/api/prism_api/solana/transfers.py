"""Large SOL transfers."""

from typing import Annotated

from fastapi import APIRouter, Query
from sqlalchemy import Numeric, literal, select

from prism_api.conditions import matching
from prism_api.database import Db, Row
from prism_api.http.inputs import Address, Coins, base_units
from prism_api.http.paging import Listing, Page, Paging, read_page
from prism_api.solana.models import LargeTransfer
from prism_api.solana.periods import SolanaPeriod
from prism_core.chain import SOL_DECIMALS
from prism_domain.ledger.finality import finalized
from prism_domain.tables import large_transfers

router = APIRouter(tags=["Transfers"])


class LargeTransferPage(Page[LargeTransfer]):
    """Largest first; of equal ones, the newest first."""


@router.get("/api/transfers", response_model=LargeTransferPage)
async def list_transfers(
    db: Db,
    paging: Paging,
    period: SolanaPeriod,
    min_amount: Annotated[Coins | None, Query(description="At least this many SOL")] = None,
    sender: Annotated[Address | None, Query(description="From this account")] = None,
    receiver: Annotated[Address | None, Query(description="To this account")] = None,
) -> Row:
    """Large SOL transfers, largest first."""
    table = large_transfers
    period = await period.narrowed(db)
    conditions = period.on(table) + matching(table, sender=sender, receiver=receiver)
    if min_amount:
        least = base_units(min_amount, SOL_DECIMALS)
        conditions.append(table.c.lamports >= literal(least, Numeric()))
    listing = Listing(
        "transfers",
        ("lamports", "slot", "tx_index"),
        period.split(select(table, finalized(table)).where(*conditions)),
        all_rows_of=() if conditions else [table],
    )
    return await read_page(db, listing, paging)
