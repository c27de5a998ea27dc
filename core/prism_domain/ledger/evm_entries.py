"""The entries of an EVM chain's blocks, from their stored payments, fees and token hints."""

from collections.abc import Iterator, Mapping, Set
from functools import cache
from operator import itemgetter
from typing import Any

from sqlalchemy import BigInteger, Select, Table, Text, any_, bindparam, cast, or_, select
from sqlalchemy.dialects.postgresql import ARRAY

from prism_core.chain import NATIVE
from prism_core.family import EVM_FAMILY
from prism_domain.ledger.entry import FEE, OTHER, REWARD, TRANSFER, Draft, Kind
from prism_domain.ledger.evm import INTERNAL, KEY, KINDS, TRANSACTION, WITHDRAWAL, payment_rows
from prism_domain.tables import PROJECTED, evm_failed_transactions, evm_successful_transactions
from prism_runtime.postgres.connection import Connection
from prism_runtime.postgres.selects import Compiled

Row = dict[str, Any]

_SENT = (evm_successful_transactions, evm_failed_transactions)
_FROM_L1 = (0x7E, 0xFF)  # the transaction types of the OP stack and ZKsync
_HINTS = PROJECTED["evm_token_hints"]

ADDRESSES = {
    table: tuple(name for name in ("from_address", "to_address") if name in table.c)
    for table in (*_SENT, *(kind.table for kind in KINDS), _HINTS)
}
"""The columns that can name a wallet."""


def evm_entries(
    connection: Connection,
    chain_id: int,
    hashes: Mapping[int, str],
    wallets: Mapping[int, Set[str]],
) -> Iterator[Draft]:
    """The last two arguments are by block number."""
    named = list(set[str]().union(*wallets.values()))

    def read(*queries: Compiled) -> list[Row]:
        asked = {"chain": chain_id, "heights": list(wallets), "wallets": named}
        rows = (row for query in queries for row in query.rows(connection, **asked))
        return [row for row in rows if row["block_hash"] == hashes[row["block_number"]]]

    sent, hints, payments = (read(*queries) for queries in _queries())
    drafts = list(_costs(sent, payments))
    # A deposit to oneself from L1 brings its value along. A debit would make that a second credit.
    bridged = {
        row["tx_hash"]
        for row in sent
        if row["tx_type"] in _FROM_L1 and row["from_address"] == row["to_address"]
    }
    for row in sorted(payments, key=itemgetter(*KEY)):
        kind = REWARD if row["kind"] == WITHDRAWAL.name else TRANSFER
        paid = _draft(row, row["sender"], row["token"], kind, -int(row["received"]))
        received = _draft(row, row["receiver"], row["token"], kind, row["received"])
        paid.counterparty, received.counterparty = row["receiver"], row["sender"]
        received.payment = row["id"]
        was_minted = row["kind"] == TRANSACTION.name and row["tx_hash"] in bridged
        drafts += [received] if was_minted else [paid, received]
    for row in hints:
        drafts.append(_draft(row, row["to_address"], row["token_address"], OTHER, None))
    return (draft for draft in drafts if draft.wallet in wallets[draft.height])


@cache
def _queries() -> tuple[list[Compiled], ...]:
    """For transactions, hints and payments."""
    heights = cast(bindparam("heights", None), ARRAY(BigInteger))
    wallets = cast(bindparam("wallets", None), ARRAY(Text))

    def narrowed(rows: Select[Any], table: Table) -> Compiled:
        row = table.c
        # The blocks choose the rows: with many wallets, their indexes would be read end to end.
        names = or_(*(row[name].concat("") == any_(wallets) for name in ADDRESSES[table]))
        here = row.chain_id == bindparam("chain", 0), row.block_number == any_(heights)
        return Compiled(rows.where(*here, names))

    return (
        [narrowed(select(table), table) for table in _SENT],
        [narrowed(select(_HINTS).order_by(_HINTS.c.log_index), _HINTS)],
        [narrowed(payment_rows(kind), kind.table) for kind in KINDS],
    )


def _costs(sent: list[Row], payments: list[Row]) -> Iterator[Draft]:
    """Fees, and what a new contract was given: without traces, that has no receiver."""
    traced = {(row["tx_hash"], row["sender"]) for row in payments if row["kind"] == INTERNAL.name}
    for row in sent:
        sender, fee = row["from_address"], row["fee"]
        if fee is None:  # the balance then shows whatever else it cost
            fee = int(row["gas_used"] or 0) * int(row["effective_gas_price"] or 0)
        yield _draft(row, sender, None, FEE, -int(fee))
        created = row["to_address"] is None and row["status"] is not False
        if created and row["value"] and (row["tx_hash"], sender) not in traced:
            yield _draft(row, sender, None, TRANSFER, -int(row["value"]))


def _draft(row: Row, wallet: str, token: str | None, kind: Kind, change: Any) -> Draft:
    return Draft(
        row["block_number"],
        row["place"] if "place" in row else row["tx_index"],
        wallet,
        token or NATIVE,
        wallet,
        kind,
        None if change is None else int(change),
        row["timestamp"],
        transaction=row["tx_hash"],
        success=row.get("success", row.get("status", True)),
        decimals=None if token else EVM_FAMILY.decimals,
    )
