"""The entries of Solana blocks, from their stored transfers, fees and balance changes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from functools import cache
from typing import Any

from sqlalchemy import BigInteger, Select, Table, Text, any_, bindparam, case, cast, or_, select
from sqlalchemy.dialects.postgresql import ARRAY

from prism_core.chain import NATIVE, SOL_DECIMALS, block_mark
from prism_domain.ledger.entry import FEE, OTHER, TRANSFER, Draft, Holding
from prism_domain.ledger.solana import credits_account, memos_of, references_of
from prism_domain.tables import asset_transfers, balance_changes, failed_transactions, transactions
from prism_runtime.postgres.connection import Connection
from prism_runtime.postgres.selects import Compiled

Row = dict[str, Any]

ADDRESSES = {
    transactions: ("fee_payer",),
    failed_transactions: ("fee_payer",),
    asset_transfers: ("source", "source_owner", "destination", "destination_owner"),
    balance_changes: ("account", "owner"),
}
"""The columns that can name a wallet."""


def solana_entries(
    connection: Connection, hashes: Mapping[int, str], wallets: Mapping[int, Set[str]]
) -> Iterator[Draft]:
    """Both arguments are by slot."""
    asked = {"heights": list(wallets), "wallets": list(set[str]().union(*wallets.values()))}
    marks = {slot: (0, block_mark(hashes[slot])) for slot in wallets}
    by_transaction = defaultdict[tuple[int, int], dict[Table, list[Row]]](lambda: defaultdict(list))
    for table in ADDRESSES:
        for row in _query(table).rows(connection, **asked):
            if row["block_mark"] in marks[row["slot"]]:
                by_transaction[row["slot"], row["tx_index"]][table].append(row)
    for (slot, _), rows in sorted(by_transaction.items()):
        yield from _of_transaction(rows, wallets[slot])


@cache
def _query(table: Table) -> Compiled:
    heights = cast(bindparam("heights", None), ARRAY(BigInteger))
    wallets = cast(bindparam("wallets", None), ARRAY(Text))
    rows: Select[Any] = select(table, memos_of(table))
    if table is asset_transfers:
        rows = rows.add_columns(references_of(table))
    elif table is balance_changes:
        new_to_account = case((table.c.other_credit > 0, credits_account(table)))
        rows = rows.add_columns(new_to_account.label("credits_account"))
    # The slots choose the rows: with many wallets, their indexes would be read end to end.
    names = or_(*(table.c[name].concat("") == any_(wallets) for name in ADDRESSES[table]))
    rows = rows.where(table.c.slot == any_(heights), names)
    return Compiled(rows.order_by(table.c.get("ordinal", table.c.tx_index)))


def _of_transaction(rows: Mapping[Table, list[Row]], wallets: Set[str]) -> Iterator[Draft]:
    """A token account's entries are its owner's, and its own too if it is on the list."""
    moves = defaultdict[Holding, list[Draft]](list)
    balances = defaultdict[Holding, list[Row]](list)

    def holdings(account: str, owner: str | None, mint: str | None) -> list[Holding]:
        owner = mint and owner  # a token account's lamports are in no wallet's books but its own
        return [Holding(w, mint or NATIVE, account) for w in {account, owner} if w in wallets and w]

    for row in (*rows[transactions], *rows[failed_transactions]):
        for holding in holdings(row["fee_payer"], None, None) if row["fee"] else ():
            fee = _draft(row, holding, -row["fee"])
            moves[holding].append(replace(fee, kind=FEE, success="error" not in row))
    for row in rows[asset_transfers]:
        arrived = row["amount"] if row["received"] is None else row["received"]
        for end, other, change in [
            ("source", "destination", -row["amount"]),
            ("destination", "source", arrived),
        ]:
            for holding in holdings(row[end], row[f"{end}_owner"], row["mint"]):
                draft = _draft(row, holding, change)
                draft.kind, draft.references = TRANSFER, row["references"]
                draft.counterparty = row[f"{other}_owner"] or row[other]
                draft.payment = str(row["id"]) if end == "destination" else None
                moves[holding].append(draft)
    for row in rows[balance_changes]:
        for holding in holdings(row["account"], row["owner"], row["mint"]):
            balances[holding].append(row)
    for holding in sorted(moves.keys() | balances.keys()):
        yield from _closed(holding, moves[holding], balances[holding], wallets)


def _closed(
    holding: Holding, moves: list[Draft], balances: list[Row], wallets: Set[str]
) -> list[Draft]:
    """With what else it takes to lead from the balance before the transaction to that after."""
    if not balances:  # it ended as it began, or balance changes are not kept
        return [replace(move, held=False) for move in moves]
    row = balances[-1]
    # Two rows are of an account that changed owner, and is no richer for it.
    credit = int(row["other_credit"] or 0) if len(balances) == 1 else 0
    balance, after = (sum(int(each[side]) for each in balances) for side in ("pre", "post"))
    rest = after - balance - credit - sum(move.stated or 0 for move in moves)
    told = holding.wallet != row["owner"] and (
        row["owner"] in wallets or not row["credits_account"]
    )
    credited = [replace(_draft(row, holding, credit), credit=not told)] if credit else []
    silent = [_draft(row, holding, rest)] if rest else []
    drafts = [*credited, *silent, *moves] if rest > 0 else [*credited, *moves, *silent]
    for draft in drafts:
        draft.balance = balance = balance + (draft.stated or 0)
    return drafts


def _draft(row: Row, holding: Holding, change: int) -> Draft:
    return Draft(
        row["slot"],
        row["tx_index"],
        *holding,
        OTHER,
        int(change),
        row["block_time"],
        transaction=row["signature"],
        success=row.get("success", True),
        decimals=row.get("decimals", SOL_DECIMALS),
        memos=row["memos"],
    )
