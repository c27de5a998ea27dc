"""Memos, by their exact bytes or by how they start."""

from typing import Annotated

from fastapi import APIRouter, Query

from prism_api.database import Db, Row
from prism_api.http.inputs import MemoText
from prism_api.http.paging import Listing, Page, Paging, read_page
from prism_api.solana.memo_queries import MEMO_ROWS, ExactMemo, memo_is, memo_starts_with
from prism_api.solana.models import Memo
from prism_api.solana.periods import SolanaPeriod
from prism_domain.tables import memos

router = APIRouter(tags=["Memos"])


class MemoPage(Page[Memo]):
    """Newest first."""


@router.get("/api/memos", response_model=MemoPage)
async def list_memos(
    db: Db,
    paging: Paging,
    period: SolanaPeriod,
    exact: ExactMemo,
    prefix: Annotated[
        MemoText | None, Query(description="Memos that start with this text; no wildcards")
    ] = None,
) -> Row:
    """Memos of successful and failed transactions, newest first."""
    period = await period.narrowed(db)
    conditions = period.on(memos)
    if exact:
        conditions += memo_is(exact)
    if prefix:
        conditions += memo_starts_with(prefix)
    listing = Listing(
        "memos",
        ("slot", "tx_index", "ordinal"),
        period.split(MEMO_ROWS.where(*conditions)),
        all_rows_of=() if conditions else [memos],
    )
    return await read_page(db, listing, paging)
