"""An EVM chain's rows as clients see them. Hex is in lower case."""

from datetime import datetime
from typing import Annotated

from pydantic import BeforeValidator, Field

from prism_api.http.parameters import Reply
from prism_domain.ledger.evm import EvmRow, InBlock
from prism_domain.ledger.fields import Digits

# These were released as never null, so `odd` tells that one is unknown.
_OrZero = BeforeValidator(lambda number: number or 0)
_Sender = Annotated[
    str, BeforeValidator(lambda address: address or ""), Field(description="Empty if unknown")
]
_Odd = Annotated[
    list[str],
    BeforeValidator(lambda names: names or []),
    Field(description="The fields that the node gave in no usable form. They are null, or 0."),
]


class EvmBlock(InBlock):
    parent_hash: str
    transaction_count: int
    left_out: int | None = Field(description="Listed besides, but as repeats or without having run")
    odd: _Odd
    gas_used: Annotated[int, _OrZero]
    gas_limit: Annotated[Digits, _OrZero] = Field(
        description="A string, since some chains set it above 2^53"
    )
    base_fee_per_gas: Digits | None = Field(description="In wei; null before London")


class EvmBlockDetail(Reply, EvmBlock):
    """One block."""


class EvmTransfer(InBlock):
    """A transaction's own value."""

    tx_hash: str
    tx_index: int
    from_address: _Sender
    to_address: str | None = Field(description="Null when the transaction creates a contract")
    value: Annotated[Digits, _OrZero] = Field(description="In wei")


class EvmTransaction(EvmTransfer):
    """A successful or failed transaction."""

    status: bool | None = Field(description="Null before Byzantium, which is not a failure")
    odd: _Odd
    gas_used: Annotated[int, _OrZero]
    effective_gas_price: Digits | None = Field(description="In wei")
    tx_type: int | None
    nonce: int | None
    l1_fee: Digits | None = Field(description="What a rollup charges on top of gas, in wei")
    blob_fee: Digits | None = Field(description="In wei")
    fee: Digits | None = Field(description="Gas and those two. Each is null where it is unknown.")


class EvmTokenTransfer(InBlock):
    """An ERC-20 Transfer log. Any contract can emit one: check `token_address`."""

    tx_hash: str
    tx_index: int
    log_index: int
    token_address: str
    from_address: str
    to_address: str
    value: Digits = Field(description="In the token's smallest unit")


class EvmTransactionDetail(Reply, EvmTransaction):
    """A transaction with what it carried."""

    token_transfers: list[EvmTokenTransfer]


class EvmAccount(Reply, EvmRow):
    """A sender. `block_number` is that of its latest indexed transaction."""

    address: str
    transaction_count: int | None = Field(description="Its latest nonce plus 1")
    first_seen: datetime = Field(description="The time of its first indexed transaction")
    last_seen: datetime


class EvmStats(Reply):
    """Exact counts of the rows that the tables hold now."""

    total_blocks: int
    total_transactions: int = Field(description="All of them, failed ones included")
    total_failed: int
    total_transfers: int = Field(description="Large transfers")
    total_token_transfers: int
    total_internal_transfers: int
    total_withdrawals: int
    total_accounts: int
