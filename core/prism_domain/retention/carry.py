"""Keeps each account's last balance when its changes are dropped, to open later statements."""

from itertools import accumulate

from prism_core.chain import ALL, SOLANA, WATCHED
from prism_core.topics import BALANCE_CHANGE
from prism_domain.coverage.history import claims_of
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection

# In place of a run's rules version, which keeps a wallet's balances if it is on the list by then.
_EVERYONE, _NOBODY = 2**31 - 1, -1

# The first slot after a `carried` row, and in a range, that its wallet's history does not prove.
_UNPROVEN = """(
    SELECT lower(int8multirange(int8range(least(greatest(carried.slot + 1, {low}), {high}), {high}))
        - coalesce(range_agg(int8range(first, last + 1)), int8multirange()))
    FROM ({claims}) claims WHERE first <= last)"""
_CLAIMS = claims_of(sql("carried.account, carried.owner"))
_RETAINED_FROM, _HIGH = sql("%(retained_from)s::int8"), sql("%(high)s::int8")

# Lower partitions that were filled later stay for now, but this drop cuts them off from the range.
_CARRY = """
INSERT INTO carried_balances AS old
    (account, asset, owner, slot, tx_index, ordinal, decimals, post, proven)
SELECT *, slot >= %(retained_from)s OR {unproven} IS NULL FROM (
    SELECT DISTINCT ON (1, 2, 3) account, coalesce(mint, 'SOL'), coalesce(owner, '') AS owner,
        slot, tx_index, ordinal, decimals, post
    FROM (
        SELECT {columns} FROM balance_changes
        WHERE slot >= least(%(retained_from)s, %(low)s) AND slot < %(high)s
        UNION ALL
        SELECT {columns} FROM balance_changes WHERE slot < %(retained_from)s
            AND slot IN (SELECT height FROM history_blocks WHERE chain_id = %(chain)s)) passed
    ORDER BY 1, 2, 3, id DESC) carried
ON CONFLICT (account, asset, owner) DO UPDATE SET (slot, tx_index, ordinal, post, proven)
    = (excluded.slot, excluded.tx_index, excluded.ordinal, excluded.post, excluded.proven)
WHERE (excluded.slot, excluded.tx_index, excluded.ordinal, excluded.proven)
    > (old.slot, old.tx_index, old.ordinal, old.proven)
"""
_COLUMNS = sql("id, account, mint, owner, slot, tx_index, ordinal, decimals, post")
_CHAIN = "SELECT retained_from, complete_from, complete_through FROM chains WHERE chain_id = %s"
_RUNS = """
SELECT height, rules_version, scope, CASE WHEN %s = ANY(projections) THEN balance_changes END
FROM block_checks WHERE chain_id = %s AND edge AND height < %s ORDER BY height
"""
_WATCHED_FROM = """(
    SELECT start IS NULL OR least_version = %(everyone)s OR EXISTS (
        SELECT FROM watched_addresses
        WHERE address IN (carried.account, carried.owner) AND added <= least_version
            AND (removed IS NULL OR removed > %(latest)s))
    FROM (SELECT {start} OFFSET 0) asked (start),
        LATERAL (SELECT (%(least)s::int[])[width_bucket(start, %(starts)s::int8[])])
            AS later (least_version))"""
_DOUBT = sql(
    "UPDATE carried_balances carried SET proven = false WHERE proven AND NOT ({live} OR {fetched})",
    live=sql(_WATCHED_FROM, start=sql("carried.slot + 1")),
    fetched=sql(
        _WATCHED_FROM, start=sql(_UNPROVEN, low=_RETAINED_FROM, high=_HIGH, claims=_CLAIMS)
    ),
)


def carry_balances(connection: Connection, low: int, high: int) -> None:
    """In the transaction that removes the balance changes from `low` to before `high`."""
    ((retained_from, first, last),) = connection.execute(_CHAIN, [SOLANA]).fetchall()
    params: dict[str, object] = {"retained_from": retained_from, "low": low, "high": high}
    params |= {"chain": SOLANA, "projections": [BALANCE_CHANGE.kind]}
    unproven = sql(_UNPROVEN, low=0, high=_RETAINED_FROM, claims=_CLAIMS)
    carry = sql(_CARRY, columns=_COLUMNS, unproven=unproven)
    connection.execute(carry, params)
    if high <= retained_from:  # history or a rebuild had brought an old range back
        return
    runs = [(0, _NOBODY)]
    if last is not None and last >= high - 1:
        begins = first if first > retained_from else 0
        found = connection.execute(_RUNS, [BALANCE_CHANGE.kind, SOLANA, high]).fetchall()
        kept = [(height, _kept_for(*rules)) for height, *rules in found]
        earlier = [version for height, version in kept if height <= begins]
        later = [run for run in kept if run[0] > begins]
        runs += [(begins, earlier[-1] if earlier else _EVERYONE), *later]
        runs = runs if begins else runs[1:]
    _doubt(connection, runs, params)


def _kept_for(version: int, scope: str, balances: str | None) -> int:
    if scope == balances == ALL:
        return _EVERYONE
    return version if {scope, balances} <= {ALL, WATCHED} else _NOBODY


def _doubt(connection: Connection, runs: list[tuple[int, int]], drop: dict[str, object]) -> None:
    """A balance stays proven if every block after it would have shown a change, or history
    found none there."""
    starts, versions = map(list, zip(*runs, strict=True))
    if listed := set(versions) - {_EVERYONE}:
        least = list(accumulate(reversed(versions), min))[::-1]
        params = {"starts": starts, "least": least, "latest": max(listed), "everyone": _EVERYONE}
        connection.execute(_DOUBT, drop | params)
