"""An EVM chain's payments: their fields, and queries that give each kind the same columns.

Hex is in lower case.
"""

from datetime import datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field
from sqlalchemy import (
    BigInteger,
    Boolean,
    ColumnElement,
    Integer,
    Select,
    Table,
    Text,
    cast,
    func,
    literal_column,
    null,
    select,
    true,
)

from prism_decode.declaration import Projection
from prism_decode.projections import (
    evm_internal_transfers,
    evm_successful_transactions,
    evm_token_transfers,
    evm_withdrawals,
)
from prism_domain.ledger.fields import Digits, Finalized, Received
from prism_domain.ledger.finality import finalized
from prism_domain.tables import PROJECTED

KindName = Literal["transaction", "token", "internal", "withdrawal"]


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


KEY = ("block_number", "place", "rank", "position")
"""Chain order; within a transaction, its own value, then its tokens, then its calls."""

_AFTER_TRANSACTIONS = 2**31 - 1
_IN_BLOCK = ("chain_id", "block_number", "block_hash", "timestamp", "created_at")


class Kind(NamedTuple):
    name: KindName
    projection: Projection[Any]
    position: str | None
    """The column that orders the rows of one transaction, or of one block."""

    @property
    def table(self) -> Table:
        return PROJECTED[self.projection.table]


KINDS = TRANSACTION, TOKEN, INTERNAL, WITHDRAWAL = (
    Kind("transaction", evm_successful_transactions.PROJECTION, None),
    Kind("token", evm_token_transfers.PROJECTION, "log_index"),
    Kind("internal", evm_internal_transfers.PROJECTION, "ordinal"),
    Kind("withdrawal", evm_withdrawals.PROJECTION, "ordinal"),
)


def payment_rows(kind: Kind) -> Select[Any]:
    """Every payment of this kind, with the fields of EvmPayment. Narrow it by `kind.table`."""
    row = kind.table.c

    def optional(name: str, type_: Any) -> ColumnElement[Any]:
        return row[name] if name in row else cast(null(), type_)

    return select(
        *(row[name] for name in _IN_BLOCK),
        _id(kind).label("id"),
        cast(kind.name, Text).label("kind"),
        optional("tx_hash", Text).label("tx_hash"),
        optional("tx_index", Integer).label("tx_index"),
        optional("log_index", BigInteger).label("log_index"),
        optional("validator_index", row.value.type).label("validator_index"),
        optional("token_address", Text).label("token"),
        optional("from_address", Text).label("sender"),
        row.to_address.label("receiver"),
        row.value.label("received"),
        row.get("status", cast(true(), Boolean)).label("success"),
        finalized(kind.table),
        row.get("tx_index", _constant(_AFTER_TRANSACTIONS)).label("place"),
        _constant(KINDS.index(kind)).label("rank"),
        _position(kind).label("position"),
    ).where(row.value > 0, row.to_address.is_not(None))


def _constant(number: int, type_: Any = Integer) -> ColumnElement[int]:
    """Written out, so that the planner drops it from a sort."""
    return cast(literal_column(str(number)), type_)


def _position(kind: Kind) -> ColumnElement[int]:
    return kind.table.c[kind.position] if kind.position else _constant(0, BigInteger)


def _id(kind: Kind) -> ColumnElement[str]:
    """It holds nothing that a reorg changes: no block, and no index within one."""
    row = kind.table.c
    if kind is WITHDRAWAL:
        parts: list[Any] = [row.withdrawal_index, row.to_address]
    elif kind is TRANSACTION:
        parts = [row.tx_hash]
    else:
        alike = ["tx_hash", "to_address", *(["token_address"] if kind is TOKEN else [])]
        parts = [*(row[name] for name in alike), _earlier(kind, alike)]
    return func.concat_ws(cast(":", Text), row.chain_id, cast(kind.name, Text), *parts, type_=Text)


def _earlier(kind: Kind, alike: list[str]) -> ColumnElement[int]:
    """Counted, since released rows hold no such number. A transaction's rows arrive in order."""
    row, other, position = kind.table.c, kind.table.alias(), str(kind.position)
    same = ("chain_id", "block_number", "tx_index", *alike)
    return (
        select(func.count())
        .where(*(other.c[name] == row[name] for name in same))
        .where(other.c[position] < row[position], other.c.value > 0)
        .correlate(kind.table)
        .scalar_subquery()
    )
