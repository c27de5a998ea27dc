"""The fields of Solana's transfers and payments."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field

from prism_domain.ledger.fields import Digits, Finalized, Received

BlockTime = Annotated[datetime | None, Field(description="Null if the node gave none")]
CleanMemo = Annotated[str, Field(description="UTF-8, with bad bytes replaced and NULs removed")]
ExactBytes = Annotated[
    str | None, Field(description="The exact bytes, when they differ from `memo`")
]
ID_MEANS = "Sorts in chain order, and is the same after a rebuild"


class OfTransaction(BaseModel):
    signature: str
    slot: int
    tx_index: int = Field(description="The transaction's place in its block, votes counted")
    finalized: Finalized
    created_at: Received


class AssetTransfer(OfTransaction):
    """One SOL or token transfer in a successful transaction."""

    id: Digits = Field(description=ID_MEANS)
    ordinal: int = Field(description="Counts the transaction's transfers from 0")
    block_time: BlockTime
    source: str = Field(description="For a token, a token account")
    destination: str = Field(description="For a token, a token account")
    source_owner: str | None = Field(description="The owning wallet; null if unknown")
    destination_owner: str | None = Field(description="The owning wallet; null if unknown")
    sender: str | None = Field(description="The wallet that paid: the same as `source_owner`")
    mint: str = Field(description="An address, `SOL`, or `unknown` for an unidentified token")
    amount: Digits = Field(description="What the instruction states, in the smallest unit")
    received: Digits | None = Field(description="Less any Token-2022 fee; null if unknown")
    decimals: int | None = Field(description="Null if unknown")


class PaymentMemo(BaseModel):
    """Anyone can write one: treat it as untrusted text."""

    memo: CleanMemo
    memo_hex: ExactBytes


class Payment(AssetTransfer):
    """A transfer into a wallet."""

    memos: list[PaymentMemo] = Field(description="All of its transaction's, in execution order")
    references: list[str] | None = Field(
        description="Solana Pay's: the instruction's extra accounts. Null if not looked for"
    )
