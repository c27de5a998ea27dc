"""What an address sent and received."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query

from prism_api.database import Db, Row
from prism_api.http.inputs import Address
from prism_api.http.paging import Listing, Page, Paging, read_page
from prism_api.solana.asset_queries import KEY, OfMint, Side, of_mint, touching
from prism_api.solana.periods import SolanaPeriod
from prism_domain.ledger.solana import AssetTransfer
from prism_domain.ledger.solana_payments import transfer_rows
from prism_domain.tables import asset_transfers

router = APIRouter(tags=["Payments"])

_SIDES: dict[str | None, list[Side]] = {
    "in": ["destination"],
    "out": ["source"],
    None: ["destination", "source"],
}


class AssetTransferPage(Page[AssetTransfer]):
    """Newest first."""


@router.get("/api/addresses/{address}/transfers", response_model=AssetTransferPage)
async def list_address_transfers(
    db: Db,
    address: Annotated[Address, Path(description="A wallet, or one token account")],
    paging: Paging,
    period: SolanaPeriod,
    direction: Annotated[Literal["in", "out"] | None, Query(description="Both if absent")] = None,
    mint: OfMint = None,
) -> Row:
    """SOL and token transfers from or to an address, newest first."""
    period = await period.narrowed(db)
    rows = transfer_rows().where(*period.on(asset_transfers), *of_mint(mint))
    branches = period.split(*map(rows.where, touching([address], *_SIDES[direction])))
    return await read_page(db, Listing("address transfers", KEY, branches), paging)
