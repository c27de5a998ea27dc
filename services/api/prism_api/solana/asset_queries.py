"""Queries on SOL and token transfers, shared by their lists and the stream."""

from collections.abc import Collection
from typing import Annotated, Literal

from fastapi import Query
from sqlalchemy import ColumnElement, false, func, select, true

from prism_api.conditions import Conditions
from prism_api.http.inputs import Mint
from prism_core.chain import SOL
from prism_domain.ledger.solana_payments import (
    same_transaction,
)
from prism_domain.tables import (
    asset_transfers,
    memos,
)

Side = Literal["source", "destination"]
OfMint = Annotated[
    Mint | None, Query(description="A token's mint, `SOL`, or `unknown` for unidentified tokens")
]
KEY = ("slot", "tx_index", "ordinal")


def has_memo(conditions: Conditions) -> ColumnElement[bool]:
    """A look-up for each transfer: unlike EXISTS, the planner cannot turn it around."""
    found = select(true()).where(*same_transaction(memos, asset_transfers), *conditions)
    return func.coalesce(found.limit(1).scalar_subquery(), false())


def of_mint(mint: str | None) -> Conditions:
    if mint is None:
        return []
    return [asset_transfers.c.mint == (None if mint == SOL else mint)]


def touching(addresses: Collection[str], *sides: Side) -> list[ColumnElement[bool]]:
    """One condition for each index that can hold the addresses. No row meets two of them."""
    branches: list[ColumnElement[bool]] = []
    earlier: Conditions = []
    for side in sides:
        owner = asset_transfers.c[f"{side}_owner"].in_(addresses)
        account = asset_transfers.c[side].in_(addresses) & asset_transfers.c.mint.is_not(None)
        for condition in (owner, account):
            branch = condition
            for taken in earlier:
                branch &= taken.is_not(True)
            branches.append(branch)
            earlier.append(condition)
    return branches
