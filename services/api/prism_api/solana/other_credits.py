"""What raised a wallet's balance with no transfer, so that "not paid" tells the whole truth."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import func, select

from prism_api.completeness import claim_on, with_range
from prism_api.database import Database, Row
from prism_api.http.paging import Listing
from prism_api.periods import Period
from prism_api.solana.asset_queries import KEY
from prism_core.chain import MAX_HEIGHT, SOL
from prism_decode.projections.balance_changes import PROJECTION
from prism_domain.ledger.fields import Digits, Finalized
from prism_domain.ledger.finality import finalized
from prism_domain.ledger.solana import PaymentMemo
from prism_domain.ledger.solana_payments import memos_of, same_transaction, sequence_of
from prism_domain.tables import balance_changes

MAX_CREDITS = 100
NOT_KEPT = dict.fromkeys(("other_credits", "other_credits_from", "other_credits_through"))


class OtherCredit(BaseModel):
    """A rise that no transfer explains: CloseAccount, a nonce withdrawal, MintTo, a program."""

    id: Digits = Field(description="That of its balance change")
    signature: str
    slot: int
    tx_index: int
    block_time: datetime | None
    finalized: Finalized
    account: str = Field(description="For a token, a token account")
    mint: str = Field(description="An address, or `SOL`")
    decimals: int
    amount: Digits = Field(description="The rise, less what the transaction's transfers brought")
    memos: list[PaymentMemo]


class OtherCredits(BaseModel):
    other_credits: list[OtherCredit] | None = Field(
        description=f"The newest {MAX_CREDITS}, whatever `memo`, `reference` and the page. Null if "
        "the wallet's balance changes were not kept anywhere in the range that was asked for"
    )
    other_credits_from: int | None = Field(description="It can be later than `complete_from`")
    other_credits_through: int | None = Field(description="From there to here, none is missing")


async def read_other_credits(
    db: Database, to: str, period: Period, mint: str | None, paid_through: int
) -> Row:
    """`paid_through` tells a range that has ended from one that has yet to reach the period."""
    row, other = balance_changes.c, balance_changes.alias()
    asset = func.coalesce(row.mint, SOL)
    credits = select(
        *row[("id", "signature", *KEY, "block_time", "account", "decimals")],
        asset.label("mint"),
        row.other_credit.label("amount"),
        finalized(balance_changes),
        memos_of(balance_changes),
    ).where(
        row.other_credit.is_not(None),
        sequence_of(balance_changes).is_not(None),
        *period.on(balance_changes),
        *([asset == mint] if mint else []),
    )
    # A token account that changes owner is no richer for it.
    handed_over = select(other.c.mint).where(
        *same_transaction(other, balance_changes), other.c.ordinal == row.ordinal - 1
    )
    as_account = credits.where(
        row.account == to,
        row.mint.is_not(None),
        row.owner.is_distinct_from(to),
        row.mint.is_distinct_from(handed_over.scalar_subquery()),
    )
    branches = period.split(credits.where(row.owner == to), as_account)
    merged = Listing("", KEY, branches).first(MAX_CREDITS + 1)
    newest = select(merged).order_by(*(merged.c[name].desc() for name in KEY))

    async def read() -> Row:
        return {"rows": await db.rows(newest.limit(MAX_CREDITS + 1))}

    found = await with_range(db, read, period, claim_on(db, period, [PROJECTION], to))
    rows, first, last = found["rows"], found["complete_from"], found["complete_through"]
    asked = range(period.first or 0, 1 + (MAX_HEIGHT if period.last is None else period.last))
    if first is None or asked.stop <= first or last < min(asked.start, paid_through):
        return NOT_KEPT | {"other_credits": rows[:MAX_CREDITS] or None}
    if len(rows) > MAX_CREDITS:
        first = max(first, rows.pop()["slot"] + 1)
    return {"other_credits": rows, "other_credits_from": first, "other_credits_through": last}
