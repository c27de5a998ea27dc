"""WALLET_RETENTION_DAYS: removes the old part of watched wallets' books, and leaves an opening."""

import logging

from psycopg.sql import Literal

from prism_core.chain import chain_name
from prism_domain.coverage.grants import (
    FORGOTTEN,
    KEPT,
    THIS_CHAIN,
    Subject,
    grant,
    read,
    revoke,
)
from prism_domain.coverage.spans import Span, inside, without
from prism_domain.ledger.settlement import posted_below
from prism_domain.retention.slack import delete_range
from prism_domain.store.locks import own_watermark, share_rows
from prism_domain.store.partitions import OWN_PARTITIONS, Range, chain_partitions
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, scalar

_ENTRIES_AT_ONCE = 10_000

_BEFORE = """(SELECT height FROM {table} WHERE chain_id = %(chain)s AND block_time < cutoff
    AND block_time > 'epoch' ORDER BY block_time DESC, height DESC LIMIT 1)"""
# The cut moves once an hour, and never past a block that is unchecked or has events to give.
_CUT = sql(
    """
SELECT least(coalesce(greatest({manifests}, {kept}, {entries}) + 1, 0),
        greatest({posted_below}, retained_from),
        (SELECT min(height) FROM block_events WHERE chain_id = %(chain)s AND height >= c.start
            AND (sequence > (SELECT read_through FROM notifier)
                OR sequence IN (TABLE deferred_blocks))),
        (SELECT min(height) FROM amendments WHERE chain_id = %(chain)s)),
    coalesce(upper({forgotten}), 0)
FROM chains c,
    (SELECT date_trunc('hour', now() - %(days)s * interval '24 hours')) t (cutoff)
WHERE chain_id = %(chain)s
""",
    manifests=sql(_BEFORE, table="manifests"),
    kept=sql(_BEFORE, table="kept_blocks"),
    entries=sql(_BEFORE, table="entries"),
    posted_below=posted_below(THIS_CHAIN),
    forgotten=read(THIS_CHAIN, FORGOTTEN),
)
_STEP = sql(
    """SELECT height + 1 FROM entries WHERE chain_id = %(chain)s AND height < %(cut)s
    ORDER BY height OFFSET {most} LIMIT 1""",
    most=Literal(_ENTRIES_AT_ONCE),
)
# A holding opens on its last observation, or else on the balance after its last entry. If that is
# not known, it has no opening: from an earlier one, the removed entries would seem unexplained.
_OPEN = """
WITH gone AS (
    DELETE FROM entries WHERE chain_id = %(chain)s AND height < %(cut)s RETURNING *
), last AS (
    SELECT DISTINCT ON (holding) holding, height, block_time, block_hash, balance, finalized
    FROM gone WHERE holding IS NOT NULL
    ORDER BY holding, height DESC, tx_index DESC, ordinal DESC
), outdated AS (
    DELETE FROM observations o USING last WHERE o.holding = last.holding AND o.height < last.height
)
INSERT INTO observations (holding, height, parent, block_time, created_at, chain_id, differs, spam,
    settled, balance, block_hash)
SELECT holding, height, height - 1, block_time, now(), %(chain)s, false, false, true, balance,
    block_hash
FROM last WHERE finalized AND balance IS NOT NULL ON CONFLICT DO NOTHING
"""
# The last block below the cut still tells the time.
_OLD_BLOCKS = "FROM kept_blocks WHERE chain_id = %(chain)s AND height < %(cut)s - 1"
_RANGES = "SELECT low, high - 1 FROM partitions WHERE chain_id = %s"

log = logging.getLogger(__name__)


def forget_books(connection: Connection, chain_id: int, days: float) -> None:
    """The claims go with the entries, and the kept rows follow. It can be cut off anywhere."""
    asked: dict[str, float] = {"chain": chain_id, "days": days}
    ((due, before),) = connection.execute(_CUT, asked).fetchall()
    cut, step = max(due, before), None
    while step != cut:
        step = scalar(connection, _STEP, {"chain": chain_id, "cut": cut}) or cut
        with connection.transaction():
            connection.execute(share_rows(chain_id))
            connection.execute(own_watermark(chain_id))
            connection.execute(_OPEN, {"chain": chain_id, "cut": step})
            grant(connection, chain_id, {Subject(FORGOTTEN, ""): [Span(0, step - 1)]})
            revoke(connection, chain_id, [Span(0, step - 1)], KEPT)
    if cut > before:
        log.info("WALLET_RETENTION_DAYS: removed %s's books before %d", chain_name(chain_id), cut)
    old = sql("SELECT EXISTS (SELECT {blocks})", blocks=sql(_OLD_BLOCKS))
    if cut > before or scalar(connection, old, {"chain": chain_id, "cut": cut}):
        _remove_kept_rows(connection, chain_id, cut)


def _remove_kept_rows(connection: Connection, chain_id: int, cut: int) -> None:
    """Those in a range that has yet to expire are the bulk's, and go with it."""
    with connection.transaction():
        connection.execute("SET LOCAL lock_timeout = '5s'")
        connection.execute(OWN_PARTITIONS)  # so that no range opens among them
        ranges = map(Span._make, connection.execute(_RANGES, [chain_id]))
        thinned = without([Span(0, cut - 1)], ranges)
        for topic, own in chain_partitions(connection, chain_id).items():
            removed = sum(
                delete_range(connection, home.sql, Range(chain_id, first, last + 1))
                for home in own
                for first, last in inside(thinned, Span(home.low, home.high - 1))
            )
            if removed:
                change = [chain_id, thinned[-1].last, topic.table, -removed]
                connection.execute("INSERT INTO changes VALUES (%s, %s, %s, %s)", change)
        forget = sql("DELETE {blocks}", blocks=sql(_OLD_BLOCKS))
        connection.execute(forget, {"chain": chain_id, "cut": cut})
