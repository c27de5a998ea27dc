"""An entry: one movement of one asset of a watched wallet. See docs/ledger.md."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field
from sqlalchemy import Select, false, func, select

from prism_domain.ledger.fields import Finalized, Signed
from prism_domain.ledger.solana import BlockTime, PaymentMemo
from prism_domain.tables import entries, holdings

Kind = Literal["transfer", "fee", "reward", "other", "unexplained"]
TRANSFER: Kind = "transfer"
FEE: Kind = "fee"
REWARD: Kind = "reward"
OTHER: Kind = "other"
UNEXPLAINED: Kind = "unexplained"

AFTER_TRANSACTIONS = 2**31 - 1
"""The `tx_index` of an entry that comes at its block's end."""

TOKEN_ACCOUNTS = "token accounts"
"""Stands for every mint of which a Solana wallet has no account, so its balance is always 0."""


class Holding(NamedTuple):
    wallet: str
    asset: str
    account: str
    """On Solana, the token account. Otherwise the wallet."""


class Entry(BaseModel):
    """One movement of one asset of a watched wallet."""

    id: str = Field(description="The same in events, after a rebuild, and if a reorg moves it")
    chain: Annotated[str, Field(description="`solana`, or `evm-` and the chain's id")]
    wallet: str
    account: str = Field(description="On Solana, the token account. Otherwise the wallet")
    asset: str = Field(description="`native`, a mint or a contract")
    decimals: int | None = Field(description="Null if unknown, as for an ERC-20 token")
    change: Signed = Field(description="In the smallest unit")
    kind: Kind = Field(
        description="`other`: a transaction did it, by means that Prism does not name. "
        "`unexplained`: the node's balance moved, and no transaction shows why"
    )
    height: int = Field(description="The slot, or the block's number")
    since: int | None = Field(description="An unexplained change came after this height")
    block_time: BlockTime
    transaction: str | None = Field(description="Its signature or hash, if it has one")
    counterparty: str | None
    memos: list[PaymentMemo]
    references: list[str] | None = Field(description="Solana Pay's. Null if not looked for")
    finalized: Finalized
    payment: str | None = Field(description="The `id` of the payment that this is")
    credit: bool = Field(description="New money that is no payment, which gives `credit.finalized`")
    replaces: str | None = Field(
        description="The entry that had this money, while only a balance showed it"
    )
    spam: bool = Field(description="The token logs transfers and moves nothing, or has no balances")


def entry_rows() -> Select[Any]:
    """A row that changes nothing is no entry. It only keeps its transaction, or awaits a figure."""
    spam = select(holdings.c.spam).where(holdings.c.id == entries.c.holding).scalar_subquery()
    return select(entries, func.coalesce(spam, false()).label("spam")).where(entries.c.change != 0)


@dataclass(slots=True)
class Draft:
    """An entry on its way to the table, whose columns these are."""

    height: int
    tx_index: int
    wallet: str
    asset: str
    account: str
    kind: Kind
    stated: int | None
    """None if only the node's balances can tell."""
    block_time: datetime | None
    transaction: str | None = None
    success: bool | None = None
    decimals: int | None = None
    counterparty: str | None = None
    payment: str | None = None
    credit: bool = False
    balance: int | None = None
    memos: list[Any] = field(default_factory=list)
    references: list[str] | None = field(default_factory=list)
    held: bool = True
    """False where the block does not show the account's balance, so no statement can have it."""
    ordinal: int = 0
    id: str = ""


def entry_id(*parts: object) -> str:
    return f"ent_{sha256('|'.join(map(str, parts)).encode()).hexdigest()[:32]}"


def number(chain_id: int, drafts: Iterable[Draft]) -> None:
    """Takes them in execution order. An id holds nothing that a reorg or a repair can shift."""
    places, alike = Counter[object](), Counter[object]()
    for draft in drafts:
        place = draft.height, draft.tx_index, draft.wallet
        places[place] += 1
        what = (draft.transaction or draft.payment, draft.wallet, draft.asset, draft.account)
        how = (draft.kind, draft.credit, draft.payment is not None, draft.counterparty)
        alike[draft.height, what, how] += 1
        draft.ordinal = places[place]  # 0 is for what lies unexplained before the transaction
        draft.id = entry_id(chain_id, *what, *how, alike[draft.height, what, how])
