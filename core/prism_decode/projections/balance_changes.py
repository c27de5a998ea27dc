"""Each SOL or token balance that differs across a transaction; see docs/statements.md."""

from collections.abc import Iterable

from prism_core.chain import ALL, WATCHED
from prism_core.pb.solana_pb2 import BalanceChange
from prism_decode.declaration import (
    BIGINT,
    BOOLEAN,
    INTEGER,
    SOLANA_EVENT,
    SOLANA_KEY,
    TEXT,
    TIME,
    UINT64,
    Index,
    Projection,
)
from prism_decode.rules import Rules
from prism_decode.solana.balances import find_changes
from prism_decode.solana.executed import Executed


def can_give_rows(rules: Rules) -> bool:
    """If not, the rule must not run."""
    return rules.balance_changes == ALL or (rules.balance_changes == WATCHED and bool(rules.watch))


def rule(executed: Executed) -> Iterable[BalanceChange]:
    rules = executed.rules
    changes = find_changes(executed.tx, None if rules.balance_changes == ALL else rules.watch)
    records = []
    for ordinal, account, owner, mint, decimals, pre, post, credit in changes:
        record = executed.record(BalanceChange)
        record.ordinal, record.id = ordinal, executed.id(ordinal)
        record.success, record.account = not executed.tx.failure, account
        record.decimals, record.pre, record.post = decimals, pre, post
        if owner:
            record.owner = owner
        if mint:
            record.mint = mint
        if credit:
            record.other_credit = credit
        records.append(record)
    return records


_KEY = (*SOLANA_KEY, "ordinal")

PROJECTION = Projection(
    name="balance-change",
    chain="solana",
    message=BalanceChange,
    table="balance_changes",
    columns=SOLANA_EVENT
    | {
        "id": BIGINT,
        "ordinal": INTEGER,
        "block_time": TIME,
        "success": BOOLEAN,
        "account": TEXT,
        "owner": TEXT,
        "mint": TEXT,
        "decimals": INTEGER,
        "pre": UINT64,
        "post": UINT64,
        "other_credit": UINT64,
    },
    key=_KEY,
    indexes=(
        Index("owner", *_KEY),
        # By id, an order that no other index has, so the planner cannot prefer one of those.
        Index("account", "coalesce(mint, 'SOL')", "id"),
        # A wallet's token accounts. Its entries repeat, so PostgreSQL stores it in little room.
        Index("owner", "mint", "account", where="mint IS NOT NULL"),
        Index("owner", *_KEY, where="other_credit IS NOT NULL"),
        Index("account", *_KEY, where="other_credit IS NOT NULL AND mint IS NOT NULL"),
    ),
    rule=rule,
    by_wallet=True,
)
