"""An address's balance of each asset, as far as its balance changes prove it."""

from itertools import groupby
from operator import attrgetter
from typing import Annotated

from fastapi import APIRouter, Path, Query
from pydantic import BaseModel, Field

from prism_api.completeness import Complete, claim_on, with_range
from prism_api.database import Db, Row
from prism_api.http.cursors import decode_cursor, encode_cursor
from prism_api.http.errors import BadInput
from prism_api.http.inputs import Address, Height
from prism_api.http.parameters import ListReply
from prism_api.periods import Period
from prism_api.solana.asset_queries import OfMint
from prism_api.solana.holdings import MAX_ACCOUNTS, Holding, Proof, read_chain, read_holdings
from prism_core.chain import MAX_HEIGHT, SOL, SOL_DECIMALS
from prism_decode.projections.balance_changes import PROJECTION
from prism_domain.ledger.fields import Digits
from prism_domain.tables import balance_changes

router = APIRouter(tags=["Statements"])

Holder = Annotated[Address, Path(description="A wallet, or one token account")]
LowerBound = Annotated[
    bool,
    Field(description="A wallet's token: it may have more, in token accounts that never moved"),
]


class AccountBalance(BaseModel):
    account: str
    balance: Digits | None = Field(description="Null if a change may have gone unseen")
    last_seen: Digits | None = Field(description="After its last stored change up to the slot")
    last_seen_slot: int | None


class Balance(BaseModel):
    mint: str = Field(description="An address, or `SOL`")
    decimals: int | None = Field(description="Null if it never moved")
    balance: Digits | None = Field(description="In the smallest unit. Null if unknown, never 0")
    lower_bound: LowerBound
    accounts: list[AccountBalance] = Field(description="Those that have moved")


class Balances(Complete, ListReply):
    """SOL first, then tokens by mint."""

    address: str
    slot: int | None = Field(
        description="The balances are those after it; null if none is complete"
    )
    data: list[Balance]
    next_cursor: str | None = Field(description=f"Set past {MAX_ACCOUNTS:,} token accounts")


@router.get("/api/addresses/{address}/balances", response_model=Balances)
async def list_balances(
    db: Db,
    address: Holder,
    slot: Annotated[Height | None, Query(description="After this slot; else the latest")] = None,
    mint: OfMint = None,
    finalized: Annotated[bool | None, Query(description="`true`: no later than finality")] = None,
    cursor: Annotated[str | None, Query(max_length=300, description="A `next_cursor`")] = None,
) -> Row:
    """What an address holds of each asset. Its balance changes must be kept: watch it."""
    chain, after = await read_chain(db), ""
    if cursor is not None:
        key = balance_changes.c.slot, balance_changes.c.mint
        pinned, after = map(str, decode_cursor(f"balances {address}", cursor, key))
        slot = int(pinned)
    period = Period(last=chain["complete_through"] if slot is None else slot, final=only(finalized))
    period = await period.narrowed(db)
    at = MAX_HEIGHT if period.last is None else period.last

    async def read() -> Row:
        slots = range(at + 1, at + 1)
        found = await read_holdings(db, address, slots, mint, after)
        if len(found) > MAX_ACCOUNTS and not mint and not after:  # SOL may sort past them
            return {"found": found, "sol": await read_holdings(db, address, slots, SOL)}
        return {"found": found, "sol": [each for each in found if each.asset == SOL]}

    page = await with_range(db, read, period, claim_on(db, period, [PROJECTION], address))
    proof = Proof.of(page, chain["retained_from"])
    held = {asset: list(of) for asset, of in groupby(page["found"], attrgetter("asset"))}
    cursor = None
    if len(page["found"]) > MAX_ACCOUNTS:
        if len(held) > 1:
            held.popitem()  # the next page has it whole
        cursor = None if mint else encode_cursor(f"balances {address}", [max(at, 0), max(held)])
    held.pop(SOL, None)
    if not after and mint in (None, SOL):
        held = {SOL: page["sol"]} | held
    elif mint:
        held.setdefault(mint, [])
    data = [_balance(address, asset, accounts, at, proof) for asset, accounts in held.items()]
    stated = None if period.last is None or period.last < 0 else period.last
    return page | {"address": address, "slot": stated, "data": data, "next_cursor": cursor}


def only(finalized: bool | None) -> bool | None:
    if finalized is False:
        raise BadInput("finalized", "can only be true here: a balance rests on all earlier blocks")
    return finalized


def is_lower_bound(address: str, asset: str, holdings: list[Holding]) -> bool:
    return asset != SOL and [each.account for each in holdings] != [address]


def decimals_of(asset: str, holdings: list[Holding]) -> int | None:
    if asset == SOL:
        return SOL_DECIMALS
    seen = (each.before or each.following or each.carried for each in holdings)
    return next((one.decimals for one in seen if one), None)


def _balance(address: str, asset: str, holdings: list[Holding], slot: int, proof: Proof) -> Row:
    accounts, amounts, doubted = [], [], len(holdings) > MAX_ACCOUNTS
    for holding in holdings:
        seen = holding.last_seen(slot)
        known = holding.known(slot, proof) if slot in proof.slots else None
        if known:
            amounts.append(known.amount)
        elif seen and seen.amount:  # one that was last seen empty is like one never seen
            doubted = True
        accounts.append(
            {"account": holding.account, "balance": known and known.amount}
            | {"last_seen": seen and seen.amount, "last_seen_slot": seen and seen.slot}
        )
    return {
        "mint": asset,
        "decimals": decimals_of(asset, holdings),
        "balance": sum(amounts) if amounts and not doubted else None,
        "lower_bound": is_lower_bound(address, asset, holdings),
        "accounts": accounts,
    }
