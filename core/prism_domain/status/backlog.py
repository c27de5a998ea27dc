"""What awaits a chain's reconciler. A writer looks now and then, and the status reads its note.

No table says since when an entry has been both final and unchecked: a wallet's history brings old
entries, and a busy wallet always has new ones. So the writer notes the holdings that wait, and
times them until the last has been checked. Then it notes the next.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from psycopg.types.json import Jsonb

from prism_core.chain import chain_name
from prism_core.family import EVM_FAMILY
from prism_domain.coverage.by_address import unreconciled
from prism_domain.coverage.history import OPEN
from prism_domain.coverage.plans import planned, planned_as
from prism_domain.ledger.tokens import PATIENCE_MINUTES
from prism_domain.watchlist.watched import LISTED_SQL
from prism_runtime import metrics
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection

MOST_COUNTED = 10_000
_MOST_TIMED = 200
_TURN_SECONDS, _SECONDS_FOR_A_WALLET = 1800, 3  # three times what a turn takes by default

_CHAINS = sql(
    """
SELECT chain_id, backlog, extract(epoch FROM now())::float8 AS now,
    (SELECT max(height) FROM final_blocks WHERE chain_id = c.chain_id
        AND stored AND hash <> '' AND height <= complete_through) AS final,
    observed_at IS NOT NULL OR EXISTS (
        SELECT FROM reports WHERE (stage, chain_id) = ('reconciler', c.chain_id)) AS heard,
    (SELECT count(*) FROM (
        SELECT FROM entries WHERE kind = 'unexplained' AND chain_id = c.chain_id LIMIT {most}
    ) counted) AS unexplained,
    lower({unreconciled}) AS unreconciled, ({listed}) AS listed
FROM chains c JOIN watermarks USING (chain_id)""",
    most=MOST_COUNTED,
    unreconciled=unreconciled(sql("c.chain_id")),
    listed=sql(LISTED_SQL),
).as_string()
_WATCHED = """
SELECT true FROM watched_addresses
WHERE starts_with(address, '0x') = %(evm)s AND chain_id IN (0, %(chain)s) AND removed IS NULL
ORDER BY chain_id, added LIMIT 1
"""
# Spam is asked for only in passing, and a wallet's first balance waits for its history.
_WAITING = """
SELECT id FROM holdings h
WHERE chain_id = %(chain)s AND moved > checked AND NOT spam {among}
    AND (SELECT true FROM entries
        WHERE holding = h.id AND height > checked AND height <= %(final)s LIMIT 1)
    AND (SELECT bool_and(NOT EXISTS (
            SELECT FROM history_wallets JOIN history_requests USING (request)
            WHERE entry = w.id AND {open}))
        FROM watched_addresses w
        WHERE address = h.wallet AND removed IS NULL AND w.chain_id IN (0, h.chain_id))
ORDER BY checked LIMIT {most}
"""
_ALL_WAITING, _STILL_WAITING = (
    sql(_WAITING, among=sql(among), open=OPEN, most=MOST_COUNTED).as_string()
    for among in ("", "AND id = ANY(%(timed)s::int8[])")
)


@dataclass(frozen=True)
class Backlog:
    """Kept in `chains.backlog`, so that no restart hides a stall."""

    heard: bool = False
    """A reconciler has worked on this chain."""
    watched: bool = False
    unchecked: int = 0
    unexplained: int = 0
    timed: list[int] = field(default_factory=list)
    """Holdings whose entries up to the height `final` have been unchecked `since` that time."""
    final: int | None = None
    since: float | None = None
    unreconciled: int | None = None
    """The lowest final height that was searched by address, and awaits some wallet's balances."""
    overdue_at: float | None = None

    def seconds(self, now: float) -> float:
        return 0 if self.since is None else max(now - self.since, 0)

    def problem(self, now: float) -> str | None:
        if (minutes := self.seconds(now) / 60) <= PATIENCE_MINUTES:
            return self._standstill() if self.overdue_at and now > self.overdue_at else None
        waiting = f"a balance that moved in a final block has been unchecked for {minutes:,.0f} min"
        if self.heard:
            return f"the reconciler is behind: {waiting}"
        return f"the reconciler is missing: none has an RPC endpoint of this chain, and {waiting}"

    def _standstill(self) -> str:
        return (
            f"the reconciler is behind: block {self.unreconciled} has long been final, and some "
            "wallet's balances or token accounts have not been read since; see `prism doctor`"
        )


class _Chain(NamedTuple):
    chain_id: int
    backlog: dict[str, Any]
    now: float
    final: int | None
    heard: bool
    unexplained: int
    unreconciled: int | None
    listed: int


def note_backlogs(connection: Connection) -> None:
    for chain in planned_as(_Chain, connection, _CHAINS, {}):
        before = Backlog(**chain.backlog)
        if (backlog := _look(connection, chain, before)) != before:
            update = "UPDATE chains SET backlog = %s WHERE chain_id = %s"
            connection.execute(update, [Jsonb(asdict(backlog)), chain.chain_id])
        metrics.UNCHECKED_SECONDS.labels(chain_name(chain.chain_id)).set(backlog.seconds(chain.now))


def _look(connection: Connection, chain: _Chain, before: Backlog) -> Backlog:
    def waiting(query: str, **asked: object) -> list[int]:
        return [each for (each,) in planned(connection, query, asked | {"chain": chain.chain_id})]

    evm = EVM_FAMILY.has(chain.chain_id)
    watched = planned(connection, _WATCHED, {"chain": chain.chain_id, "evm": evm})
    due = [] if chain.final is None else waiting(_ALL_WAITING, final=chain.final)
    backlog = Backlog(before.heard or chain.heard, bool(watched), len(due), chain.unexplained)
    if chain.unreconciled is not None and chain.unreconciled <= (chain.final or -1):
        at = chain.now + max(_TURN_SECONDS, _SECONDS_FOR_A_WALLET * chain.listed)
        same = chain.unreconciled == before.unreconciled
        backlog = replace(
            backlog, unreconciled=chain.unreconciled, overdue_at=before.overdue_at if same else at
        )
    if before.timed and (left := waiting(_STILL_WAITING, final=before.final, timed=before.timed)):
        return replace(backlog, timed=left, final=before.final, since=before.since)
    if due:
        return replace(backlog, timed=due[:_MOST_TIMED], final=chain.final, since=chain.now)
    return backlog
