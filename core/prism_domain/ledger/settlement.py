"""Makes a holding's entries lead from each observation to the next, as the node judges.

What is left over is an `unexplained` entry. This depends only on the entries and the observations,
so it is done again whenever either changes, and a rebuild gives the same.
"""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

import msgspec
from psycopg.sql import SQL, Composable, Composed

from prism_core.chain import NATIVE, chain_name
from prism_core.family import EVM_FAMILY, SOLANA_FAMILY, ChainFamily, family_of
from prism_domain.coverage.grants import CHAIN, KEPT, THIS_CHAIN, UNPOSTED, read
from prism_domain.coverage.history import OPEN
from prism_domain.coverage.plans import planned, planned_as
from prism_domain.ledger.entry import AFTER_TRANSACTIONS, UNEXPLAINED, entry_id
from prism_domain.ledger.outbox import queue_changed, queue_removed
from prism_runtime import metrics
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection

_AT_ONCE = 2000

IN_STRETCH = SQL("""holding = s.holding AND height > coalesce(s.low, -1)
    AND height <= s.high AND kind <> 'unexplained'""")

DIFFERENCES: dict[ChainFamily, Composed] = {
    # Each transaction states the balances around it, so a difference has its place among them.
    SOLANA_FAMILY: sql(
        """
SELECT height, tx_index, since, before - previous AS change, before AS balance FROM (
    SELECT *, lag(balance) OVER in_order AS previous, lag(height) OVER in_order AS since FROM (
        SELECT s.low AS height, {end} AS tx_index, 0 AS ordinal, NULL AS before,
            s.low_balance AS balance WHERE s.low IS NOT NULL
        UNION ALL
        SELECT height, tx_index, ordinal, balance - change, balance FROM entries WHERE {within}
        UNION ALL
        SELECT s.high, {end}, 0, s.balance, s.balance
    ) known WINDOW in_order AS (ORDER BY height, tx_index, ordinal)
) steps WHERE before <> previous""",
        within=IN_STRETCH,
        end=AFTER_TRANSACTIONS,
    ),
    EVM_FAMILY: sql(
        """
SELECT s.high AS height, {end} AS tx_index, s.low AS since, change, s.balance FROM (
    SELECT s.balance - s.low_balance - coalesce(sum(stated), 0) AS change
    FROM entries WHERE {within} AND s.low IS NOT NULL) summed
WHERE change <> 0""",
        within=IN_STRETCH,
        end=AFTER_TRANSACTIONS,
    ),
}
"""A query over the stretch `s`: a `holding`, and its balances at the heights `low` and `high`."""


def posted_below(chain: Composable) -> Composed:
    """SQL for the end of the complete range, or of the books that a rebuild restored past it."""
    return sql("upper({a} + {b})", a=read(chain, CHAIN), b=read(chain, KEPT))


# Until the tables hold a stretch's blocks, all of it would seem unexplained.
_DUE = sql(
    """
SELECT o.holding, wallet, asset, account, decimals, low, low_balance, o.height AS high, balance,
    parent, block_hash, block_time, o.spam,
    -- A watched token account's credit is its owner's, if that is watched too.
    differs AND NOT (account = wallet AND asset <> 'native' AND EXISTS (
        SELECT FROM holdings other JOIN watched_addresses ON address = other.wallet
        WHERE other.account = h.account AND other.account <> other.wallet AND removed IS NULL
    )) AS credits,
    differs AND created_at >= (SELECT began_at FROM notifier) - interval '30 days' AS news
FROM observations o, LATERAL (SELECT * FROM holdings WHERE id = o.holding OFFSET 0) h
LEFT JOIN LATERAL (
    SELECT height AS low, balance AS low_balance FROM observations
    WHERE holding = h.id AND height < o.height ORDER BY height DESC LIMIT 1) before ON true
WHERE o.chain_id = %(chain)s AND NOT settled AND isempty({unposted})
    AND NOT EXISTS (SELECT FROM ledger_topics WHERE restoring_from IS NOT NULL)
    AND o.height < {posted_below}
    AND NOT (low IS NULL AND o.chain_id = 0 AND moved >= 0 AND EXISTS (
        SELECT FROM watched_addresses w JOIN history_wallets ON entry = w.id
        JOIN history_requests USING (request)
        WHERE address = wallet AND removed IS NULL AND {open}))
ORDER BY o.height LIMIT {most}
""",
    unposted=read(THIS_CHAIN, UNPOSTED),
    posted_below=posted_below(THIS_CHAIN),
    open=OPEN,
    most=_AT_ONCE,
).as_string()

_STRETCHES = SQL("""json_to_recordset(%(stretches)s::json) s (
    holding int8, low int8, low_balance numeric, high int8, balance numeric, parent int8,
    news bool)""")
_FIND = """SELECT s.holding, s.high, d.*, e.block_hash, e.block_time
FROM {stretches}, LATERAL ({differences}) d LEFT JOIN LATERAL (
    SELECT * FROM entries WHERE (holding, height, tx_index) = (s.holding, d.height, d.tx_index)
        AND kind <> 'unexplained' LIMIT 1) e ON true"""
_STATED = """
SELECT height, id, stated FROM entries
WHERE holding = %s AND height > %s AND height <= %s AND kind <> 'unexplained'
ORDER BY height, tx_index, ordinal
"""
# Where a difference could not be placed in one block, the balances on the way are not known.
_RUN_ON = sql(
    """
WITH run AS (UPDATE entries e SET change = new.change, balance = new.balance, credit = new.credit
FROM {stretches}, LATERAL (
    SELECT height, id, change, was,
        CASE WHEN low >= parent OR low_balance + sum(change) OVER () = s.balance
            THEN low_balance + sum(change) OVER (ORDER BY height, tx_index, ordinal) END AS balance,
        stated IS NULL AND change > 0 AS credit
    FROM (
        SELECT height, tx_index, ordinal, id, stated, change AS was,
            coalesce((%(shown)s::jsonb->>id)::numeric, stated, 0) AS change
        FROM entries WHERE {within} AND s.low IS NOT NULL) shown) new
WHERE (e.chain_id, e.height, e.id) = (%(chain)s, new.height, new.id)
    AND (e.change, e.balance) IS DISTINCT FROM (new.change, new.balance)
RETURNING e.*, was, s.news), queued AS (
    INSERT INTO unpublished (chain_id, height, entry, withdrawn)
    SELECT chain_id, height, id,
        CASE change WHEN 0 THEN to_jsonb(run) || jsonb_build_object('change', was) END
    FROM run WHERE finalized AND change <> was
)
SELECT height, block_hash, id, change <> was AND finalized
    AND (news OR change = coalesce(stated, 0))
FROM run
""",
    stretches=_STRETCHES,
    within=IN_STRETCH,
).as_string()
_REPLACE = sql(
    """
WITH new AS MATERIALIZED (
    SELECT * FROM json_populate_recordset(NULL::entries, %(entries)s::json)
), gone AS (
    DELETE FROM entries WHERE ctid = ANY(ARRAY(
        SELECT e.ctid FROM {stretches}, LATERAL (
            SELECT ctid, id FROM entries WHERE holding = s.holding AND kind = 'unexplained'
                AND height > coalesce(s.low, -1) AND height <= s.high OFFSET 0) e
        WHERE e.id NOT IN (SELECT id FROM new)))
    RETURNING *
), made AS (
    INSERT INTO entries AS old (chain_id, height, id, holding, since, block_time, tx_index, ordinal,
        decimals, finalized, wallet, account, asset, kind, change, balance, block_hash, credit,
        replaces)
    SELECT %(chain)s, height, new.id, holding, since, block_time, tx_index, 0, decimals, true,
        wallet, account, asset, 'unexplained', change, balance, block_hash, credit, earlier.id
    FROM new, LATERAL (
        SELECT min(g.id) AS id FROM gone g
        WHERE g.holding = new.holding AND g.credit AND new.change > 0 AND (g.since = new.since
            OR g.height = new.height OR g.since < new.height AND new.since < g.height)) earlier
    ON CONFLICT (chain_id, height, id) DO UPDATE SET (since, tx_index, balance) = (
        excluded.since, excluded.tx_index, excluded.balance)
    WHERE (old.since, old.tx_index, old.balance)
        IS DISTINCT FROM (excluded.since, excluded.tx_index, excluded.balance)
    RETURNING *
), queued AS ({queue_made}), withdrawn AS ({queue_gone})
SELECT height, block_hash, id, true FROM made m WHERE NOT EXISTS (
    SELECT FROM entries e WHERE (e.chain_id, e.height, e.id) = (%(chain)s, m.height, m.id))
UNION ALL SELECT height, block_hash, id, false FROM gone
""",
    queue_made=queue_changed("made"),
    queue_gone=queue_removed("gone"),
    stretches=_STRETCHES,
).as_string()
# A token is spam from a log that moved nothing until its balance does change, and from a
# `balanceOf` that failed until one answers.
_SETTLED = sql(
    """
WITH done AS (
    UPDATE observations o SET settled = true FROM {stretches}
    WHERE (o.holding, o.height) = (s.holding, s.high)
    RETURNING o.holding, o.height, o.spam, s.balance <> s.low_balance AS changed
)
UPDATE holdings h SET checked = greatest(checked, highest),
    (spam, seen_height) = (
        coalesce(marks[1], h.spam AND NOT {answers_again}),
        CASE WHEN NOT {answers_again} THEN seen_height END)
FROM (
    SELECT holding, max(height) AS highest,
        array_agg(spam ORDER BY height DESC) FILTER (WHERE spam OR changed) AS marks
    FROM done GROUP BY 1) done
WHERE id = holding AND (moved > checked OR marks IS NOT NULL OR {answers_again})
""",
    answers_again=SQL("coalesce(seen_balance IS NULL AND seen_height < highest, false)"),
    stretches=_STRETCHES,
).as_string()
_AMEND = "INSERT INTO amendments (chain_id, height, hash, entry) VALUES (%s, %s, %s, %s)"


class _Stretch(NamedTuple):
    """From the observation before, if there is one, to one that is not settled."""

    holding: int
    wallet: str
    asset: str
    account: str
    decimals: int | None
    low: int | None
    low_balance: Decimal | None
    high: int
    balance: Decimal
    parent: int
    block_hash: str
    block_time: datetime | None
    credits: bool
    spam: bool
    news: bool


class _Difference(NamedTuple):
    holding: int
    high: int
    height: int
    tx_index: int
    since: int
    change: Decimal
    balance: Decimal
    block_hash: str | None
    block_time: datetime | None


def settle_observations(connection: Connection, chain_id: int) -> bool:
    """In the watermark's transaction. Returns whether any was due."""
    if not (due := planned_as(_Stretch, connection, _DUE, {"chain": chain_id})):
        return False
    family, stretches = family_of(chain_id), {(each.holding, each.high): each for each in due}
    asked = {"chain": chain_id, "stretches": _json([each._asdict() for each in due])}
    unexplained, news, shown = [], set[str](), dict[str, int]()
    find = sql(_FIND, stretches=_STRETCHES, differences=DIFFERENCES[family]).as_string()
    for found in planned_as(_Difference, connection, find, asked):
        stretch, left = stretches[found.holding, found.high], int(found.change)
        if family is EVM_FAMILY and stretch.asset != NATIVE:
            left = _overrule_logs(connection, stretch, left, shown)
        if left:
            unexplained.append(entry := _unexplained(chain_id, stretch, found, left))
            news.update([str(entry["id"])] if stretch.news else [])
    amended = []
    if family is EVM_FAMILY:
        run_on = planned(connection, _RUN_ON, asked | {"shown": _json(shown)})
        amended += [place for *place, overruled in run_on if overruled]
    for *place, made in planned(connection, _REPLACE, asked | {"entries": _json(unexplained)}):
        if not made or place[-1] in news:
            amended.append(place)
            metrics.UNEXPLAINED.labels(chain_name(chain_id)).inc(made)
    if amended:
        connection.cursor().executemany(_AMEND, [(chain_id, *place) for place in amended])
    planned(connection, _SETTLED, asked)
    if family is EVM_FAMILY:
        connection.execute("NOTIFY prism_amendments")  # a token's events may have waited
    return True


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _overrule_logs(
    connection: Connection, stretch: _Stretch, difference: int, shown: dict[str, int]
) -> int:
    """Puts into `shown` what a token's balance says of its logs. Returns what is left over."""
    assert stretch.low is not None
    if stretch.low < stretch.parent and not stretch.spam:  # it could be any block's
        return difference
    rows = connection.execute(_STATED, [stretch.holding, stretch.low, stretch.high]).fetchall()
    stated = [None if amount is None else int(amount) for *_, amount in rows]
    changes = [0] * len(rows) if stretch.spam else as_shown(stated, difference)
    shown.update((name, change) for (_, name, _), change in zip(rows, changes, strict=True))
    return difference + sum(filter(None, stated)) - sum(changes)


def as_shown(stated: Sequence[int | None], difference: int) -> list[int]:
    """One block's changes, when the balance moved by `difference` more than its logs state.

    A log with no amount takes all of it. Otherwise, those that state too much share it by size.
    """
    changes = [amount or 0 for amount in stated]
    if None in stated:
        changes[stated.index(None)] = difference
        return changes
    excess = sum(change for change in changes if change * difference < 0)
    cut = min(abs(difference), abs(excess))
    for place, change in enumerate(changes):
        if change * difference < 0:
            share = cut * change // excess
            changes[place] += share if difference > 0 else -share
            cut, excess = cut - share, excess - change
    return changes


def _unexplained(
    chain_id: int, stretch: _Stretch, found: _Difference, change: int
) -> dict[str, object]:
    holding = stretch.wallet, stretch.asset, stretch.account
    place = found.height, found.tx_index
    return stretch._asdict() | {
        "id": entry_id(chain_id, *holding, UNEXPLAINED, *place, change),
        "height": found.height,
        "tx_index": found.tx_index,
        "since": found.since,
        "change": change,
        "balance": found.balance,
        "block_hash": found.block_hash or stretch.block_hash,
        "block_time": found.block_time or stretch.block_time,
        "credit": change > 0 and stretch.credits,
    }
