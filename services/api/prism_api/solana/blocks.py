"""Solana's blocks, with how many records each gave."""

from fastapi import APIRouter
from sqlalchemy import select

from prism_api.database import Db, Row
from prism_api.http.paging import Listing, Page, Paging, read_page
from prism_api.solana.models import Block
from prism_api.solana.periods import SolanaPeriod
from prism_domain.ledger.finality import finalized
from prism_domain.tables import blocks

router = APIRouter(tags=["Index"])


class BlockPage(Page[Block]):
    """Newest first."""


@router.get("/api/blocks", response_model=BlockPage)
async def list_blocks(db: Db, paging: Paging, period: SolanaPeriod) -> Row:
    """Indexed blocks, newest first."""
    period = await period.narrowed(db)
    conditions = period.on(blocks)
    rows = select(blocks, finalized(blocks)).where(*conditions)
    listing = Listing(
        "blocks", ("slot",), period.split(rows), all_rows_of=() if conditions else [blocks]
    )
    return await read_page(db, listing, paging)
