"""Heights that were searched by address, which count only once the balances bear them out.

A node that has lost a transaction gives the same empty answer as one that has none.
"""

import time

from psycopg.sql import SQL, Composable, Composed, Literal

from prism_core.chain import NATIVE, SOLANA
from prism_domain.coverage.grants import RECONCILED, SEARCHED, THIS_CHAIN, Subject, grant, read
from prism_domain.coverage.plans import planned
from prism_domain.coverage.spans import Span
from prism_domain.ledger.entry import TOKEN_ACCOUNTS
from prism_runtime.postgres.compose import Part, sql
from prism_runtime.postgres.connection import Connection

_SHORTEST_REST = 1
_REST_FACTOR = 50  # so that a long list costs little

# On Solana the listing counts too, since a payment can open a token account. A token that awaits
# its first balance holds back only the heights from its first entry on.
_OF_WALLET = """(
SELECT CASE WHEN count(observed) FILTER (WHERE asset IN ({native}, {listing}))
        > ({chain} = {solana})::int
    THEN min(coalesce(observed, (SELECT min(height) - 1 FROM entries WHERE holding = h.id)))
    ELSE -1 END
FROM holdings h LEFT JOIN LATERAL (
    SELECT height AS observed FROM observations WHERE holding = h.id AND settled
    ORDER BY height DESC LIMIT 1) last ON true
WHERE h.wallet = {wallet} AND h.chain_id = {chain} AND NOT h.spam)"""
_AFTER = """(
SELECT CASE WHEN isempty(searched) THEN searched
    ELSE searched - int8multirange(int8range(0, {through} + 1)) END
FROM (SELECT {searched} AS searched OFFSET 0) every)"""


def _reconciled_through(chain: Part, wallet: Composable) -> Composed:
    names = {"native": Literal(NATIVE), "listing": Literal(TOKEN_ACCOUNTS)}
    return sql(_OF_WALLET, chain=chain, wallet=wallet, solana=SOLANA, **names)


def unreconciled(chain: Part, wallet: Composable | None = None) -> Composed:
    """SQL for the heights that await every watched wallet's balances, or this one's."""
    searched = read(chain, SEARCHED)
    if wallet:
        return sql(_AFTER, searched=searched, through=_reconciled_through(chain, wallet))
    return sql("({a} - {b})", a=searched, b=read(chain, RECONCILED))


_WAITING = sql(
    "SELECT chain_id FROM chains c WHERE NOT isempty({w})", w=unreconciled(SQL("c.chain_id"))
).as_string()
_OF_ALL = sql(
    """
SELECT least(coalesce((
    SELECT max(height) FROM final_blocks WHERE chain_id = {chain} AND stored AND hash <> ''), -1), (
    SELECT min({through}) FROM watched_addresses w
    WHERE starts_with(address, '0x') = ({chain} <> {solana}) AND w.chain_id IN (0, {chain})
        AND removed IS NULL))
""",
    chain=THIS_CHAIN,
    solana=SOLANA,
    through=_reconciled_through(THIS_CHAIN, SQL("w.address")),
).as_string()


class Reconciliation:
    """Grants `reconciled` up to the wallet that was checked longest ago."""

    def __init__(self) -> None:
        self._due = 0.0

    def step(self, connection: Connection) -> None:
        if (began := time.monotonic()) < self._due:
            return
        for (chain_id,) in planned(connection, _WAITING, None):
            ((through,),) = planned(connection, _OF_ALL, {"chain": chain_id})
            if through >= 0:
                grant(connection, chain_id, {Subject(RECONCILED, ""): [Span(0, through)]})
        self._due = began + max(_REST_FACTOR * (time.monotonic() - began), _SHORTEST_REST)
