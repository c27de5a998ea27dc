"""An address's balance of each asset, as far as its accounts' balance changes prove it."""

from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Path, Query
from psycopg.sql import SQL
from pydantic import BaseModel, Field

from prism_api.completeness import Complete, claim_on, with_range
from prism_api.database import Database, Db, Row
from prism_api.http.cursors import decode_cursor, encode_cursor
from prism_api.http.errors import BadInput
from prism_api.http.inputs import Address, Height
from prism_api.http.parameters import ListReply
from prism_api.periods import Period
from prism_api.solana.payments import OfMint
from prism_core.chain import MAX_HEIGHT, SOL, SOL_DECIMALS, SOLANA, record_id
from prism_decode.projections.balance_changes import PROJECTION
from prism_domain.ledger.fields import Digits
from prism_domain.tables import balance_changes
from prism_runtime.postgres.compose import sql

router = APIRouter(tags=["Statements"])

Holder = Annotated[Address, Path(description="A wallet, or one token account")]
LowerBound = Annotated[
    bool,
    Field(description="A wallet's token: it may have more, in token accounts that never moved"),
]

MAX_ACCOUNTS = 2000

# The address is a wallet, which owns token accounts, or is itself the account.
_OF_HOLDING = """balance_changes WHERE account = h.account AND coalesce(mint, 'SOL') = h.asset
    AND %(address)s IN (account, owner)"""

_TOKEN_ACCOUNTS = """
SELECT mint, account FROM balance_changes
WHERE owner = %(address)s AND mint IS NOT NULL AND mint {of_assets}"""
_OWN_ASSETS = """
SELECT coalesce(mint, 'SOL') FROM balance_changes
WHERE account = %(address)s AND coalesce(mint, 'SOL') {of_assets}"""
_NEAREST = """(
SELECT ARRAY[id, {amount}, decimals] FROM {of_holding} AND id {bound}
ORDER BY id {order} LIMIT 1)"""

# The recursions skip through an index from one account to the next, whatever lies between.
_HOLDINGS = """
WITH RECURSIVE owned (asset, account) AS (
    ({token_accounts} ORDER BY 1, 2 LIMIT 1)
    UNION ALL
    SELECT later.* FROM owned, LATERAL (
        ({token_accounts} AND mint = owned.asset AND account > owned.account ORDER BY 2 LIMIT 1)
        UNION ALL
        ({token_accounts} AND mint > owned.asset ORDER BY 1, 2 LIMIT 1)
        LIMIT 1) later
), own (asset) AS (
    ({own_assets} ORDER BY 1 LIMIT 1)
    UNION ALL
    SELECT later.* FROM own, LATERAL (
        {own_assets} AND coalesce(mint, 'SOL') > own.asset ORDER BY 1 LIMIT 1) later
), h AS MATERIALIZED (
    (TABLE owned LIMIT %(most)s)
    UNION SELECT asset, %(address)s FROM own
    UNION (
        SELECT asset, account FROM carried_balances
        WHERE owner = %(address)s AND asset <> 'SOL' AND asset {of_assets}
        ORDER BY 1, 2 LIMIT %(most)s)
    UNION SELECT asset, account FROM carried_balances
        WHERE account = %(address)s AND asset {of_assets}
    ORDER BY 1, 2 LIMIT %(most)s
)
SELECT asset, account, {before} AS before, {following} AS following, {passed} AS passed,
    {last} AS last, carried, proven
FROM h LEFT JOIN LATERAL (
    SELECT ARRAY[(slot << 31) | (tx_index << 13) | ordinal, post, decimals] AS carried, proven
    FROM carried_balances
    WHERE account = h.account AND asset = h.asset AND %(address)s IN (account, owner)
    ORDER BY slot DESC, tx_index DESC, ordinal DESC LIMIT 1) c ON true
ORDER BY 1, 2
"""
_CHAIN = """
SELECT retained_from, complete_through, (
    SELECT height FROM block_checks WHERE chain_id = c.chain_id AND whole
    ORDER BY height DESC LIMIT 1) AS highest
FROM chains c JOIN watermarks USING (chain_id) WHERE chain_id = %(chain)s
"""


class Seen(NamedTuple):
    """A balance that a change shows."""

    id: int
    amount: int
    decimals: int

    @property
    def slot(self) -> int:
        return self.id // record_id(1, 0)


class Proof(NamedTuple):
    """Where the address lacks no balance change."""

    slots: range
    retained_from: int

    @classmethod
    def of(cls, claimed: Row, retained_from: int) -> "Proof":
        first, last = claimed["complete_from"], claimed["complete_through"]
        return cls(range(0) if first is None else range(first, last + 1), retained_from)


@dataclass(frozen=True)
class Holding:
    asset: str
    account: str
    before: Seen | None
    """After the last change before the range."""
    following: Seen | None
    """Before the first change from the range's start on, which may lie past its end."""
    passed: Seen | None
    """After the last change of the range that earlier pages have shown."""
    last: Seen | None
    """After the last change of the range."""
    carried: Seen | None
    """After the last change that retention dropped."""
    proven: bool | None

    def last_seen(self, slot: int) -> Seen | None:
        """Up to that slot, and before `following`."""
        carried, following = self.carried, self.following
        if carried and (carried.slot > slot or (following and following.id <= carried.id)):
            carried = None
        return max(filter(None, (self.before, carried)), default=None)

    def known(self, slot: int, proof: Proof) -> Seen | None:
        """The balance at the range's start, if that is within the proof: only when no
        transaction can have changed it unseen."""
        seen, slots = self.last_seen(slot), proof.slots
        carried_on = seen == self.carried and self.proven and slots.start <= proof.retained_from
        if seen and slots and (seen.slot in slots or carried_on):
            return seen
        return self.following if self.following and self.following.slot in slots else None


async def read_chain(db: Database) -> Row:
    (chain,) = await db.rows(_CHAIN, chain=SOLANA)
    return chain


def first_id(slot: int) -> int:
    """Of that slot's rows. Past the highest slot there can be, it stays a bigint."""
    return record_id(slot, 0) if slot <= MAX_HEIGHT else 2**63 - 1


async def read_holdings(
    db: Database,
    address: str,
    slots: range,
    asset: str | None,
    after_asset: str = "",
    after_id: int = -1,
) -> list[Holding]:
    """By asset and account, and at most one more than MAX_ACCOUNTS."""
    of_assets = SQL("= %(asset)s" if asset else "> %(asset)s")
    nearest: dict[str, Any] = {
        name: sql(
            _NEAREST,
            of_holding=SQL(_OF_HOLDING),
            amount=amount,
            bound=SQL(bound),
            order=SQL("ASC" if amount == "pre" else "DESC"),
        )
        for name, amount, bound in (
            ("before", "post", "< %(start)s"),
            ("following", "pre", ">= %(start)s"),
            ("passed", "post", "BETWEEN %(start)s AND %(passed)s AND %(passed)s >= 0"),
            ("last", "post", ">= %(start)s AND id < %(stop)s AND %(start)s < %(stop)s"),
        )
    }
    query = sql(
        _HOLDINGS,
        token_accounts=sql(_TOKEN_ACCOUNTS, of_assets=of_assets),
        own_assets=sql(_OWN_ASSETS, of_assets=of_assets),
        of_assets=of_assets,
        **nearest,
    )
    ids = {"start": first_id(slots.start), "stop": first_id(slots.stop), "passed": after_id}
    rows = await db.rows(
        query.as_string(), address=address, asset=asset or after_asset, most=MAX_ACCOUNTS + 1, **ids
    )
    seen = (*nearest, "carried")
    for row in rows:
        row.update({name: Seen(*map(int, row[name])) for name in seen if row[name]})
    return [Holding(**row) for row in rows]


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
