"""Keeps each account's last balance when its changes are dropped, to open later statements."""

from psycopg.sql import SQL, Composable, Composed, Literal

from prism_core.chain import ALL, SOLANA, WATCHED
from prism_core.topics import BALANCE_CHANGE
from prism_domain.coverage.claims import oldest_version, own_history, rows_of, watched_heights
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, scalar

_KIND, _WALLETS = Literal(BALANCE_CHANGE.kind), SQL("carried.account, carried.owner")

# The claim that the API would make for the wallet. The first two cases only spare the third's work.
_UNCHANGED = """(
SELECT CASE WHEN isempty(needed) THEN true
    WHEN needed <@ {listed} AND EXISTS (
        SELECT FROM watched_addresses
        WHERE address IN ({wallets}) AND removed IS NULL AND added <= {oldest}) THEN true
    ELSE needed <@ ({listed} * {watched}
        + (SELECT coalesce(range_agg(heights), int8multirange()) FROM ({history}) segments)) END
FROM (SELECT int8multirange(int8range(least({first}, {end}), {end})) - {everyone} OFFSET 0)
    unclaimed (needed))
"""


def _unchanged(first: Composable, end: Composable) -> Composed:
    """Whether every block from `first` to before `end` would have shown a change of `carried`."""
    return sql(
        _UNCHANGED,
        first=first,
        end=end,
        wallets=_WALLETS,
        everyone=rows_of(SOLANA, ALL, _KIND),
        listed=rows_of(SOLANA, WATCHED, _KIND),
        oldest=oldest_version(SOLANA, SQL("int8range(0, %(high)s::int8)")),
        watched=watched_heights(SOLANA, _WALLETS),
        history=own_history(SOLANA, _WALLETS, sql("ARRAY[{kind}]", kind=_KIND)),
    )


# Lower ranges that were filled later stay for now, but this drop cuts them off from the range.
_CARRY = sql(
    """
INSERT INTO carried_balances AS old
    (account, asset, owner, slot, tx_index, ordinal, decimals, post, proven)
SELECT *, slot >= %(retained_from)s OR {unchanged} FROM (
    SELECT DISTINCT ON (1, 2, 3) account, coalesce(mint, 'SOL'), coalesce(owner, '') AS owner,
        slot, tx_index, ordinal, decimals, post
    FROM (
        SELECT {columns} FROM balance_changes
        WHERE slot >= least(%(retained_from)s, %(low)s) AND slot < %(high)s
        UNION ALL
        SELECT {columns} FROM balance_changes WHERE slot < %(retained_from)s
            AND slot IN (SELECT height FROM history_blocks WHERE chain_id = {chain})) passed
    ORDER BY 1, 2, 3, id DESC) carried
ON CONFLICT (account, asset, owner) DO UPDATE SET (slot, tx_index, ordinal, post, proven)
    = (excluded.slot, excluded.tx_index, excluded.ordinal, excluded.post, excluded.proven)
WHERE (excluded.slot, excluded.tx_index, excluded.ordinal, excluded.proven)
    > (old.slot, old.tx_index, old.ordinal, old.proven)
""",
    unchanged=_unchanged(SQL("carried.slot + 1"), SQL("%(retained_from)s::int8")),
    columns=SQL("id, account, mint, owner, slot, tx_index, ordinal, decimals, post"),
    chain=SOLANA,
)
_UNPROVE = sql(
    "UPDATE carried_balances carried SET proven = false WHERE proven AND NOT {unchanged}",
    unchanged=_unchanged(
        SQL("greatest(carried.slot + 1, %(retained_from)s)"), SQL("%(high)s::int8")
    ),
)
_RETAINED_FROM = "SELECT retained_from FROM chains WHERE chain_id = %s"


def carry_balances(connection: Connection, low: int, high: int) -> None:
    """In the transaction that removes the balance changes from `low` to before `high`."""
    retained_from = scalar(connection, _RETAINED_FROM, [SOLANA])
    params = {"retained_from": retained_from, "low": low, "high": high}
    connection.execute(_CARRY, params)
    if high > retained_from:  # or history or a rebuild had brought an old range back
        connection.execute(_UNPROVE, params)
