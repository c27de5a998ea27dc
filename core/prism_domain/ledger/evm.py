"""The fields of an EVM chain's payments. Hex is in lower case."""

from datetime import datetime

from pydantic import BaseModel, Field

from prism_domain.ledger.evm_payments import KindName
from prism_domain.ledger.fields import Digits, Finalized, Received


class EvmRow(BaseModel):
    chain_id: int
    block_number: int
    finalized: Finalized


class InBlock(EvmRow):
    block_hash: str
    timestamp: datetime = Field(description="The block's")
    created_at: Received


class EvmPayment(InBlock):
    """More than nothing of the chain's own coin, or of a token."""

    id: str = Field(description="It stays the same if a reorg moves the payment to another block")
    kind: KindName
    tx_hash: str | None = Field(description="Null for a withdrawal")
    tx_index: int | None
    log_index: int | None = Field(description="Of a token's Transfer log")
    validator_index: Digits | None = Field(description="Of a withdrawal")
    token: str | None = Field(description="Null for the chain's own coin. Anyone can make a token.")
    sender: str | None = Field(description="Null for a withdrawal, or if the node does not tell")
    receiver: str
    received: Digits = Field(description="In wei, or in the token's smallest unit")
    success: bool | None = Field(description="True, or null before Byzantium: receipts did not say")
