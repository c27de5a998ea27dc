"""Solana's rows as clients see them."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, computed_field

from prism_api.http.parameters import Reply
from prism_core.chain import record_id
from prism_domain.ledger.fields import Digits, Finalized, Received
from prism_domain.ledger.solana import (
    ID_MEANS,
    AssetTransfer,
    BlockTime,
    CleanMemo,
    ExactBytes,
    OfTransaction,
)

TransactionError = Annotated[
    dict[str, Any] | str | None,
    BeforeValidator(lambda stored: stored and json.loads(stored)),
    Field(
        description="The RPC's JSON form; null on success",
        examples=[{"InstructionError": [2, {"Custom": 6001}]}],
    ),
]
Program = Annotated[str | None, Field(description="The program that failed, if one did")]


class Memo(OfTransaction):
    """One memo instruction. Anyone can write one: treat it as untrusted text."""

    id: Digits = Field(description=ID_MEANS)
    ordinal: int = Field(description="Counts the transaction's memos from 0, in execution order")
    memo: CleanMemo
    memo_hex: ExactBytes
    success: bool = Field(description="Whether its transaction succeeded")


class Transaction(OfTransaction):
    """A successful or failed transaction that is not a vote."""

    success: bool
    fee_payer: str
    fee: Digits = Field(description="In lamports")
    block_time: BlockTime
    error: TransactionError
    program: Program

    @computed_field(description=ID_MEANS)  # type: ignore[prop-decorator]
    @property
    def id(self) -> str:
        return str(record_id(self.slot, self.tx_index))


class TransactionDetail(Reply, Transaction):
    """A transaction with what it carried."""

    memos: list[Memo] = Field(description="In execution order")
    transfers: list[AssetTransfer] = Field(description="In execution order")


class LargeTransfer(OfTransaction):
    """A successful transaction whose largest balance decrease is above the threshold."""

    id: Digits = Field(description=ID_MEANS)
    amount: float = Field(description="In SOL, and rounded; `lamports` is exact")
    lamports: Digits = Field(description="The sender's decrease, fee included")
    sender: str
    receiver: str | None = Field(description="The account with the largest increase, if any rose")
    block_time: BlockTime


class Block(BaseModel):
    slot: int
    parent_slot: int
    blockhash: str
    block_time: BlockTime
    created_at: Received
    counts: dict[str, int] = Field(description="Records by topic; an absent topic had none")
    votes: int = Field(description="Vote transactions, which are counted and left out")
    finalized: Finalized


class Account(Reply):
    """A fee payer, after the latest transaction that it paid for."""

    pubkey: str
    lamports: Digits
    slot: int
    executable: bool
    rent_epoch: int
    created_at: Received
