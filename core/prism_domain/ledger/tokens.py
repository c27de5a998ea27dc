"""An ERC-20 log is only what its token says. A payment is worth what the balance then shows."""

from typing import Any

from pydantic import Field
from sqlalchemy import Select, false, func, select, true

from prism_domain.ledger.evm import TOKEN, EvmPayment, Kind, payment_rows
from prism_domain.ledger.fields import Digits
from prism_domain.tables import entries, holdings
from prism_runtime.postgres.compose import sql

PATIENCE_MINUTES = 10

AWAITS_BALANCES = sql(
    """(e.chain_id > 0 AND e.happened_at > now() - {patience} * interval '1 min' AND EXISTS (
    SELECT FROM chains WHERE chain_id = e.chain_id AND observed_at > now() - interval '30 days'
) AND EXISTS (
    SELECT FROM entries x WHERE (x.chain_id, x.height) = (e.chain_id, e.height)
        AND x.asset <> 'native' AND x.kind <> 'unexplained'
        AND x.height > (SELECT checked FROM holdings WHERE id = x.holding)
))""",
    patience=PATIENCE_MINUTES,
)
"""Whether the final events of `e`'s block should wait for the reconciler to check its tokens."""


class VerifiedPayment(EvmPayment):
    """More than nothing of the chain's own coin, or of a token."""

    amount: Digits = Field(description="What the log states. `received` is what the balance shows")
    verified: bool = Field(
        description="True for the coin. For a token, once a watched wallet's balance has shown it"
    )
    spam: bool = Field(description="The token logs transfers and moves nothing, or has no balances")


def verified_rows(kind: Kind, plain: bool = False) -> Select[Any]:
    """As `payment_rows`, with the fields of VerifiedPayment."""
    rows = payment_rows(kind, plain)
    stated, row = rows.selected_columns, kind.table.c
    amount = stated.received.element.label("amount")
    if kind is not TOKEN:
        return rows.add_columns(amount, true().label("verified"), false().label("spam"))
    entry = entries.alias()

    def of_entry(value: Any, otherwise: Any) -> Any:
        found = select(value).where(
            entry.c.wallet == row.to_address,
            entry.c.chain_id == row.chain_id,
            entry.c.height == row.block_number,
            entry.c.tx_index == row.tx_index,
            entry.c.block_hash == row.block_hash,
            entry.c.payment == stated.id.element,
        )
        return func.coalesce(found.correlate_except(entry).scalar_subquery(), otherwise)

    marked = select(holdings.c.spam).where(holdings.c.id == entry.c.holding)
    received = of_entry(entry.c.change, stated.received.element)
    settled = of_entry(entry.c.balance.is_not(None), false())
    return rows.with_only_columns(
        *(received.label(name) if name == "received" else each for name, each in stated.items()),
        amount,
        (stated.token.element.is_(None) | settled).label("verified"),
        of_entry(marked.correlate(entry).scalar_subquery(), false()).label("spam"),
        maintain_column_froms=True,
    ).where(received > 0)
