"""Fee payers' balances."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Path
from sqlalchemy import select

from prism_api.database import Db, Row
from prism_api.http.errors import documented
from prism_api.http.inputs import Address
from prism_api.solana.models import Account
from prism_domain.tables import accounts

router = APIRouter(tags=["Accounts"])


@router.get(
    "/api/accounts/{pubkey}",
    response_model=Account,
    responses=documented(404, "The account has paid for no indexed transaction"),
)
async def get_account(db: Db, pubkey: Annotated[Address, Path()]) -> Row:
    """An account's balance after the latest transaction that it paid for."""
    found = await db.rows(select(accounts).where(accounts.c.pubkey == pubkey))
    if not found:
        raise HTTPException(404, "account not found")
    return found[0]
