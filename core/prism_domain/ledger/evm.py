"""An EVM chain's payments: their fields, and queries that give each kind the same columns.

The tables hold what the chain said, and some chains tell one movement of their coin in several
ways. The first of these stands for it: the Transfer of a token that is the coin, the transaction's
own value, the chain's own log, a traced call. Hex is in lower case.
"""

from datetime import datetime
from functools import cache
from typing import Any, Literal, LiteralString, NamedTuple

from psycopg.sql import SQL, Composed
from psycopg.sql import Literal as Quoted
from pydantic import BaseModel, Field
from sqlalchemy import (
    BigInteger,
    Boolean,
    ColumnElement,
    FromClause,
    Integer,
    Select,
    Table,
    Text,
    and_,
    case,
    cast,
    false,
    func,
    literal_column,
    null,
    or_,
    select,
    true,
)

from prism_core.evm_coin import (
    COIN_LOGGERS,
    COIN_TOKENS,
    POLYGON_COIN,
    ZKSYNC_BASE_TOKEN,
    ZKSYNC_BOOTLOADER,
    coin_contracts,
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
from prism_runtime.postgres.compose import joined, sql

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
    log_index: int | None = Field(description="If a Transfer log shows the payment")
    validator_index: Digits | None = Field(description="Of a withdrawal")
    token: str | None = Field(
        description="Null for the chain's own coin, unless that was asked for by a contract's "
        "address. Anyone can make a token."
    )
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


@cache
def payment_rows(kind: Kind, plain: bool = False) -> Select[Any]:
    """Every payment in this kind's table, with the fields of EvmPayment. Narrow it by `kind.table`.

    The table of tokens also gives the coin, where a log shows that it moved. `plain` gives the same
    rows where `coin_logs` finds none, and takes half as long to plan.
    """
    table, row = kind.table, kind.table.c

    def optional(name: str, type_: Any) -> ColumnElement[Any]:
        return row[name] if name in row else cast(null(), type_)

    id_ = _id(kind)
    name: ColumnElement[str] = cast(kind.name, Text)
    token = optional("token_address", Text)
    received: ColumnElement[Any] = row.value
    if kind is TOKEN and not plain:
        logged = _is_chains_log(table)
        # The id that a trace would give it.
        as_internal = _id_of(table, INTERNAL, row.tx_hash, row.to_address, _earlier_logs(table))
        id_ = case((logged, as_internal), else_=id_)
        name = case((logged, cast(INTERNAL.name, Text)), else_=name)
        token = case((logged | _is_coin_token(table), null()), else_=row.token_address)
        received = _wei(table)
    return select(
        *(row[name] for name in _IN_BLOCK),
        id_.label("id"),
        name.label("kind"),
        optional("tx_hash", Text).label("tx_hash"),
        optional("tx_index", Integer).label("tx_index"),
        optional("log_index", BigInteger).label("log_index"),
        optional("validator_index", row.value.type).label("validator_index"),
        token.label("token"),
        optional("from_address", Text).label("sender"),
        row.to_address.label("receiver"),
        received.label("received"),
        row.get("status", cast(true(), Boolean)).label("success"),
        finalized(table),
        row.get("tx_index", _constant(_AFTER_TRANSACTIONS)).label("place"),
        _constant(KINDS.index(kind)).label("rank"),
        _position(kind).label("position"),
    ).where(row.value > 0, row.to_address.is_not(None), true() if plain else _stands(kind))


def coin_logs(chain_id: int) -> Select[Any]:
    """The Transfer logs that are of the chain's coin. Most chains have none."""
    log = TOKEN.table
    named = (_at(log, contract) for contract in coin_contracts(chain_id))
    return select(log.c.block_number).where(log.c.chain_id == chain_id, or_(*named))


def names_coin(chain_id: LiteralString, asset: LiteralString) -> Composed:
    """Plain SQL for whether this asset is a contract that stands for the chain's coin."""
    tokens = (
        sql("({chain}, {token})", chain=chain, token=Quoted(token.address))
        for chain, token in COIN_TOKENS.items()
    )
    return sql(
        "({asset} IN ({loggers}) OR ({chain}, {asset}) IN ({tokens}))",
        chain=SQL(chain_id),
        asset=SQL(asset),
        loggers=joined(map(Quoted, COIN_LOGGERS)),
        tokens=joined(tokens),
    )


def _constant(number: int, type_: Any = Integer) -> ColumnElement[int]:
    """Written out, so that the planner drops it from a sort."""
    return cast(literal_column(str(number)), type_)


def _position(kind: Kind) -> ColumnElement[int]:
    return kind.table.c[kind.position] if kind.position else _constant(0, BigInteger)


def _stands(kind: Kind) -> ColumnElement[bool]:
    """Whether the row is a movement, and no other row stands for it."""
    table, row = kind.table, kind.table.c
    if kind is WITHDRAWAL:
        return true()
    if kind is TOKEN:
        return case((_is_chains_log(table), _log_stands(table)), else_=true())
    log = TOKEN.table.alias()
    if kind is INTERNAL:
        stands = _count(log, table, _is_chains_log(log)) == 0
    else:
        # A ZKsync account may be any contract, and need not send the value that it was told to.
        sent = func.bool_or(_moves_the_same(log, table))
        on_zksync = select(sent).where(*_beside(log, table), _at(log, ZKSYNC_BASE_TOKEN))
        shown = on_zksync.correlate_except(log).scalar_subquery()
        stands = func.coalesce(shown, true()) & (row.to_address != ZKSYNC_BOOTLOADER)
    return stands & ~_is_relayed(table)


def _log_stands(log: FromClause) -> ColumnElement[bool]:
    """Of the chain's own logs that are alike, the first ones repeat the rows that outrank them."""
    row, sent = log.c, TRANSACTION.table.alias()
    earlier, token = TOKEN.table.alias(), TOKEN.table.alias()
    before = _is_chains_log(earlier), earlier.c.log_index < row.log_index
    outranking = _count(sent, log, _moves_the_same(sent, log)) + _count(
        token, log, _is_coin_token(token), _moves_the_same(token, log, _wei(token))
    )
    is_gas = _at(log, ZKSYNC_BASE_TOKEN) & _touches(log, ZKSYNC_BOOTLOADER)
    return and_(
        row.from_address != row.to_address,
        ~is_gas,
        ~_is_relayed(log),
        _count(earlier, log, *before, _moves_the_same(earlier, log)) >= outranking,
    )


def _is_relayed(moved: FromClause) -> ColumnElement[bool]:
    """Whether it is one of the two legs of a Transfer that Polygon's contract logged."""
    row, log = moved.c, TOKEN.table.alias()
    leg = (log.c.from_address == row.from_address) | (log.c.to_address == row.to_address)
    logged = _count(log, moved, _is_coin_token(log), log.c.value == row.value, leg) > 0
    return case((_touches(moved, POLYGON_COIN), logged), else_=false())


def _at(log: FromClause, contract: str) -> ColumnElement[bool]:
    return log.c.token_address == contract


def _touches(moved: FromClause, address: str) -> ColumnElement[bool]:
    return (moved.c.from_address == address) | (moved.c.to_address == address)


def _is_chains_log(log: FromClause) -> ColumnElement[bool]:
    return or_(*(_at(log, contract) for contract in COIN_LOGGERS))


def _is_coin_token(log: FromClause) -> ColumnElement[bool]:
    addresses = {chain_id: token.address for chain_id, token in COIN_TOKENS.items()}
    return log.c.token_address == case(addresses, value=log.c.chain_id, else_="")


def _wei(log: FromClause) -> ColumnElement[Any]:
    """Or the amount as it is, of a token that is not the coin."""
    scaled = (
        ((log.c.chain_id == chain_id) & _at(log, token.address), log.c.value * token.wei_per_unit)
        for chain_id, token in COIN_TOKENS.items()
        if token.wei_per_unit > 1
    )
    return case(*scaled, else_=log.c.value)


def _moves_the_same(
    other: FromClause, moved: FromClause, wei: ColumnElement[Any] | None = None
) -> ColumnElement[bool]:
    ends = (other.c[end] == moved.c[end] for end in ("from_address", "to_address"))
    return and_(*ends, (other.c.value if wei is None else wei) == moved.c.value)


def _beside(other: FromClause, table: FromClause) -> list[ColumnElement[bool]]:
    return [other.c[name] == table.c[name] for name in ("chain_id", "block_number", "tx_index")]


def _count(other: FromClause, table: FromClause, *where: Any) -> ColumnElement[int]:
    """The rows of `other` in the same transaction."""
    counted = select(func.count()).select_from(other).where(*_beside(other, table), *where)
    return counted.correlate_except(other).scalar_subquery()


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
    return _id_of(kind.table, kind, *parts)


def _id_of(table: Table, kind: Kind, *parts: Any) -> ColumnElement[str]:
    name = cast(kind.name, Text)
    return func.concat_ws(cast(":", Text), table.c.chain_id, name, *parts, type_=Text)


def _earlier(kind: Kind, alike: list[str]) -> ColumnElement[int]:
    """Counted, since released rows hold no such number. A transaction's rows arrive in order."""
    row, other, position = kind.table.c, kind.table.alias(), str(kind.position)
    same = (other.c[name] == row[name] for name in alike)
    return _count(other, kind.table, *same, other.c[position] < row[position], other.c.value > 0)


def _earlier_logs(log: Table) -> ColumnElement[int]:
    """The same, of the chain's own logs that are payments."""
    row, other = log.c, log.alias()
    before = other.c.to_address == row.to_address, other.c.log_index < row.log_index
    return _count(other, log, *before, other.c.value > 0, _is_chains_log(other), _log_stands(other))
