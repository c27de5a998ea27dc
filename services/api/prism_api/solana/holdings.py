"""An address's accounts, each with the balance changes nearest to a range of slots."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from psycopg.sql import SQL

from prism_api.database import Database, Row
from prism_core.chain import MAX_HEIGHT, SOLANA, record_id
from prism_runtime.postgres.compose import sql

MAX_ACCOUNTS = 2000

# The address is a wallet, which owns token accounts, or is itself the account.
_OF_HOLDING = """balance_changes WHERE account = h.account AND coalesce(mint, 'SOL') = h.asset
    AND %(address)s IN (account, owner)"""

_TOKEN_ACCOUNTS = """
SELECT mint, account FROM balance_changes
WHERE owner = %(address)s AND mint IS NOT NULL AND mint {of_assets}"""
_OWN_ASSETS = """
SELECT coalesce(mint, 'SOL') FROM balance_changes
WHERE account = %(address)s AND coalesce(mint, 'SOL') {of_assets}"""
_NEAREST = """(
SELECT ARRAY[id, {amount}, decimals] FROM {of_holding} AND id {bound}
ORDER BY id {order} LIMIT 1)"""

# The recursions skip through an index from one account to the next, whatever lies between.
_HOLDINGS = """
WITH RECURSIVE owned (asset, account) AS (
    ({token_accounts} ORDER BY 1, 2 LIMIT 1)
    UNION ALL
    SELECT later.* FROM owned, LATERAL (
        ({token_accounts} AND mint = owned.asset AND account > owned.account ORDER BY 2 LIMIT 1)
        UNION ALL
        ({token_accounts} AND mint > owned.asset ORDER BY 1, 2 LIMIT 1)
        LIMIT 1) later
), own (asset) AS (
    ({own_assets} ORDER BY 1 LIMIT 1)
    UNION ALL
    SELECT later.* FROM own, LATERAL (
        {own_assets} AND coalesce(mint, 'SOL') > own.asset ORDER BY 1 LIMIT 1) later
), h AS MATERIALIZED (
    (TABLE owned LIMIT %(most)s)
    UNION SELECT asset, %(address)s FROM own
    UNION (
        SELECT asset, account FROM carried_balances
        WHERE owner = %(address)s AND asset <> 'SOL' AND asset {of_assets}
        ORDER BY 1, 2 LIMIT %(most)s)
    UNION SELECT asset, account FROM carried_balances
        WHERE account = %(address)s AND asset {of_assets}
    ORDER BY 1, 2 LIMIT %(most)s
)
SELECT asset, account, {before} AS before, {following} AS following, {passed} AS passed,
    {last} AS last, carried, proven
FROM h LEFT JOIN LATERAL (
    SELECT ARRAY[(slot << 31) | (tx_index << 13) | ordinal, post, decimals] AS carried, proven
    FROM carried_balances
    WHERE account = h.account AND asset = h.asset AND %(address)s IN (account, owner)
    ORDER BY slot DESC, tx_index DESC, ordinal DESC LIMIT 1) c ON true
ORDER BY 1, 2
"""
_CHAIN = """
SELECT retained_from, complete_through, (
    SELECT height FROM block_checks WHERE chain_id = c.chain_id AND whole
    ORDER BY height DESC LIMIT 1) AS highest
FROM chains c JOIN watermarks USING (chain_id) WHERE chain_id = %(chain)s
"""


class Seen(NamedTuple):
    """A balance that a change shows."""

    id: int
    amount: int
    decimals: int

    @property
    def slot(self) -> int:
        return self.id // record_id(1, 0)


class Proof(NamedTuple):
    """Where the address lacks no balance change."""

    slots: range
    retained_from: int

    @classmethod
    def of(cls, claimed: Row, retained_from: int) -> "Proof":
        first, last = claimed["complete_from"], claimed["complete_through"]
        return cls(range(0) if first is None else range(first, last + 1), retained_from)


@dataclass(frozen=True)
class Holding:
    asset: str
    account: str
    before: Seen | None
    """After the last change before the range."""
    following: Seen | None
    """Before the first change from the range's start on, which may lie past its end."""
    passed: Seen | None
    """After the last change of the range that earlier pages have shown."""
    last: Seen | None
    """After the last change of the range."""
    carried: Seen | None
    """After the last change that retention dropped."""
    proven: bool | None

    def last_seen(self, slot: int) -> Seen | None:
        """Up to that slot, and before `following`."""
        carried, following = self.carried, self.following
        if carried and (carried.slot > slot or (following and following.id <= carried.id)):
            carried = None
        return max(filter(None, (self.before, carried)), default=None)

    def known(self, slot: int, proof: Proof) -> Seen | None:
        """The balance at the range's start, if that is within the proof: only when no
        transaction can have changed it unseen."""
        seen, slots = self.last_seen(slot), proof.slots
        carried_on = seen == self.carried and self.proven and slots.start <= proof.retained_from
        if seen and slots and (seen.slot in slots or carried_on):
            return seen
        return self.following if self.following and self.following.slot in slots else None


async def read_chain(db: Database) -> Row:
    (chain,) = await db.rows(_CHAIN, chain=SOLANA)
    return chain


def first_id(slot: int) -> int:
    """Of that slot's rows. Past the highest slot there can be, it stays a bigint."""
    return record_id(slot, 0) if slot <= MAX_HEIGHT else 2**63 - 1


async def read_holdings(
    db: Database,
    address: str,
    slots: range,
    asset: str | None,
    after_asset: str = "",
    after_id: int = -1,
) -> list[Holding]:
    """By asset and account, and at most one more than MAX_ACCOUNTS."""
    of_assets = SQL("= %(asset)s" if asset else "> %(asset)s")
    nearest: dict[str, Any] = {
        name: sql(
            _NEAREST,
            of_holding=SQL(_OF_HOLDING),
            amount=amount,
            bound=SQL(bound),
            order=SQL("ASC" if amount == "pre" else "DESC"),
        )
        for name, amount, bound in (
            ("before", "post", "< %(start)s"),
            ("following", "pre", ">= %(start)s"),
            ("passed", "post", "BETWEEN %(start)s AND %(passed)s AND %(passed)s >= 0"),
            ("last", "post", ">= %(start)s AND id < %(stop)s AND %(start)s < %(stop)s"),
        )
    }
    query = sql(
        _HOLDINGS,
        token_accounts=sql(_TOKEN_ACCOUNTS, of_assets=of_assets),
        own_assets=sql(_OWN_ASSETS, of_assets=of_assets),
        of_assets=of_assets,
        **nearest,
    )
    ids = {"start": first_id(slots.start), "stop": first_id(slots.stop), "passed": after_id}
    rows = await db.rows(
        query.as_string(), address=address, asset=asset or after_asset, most=MAX_ACCOUNTS + 1, **ids
    )
    seen = (*nearest, "carried")
    for row in rows:
        row.update({name: Seen(*map(int, row[name])) for name in seen if row[name]})
    return [Holding(**row) for row in rows]
