"""A statement's lines: each balance change, and whatever lies unexplained between two of them."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field
from sqlalchemy import FromClause, Select, Text, case, func, literal, literal_column, select, true
from sqlalchemy.dialects.postgresql import ARRAY

from prism_api.database import Row
from prism_api.solana.holdings import first_id
from prism_core.chain import record_id
from prism_domain.ledger.fields import Digits, Finalized
from prism_domain.ledger.finality import finalized
from prism_domain.ledger.solana import BlockTime, PaymentMemo
from prism_domain.ledger.solana_payments import memos_of, same_transaction
from prism_domain.tables import (
    asset_transfers,
    balance_changes,
    failed_transactions,
    transactions,
)

Signed = Annotated[str, Field(pattern=r"^-?\d+$"), BeforeValidator(lambda number: str(int(number)))]
_ASSET = func.coalesce(balance_changes.c.mint, literal_column("'SOL'"))  # as its index has it


class Line(BaseModel):
    kind: Literal["change", "unexplained"] = Field(
        description="`unexplained`: the next change starts from another balance than the last one "
        "left. Such a line has that next change's slot and time, and no transaction"
    )
    signature: str | None
    slot: int
    tx_index: int | None
    block_time: BlockTime
    success: bool | None
    finalized: Finalized
    account: str = Field(description="For a token, a token account")
    pre: Digits = Field(description="The account's balance before")
    post: Digits = Field(description="The account's balance after")
    change: Signed = Field(description="`post` less `pre`, so with any fee")
    balance: Digits = Field(description="`opening` plus every line so far")
    fee: Digits = Field(description="The part of a fall in SOL that is the transaction's fee")
    counterparties: list[str] = Field(description="The wallets at the other end of its transfers")
    memos: list[PaymentMemo]


def changes_query(
    address: str, asset: str, accounts: list[str], slots: range, after_id: int, limit: int
) -> Select[Any]:
    """The next changes of these accounts, oldest first."""
    row = balance_changes.c
    each = func.unnest(literal(accounts, ARRAY(Text))).table_valued("account").render_derived()
    start = max(first_id(slots.start), after_id + 1)
    of_one = (
        select(balance_changes)
        .where(row.account == each.c.account, _ASSET.in_([asset]))
        .where(literal(address).in_([row.account, row.owner]))
        .where(row.id >= start, row.id < first_id(slots.stop))
        .where(row.slot >= start // record_id(1, 0), row.slot < slots.stop)
        .order_by(row.id)
        .limit(limit)
        .lateral()
    )
    merged = select(of_one).select_from(each.join(of_one, true()))
    page = merged.order_by(of_one.c.id).limit(limit).subquery()
    return select(
        page,
        finalized(page),
        memos_of(page),
        _fee(page).label("fee"),
        _counterparties(page).label("counterparties"),
    ).order_by(page.c.id)


def _fee(change: FromClause) -> Any:
    paid = (
        select(table.c.fee)
        .where(*same_transaction(table, change), table.c.fee_payer.concat("") == change.c.account)
        .scalar_subquery()
        for table in (transactions, failed_transactions)
    )
    return case((change.c.mint.is_(None), func.coalesce(*paid, 0)), else_=0)


def _counterparties(change: FromClause) -> Any:
    moved, account = asset_transfers.c, change.c.account
    other = case(
        (moved.source == account, func.coalesce(moved.destination_owner, moved.destination)),
        (moved.destination == account, func.coalesce(moved.source_owner, moved.source)),
    )
    found = select(func.array_agg(other.distinct())).where(
        *same_transaction(asset_transfers, change),
        moved.mint.is_not_distinct_from(change.c.mint),
        other.is_not(None),
    )
    return found.scalar_subquery()


def lines_of(changes: Iterable[Row], held: dict[str, int]) -> Iterator[Row]:
    """`held` is each account's balance before the first, and is kept up to date."""
    total = sum(held.values())
    for change in changes:
        account, pre, post = change["account"], int(change["pre"]), int(change["post"])
        if (left := held[account]) != pre:
            total += pre - left
            yield (
                change
                | {"kind": "unexplained", "pre": left, "post": pre, "change": pre - left}
                | {"balance": total, "fee": 0, "counterparties": [], "memos": []}
                | dict.fromkeys(("signature", "tx_index", "success"))
            )
        held[account], total = post, total + post - pre
        found = {"kind": "change", "change": post - pre, "balance": total}
        yield change | found | {"counterparties": change["counterparties"] or []}
