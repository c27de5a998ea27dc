"""What a client of /api/stream asked for: the lists' filters, applied in memory."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Query
from pydantic import BaseModel

from prism_api.database import Row
from prism_api.http.errors import BadInput
from prism_api.http.inputs import Address, Coins, MemoText, base_units
from prism_api.solana.memos import ExactMemo, Memo
from prism_api.solana.payments import OfMint
from prism_api.solana.routes import LargeTransfer
from prism_api.stream.source import Message
from prism_core.chain import SOL_DECIMALS
from prism_domain.ledger.solana import Payment

KINDS: dict[str, type[BaseModel]] = {"payment": Payment, "memo": Memo, "transfer": LargeTransfer}


@dataclass(frozen=True)
class RowFilter:
    kinds: frozenset[str]
    to: str | None = None
    memo: bytes | None = None
    mint: str | None = None
    prefix: bytes = b""
    min_lamports: int = 0
    sender: str | None = None
    receiver: str | None = None

    def wants(self, message: Message) -> bool:
        row = message.row
        if message.name not in self.kinds:
            return False
        if message.name == "payment":
            return (
                self.to in (row["destination_owner"], row["destination"])
                and self.mint in (None, row["mint"])
                and (self.memo is None or self.memo in map(_exact, row["memos"]))
            )
        if message.name == "memo":
            exact = _exact(row)
            return self.memo in (None, exact) and exact.startswith(self.prefix)
        return (
            row["lamports"] >= self.min_lamports
            and self.sender in (None, row["sender"])
            and self.receiver in (None, row["receiver"])
        )


def _exact(memo: Row) -> bytes:
    return bytes.fromhex(memo["memo_hex"]) if memo["memo_hex"] else str(memo["memo"]).encode()


_EVENTS = (
    "Any of payment, memo and transfer, with commas between."
    " By default payment when `to` is given, else memo,transfer"
)


async def _row_filter(
    exact: ExactMemo,
    events: Annotated[str | None, Query(max_length=100, description=_EVENTS)] = None,
    to: Annotated[Address | None, Query(description="Payments into this wallet")] = None,
    mint: OfMint = None,
    prefix: Annotated[MemoText | None, Query(description="Memos that start with this")] = None,
    min_amount: Annotated[Coins | None, Query(description="Transfers of this many SOL up")] = None,
    sender: Annotated[Address | None, Query(description="Transfers from this account")] = None,
    receiver: Annotated[Address | None, Query(description="Transfers to this account")] = None,
) -> RowFilter:
    if events is None:
        events = "payment" if to else "memo,transfer"
    kinds = frozenset(name.strip() for name in events.lower().split(","))
    if not kinds <= KINDS.keys():
        raise BadInput("events", "must be payment, memo or transfer, with commas between")
    if "payment" in kinds and not to:
        raise BadInput("to", "is required for payment events")
    # Ignoring a filter would send the client events that it believes to be excluded.
    for name, value, filtered in (
        ("to", to, ["payment"]),
        ("mint", mint, ["payment"]),
        ("memo", exact, ["payment", "memo"]),
        ("prefix", prefix, ["memo"]),
        ("min_amount", min_amount, ["transfer"]),
        ("sender", sender, ["transfer"]),
        ("receiver", receiver, ["transfer"]),
    ):
        if value is not None and kinds.isdisjoint(filtered):
            raise BadInput(name, f"applies only to {' and '.join(filtered)} events")
    least = base_units(min_amount, SOL_DECIMALS) if min_amount else 0
    return RowFilter(kinds, to, exact, mint, (prefix or "").encode(), least, sender, receiver)


Wanted = Annotated[RowFilter, Depends(_row_filter)]
