"""Solana's rows as clients see them."""

import json
from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, computed_field

from prism_core.chain import record_id

Digits = Annotated[str, Field(pattern=r"^\d+$"), BeforeValidator(lambda number: str(int(number)))]
"""A whole number as a decimal string: JavaScript rounds numbers above 2^53."""

TransactionError = Annotated[
    dict[str, Any] | str | None,
    BeforeValidator(lambda stored: stored and json.loads(stored)),
    Field(
        description="The RPC's JSON form; null on success",
        examples=[{"InstructionError": [2, {"Custom": 6001}]}],
    ),
]
Program = Annotated[str | None, Field(description="The program that failed, if one did")]
Received = Annotated[datetime, Field(description="When Prism received the block")]
BlockTime = Annotated[datetime | None, Field(description="Null if the node gave none")]
_ID = "Sorts in chain order, and is the same after a rebuild"


class Event(BaseModel):
    signature: str
    slot: int
    tx_index: int = Field(description="The transaction's place in its block, votes counted")
    finalized: bool = Field(description="The block is known to be on the finalized chain")
    created_at: Received


class Memo(Event):
    """One memo instruction. Anyone can write one: treat it as untrusted text."""

    id: Digits = Field(description=_ID)
    ordinal: int = Field(description="Counts the transaction's memos from 0, in execution order")
    memo: str = Field(description="UTF-8, with bad bytes replaced and NULs removed")
    memo_hex: str | None = Field(description="The exact bytes, when they differ from `memo`")
    success: bool = Field(description="Whether its transaction succeeded")


class Transaction(Event):
    """A successful or failed transaction that is not a vote."""

    success: bool
    fee_payer: str
    fee: Digits = Field(description="In lamports")
    block_time: BlockTime
    error: TransactionError
    program: Program

    @computed_field(description=_ID)  # type: ignore[prop-decorator]
    @property
    def id(self) -> str:
        return str(record_id(self.slot, self.tx_index))


class TransactionDetail(Transaction):
    """A transaction with what it carried."""

    memos: list[Memo] = Field(description="In execution order")


class LargeTransfer(Event):
    """A successful transaction whose largest balance decrease is above the threshold."""

    id: Digits = Field(description=_ID)
    amount: float = Field(description="In SOL, and rounded; `lamports` is exact")
    lamports: Digits = Field(description="The sender's decrease, fee included")
    sender: str
    receiver: str | None = Field(description="The account with the largest increase, if any rose")
    block_time: BlockTime


class Account(BaseModel):
    """A fee payer, after the latest transaction that it paid for."""

    pubkey: str
    lamports: Digits
    slot: int
    executable: bool
    rent_epoch: int
    created_at: Received
