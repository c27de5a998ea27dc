"""What wallets' ranges rest on, as a document of the books topic: the claims that outlast the bulk.

It speaks only for final heights whose blocks' own documents are on the topic before it.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
from psycopg.sql import SQL

from prism_domain.coverage.expiry import kept_subject
from prism_domain.coverage.grants import (
    CHAIN,
    CHECKED,
    EXPIRED,
    FORGOTTEN,
    KEPT,
    KEPT_FINAL,
    PUBLISHED,
    THIS_CHAIN,
    TIMED,
    UNPOSTED,
    Subject,
    grant,
    read,
    revoke,
)
from prism_domain.coverage.spans import EVERY_HEIGHT, Span, multirange, spans_of, united, without
from prism_domain.ledger.books import block_of
from prism_domain.ledger.outbox import DueBlock
from prism_domain.retention.kept import kept_places
from prism_domain.store.chain_tables import tables_of
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column, scalar

_HEIGHTS = {
    name: read(THIS_CHAIN, name)
    for name in (CHECKED, EXPIRED, FORGOTTEN, KEPT, PUBLISHED, TIMED, UNPOSTED)
} | {"complete": read(THIS_CHAIN, CHAIN)}
_FINAL = sql(
    """({complete} * int8multirange(int8range(0, 1 + coalesce((
    SELECT max(height) FROM final_blocks WHERE chain_id = %(chain)s AND stored AND hash <> ''
        AND height < upper({complete})), -1))))""",
    **_HEIGHTS,
)
_CHAINS = "SELECT chain_id FROM chains WHERE EXISTS (TABLE watched_addresses)"
_BEHIND = sql("SELECT NOT isempty({final} - {published})", final=_FINAL, **_HEIGHTS).as_string()

# As retention keeps them: the blocks on either side of each quarter of an hour.
_QUEUE_TIMES = sql(
    """
WITH new AS (SELECT {final} - {timed} AS heights), queued AS (
    INSERT INTO unpublished (chain_id, height)
    SELECT DISTINCT %(chain)s, side FROM new, unnest(heights) span, LATERAL (
        SELECT height, lag(height) OVER in_order AS before, date_bin('15 min', block_time, 'epoch')
            IS DISTINCT FROM date_bin('15 min', lag(block_time) OVER in_order, 'epoch') AS begins
        FROM manifests WHERE chain_id = %(chain)s AND height >= lower(span) - 1
            AND height < upper(span) WINDOW in_order AS (ORDER BY height)) m,
        unnest(ARRAY[before, height]) side
    WHERE begins AND height <@ span AND side IS NOT NULL
)
SELECT heights FROM new
""",
    final=_FINAL,
    **_HEIGHTS,
).as_string()
_QUEUE_BLOCKS = """
INSERT INTO unpublished (chain_id, height, happened_at)
SELECT {chain}, height, 'epoch' FROM (
    SELECT height FROM kept_blocks WHERE chain_id = {chain}
    UNION SELECT height FROM history_blocks WHERE chain_id = {chain}
    UNION SELECT height FROM ({places}) kept WHERE {scanned}) blocks
"""

# While the tables lack a block that they had, the topic keeps the range that can bring it back.
_SAFE = sql(
    """
SELECT known - new * int8multirange(int8range(coalesce(least(
        (SELECT min(height) FROM unpublished
        WHERE chain_id = %(chain)s AND height <@ new AND height <> ALL(%(due)s::int8[])),
        (SELECT min(height) FROM entries WHERE chain_id = %(chain)s AND NOT finalized
            AND height >= lower(new * final) AND height < upper(final) AND height <@ (new * final))
    ), upper(known)), NULL)), retained_from
FROM chains, LATERAL (SELECT {final} * {timed} AS final OFFSET 0) f,
    LATERAL (SELECT final + {published} + {kept} - {forgotten} - {unposted} AS known OFFSET 0) k,
    LATERAL (SELECT known - {published} AS new OFFSET 0) n
WHERE chain_id = %(chain)s AND NOT isempty(known) AND isempty(
    {published} - {checked} - {kept} - {forgotten} - int8multirange(int8range(0, retained_from))
    - (SELECT coalesce(range_agg(int8range(first, last, '[]')), int8multirange())
        FROM accepted_gaps WHERE chain_id = %(chain)s))
""",
    final=_FINAL,
    **_HEIGHTS,
).as_string()
# Where a block is stored, its own grants speak.
_GRANTS = sql(
    """
SELECT subject, proof, CASE WHEN subject = %(expired)s THEN heights
    WHEN subject LIKE %(kept)s || ' %%' THEN heights * safe - {checked} ELSE heights * safe END
FROM coverage, CAST(%(safe)s AS int8multirange) safe WHERE chain_id = %(chain)s ORDER BY 1, 2
""",
    **_HEIGHTS,
).as_string()
_LAST_BLOCK = "SELECT {block} FROM unnest(%(heights)s::int8[]) h"
# The complete range is about to give up what lies below the topic's `retained_from`.
_STORED = sql(
    """SELECT {checked} * {complete} * int8multirange(int8range(retained_from, NULL)), {forgotten}
    FROM chains WHERE chain_id = %(chain)s""",
    **_HEIGHTS,
).as_string()
_EXPIRE = """
UPDATE chains SET retained_from = %(height)s
WHERE chain_id = %(chain)s AND retained_from < %(height)s
"""


class WalletsRange(msgspec.Struct):
    heights: list[Span]
    retained_from: int
    expired: list[Span]
    claims: list[tuple[Subject, list[Span]]]
    block: dict[str, Any] | None
    """The last one, which tells the time up to which the range holds."""

    @property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()


def has_grown(connection: Connection) -> bool:
    """Whether some chain is final past its published range."""
    chains = column(connection, _CHAINS)
    return any(scalar(connection, _BEHIND, {"chain": chain_id}) for chain_id in chains)


def queue_times(connection: Connection) -> None:
    """The blocks by which a statement's times become heights, among the newly final ones."""
    for chain_id in column(connection, _CHAINS):
        with connection.transaction():
            new = spans_of(scalar(connection, _QUEUE_TIMES, {"chain": chain_id}))
            grant(connection, chain_id, {Subject(TIMED, ""): new})


def queue_blocks(connection: Connection, was_filled: bool) -> None:
    """For a new books topic, the blocks with no entry. An upgrade queues most as it posts them."""
    for chain_id in column(connection, _CHAINS):
        tables = tables_of(chain_id)
        places, scanned = kept_places(tables, SQL(">= 0")), SQL("true" if was_filled else "false")
        connection.execute(tables.sql(_QUEUE_BLOCKS, places=places, scanned=scanned))
        revoke(connection, chain_id, [EVERY_HEIGHT], PUBLISHED, TIMED)


def read_ranges(connection: Connection, due: Sequence[DueBlock]) -> dict[int, WalletsRange]:
    """By chain, as they will hold once the blocks that are `due` have been published."""
    ranges = {}
    for chain_id in column(connection, _CHAINS):
        asked = {"chain": chain_id, "due": [b.height for b in due if b.chain_id == chain_id]}
        for heights, retained_from in connection.execute(_SAFE, asked).fetchall():
            if safe := spans_of(heights):
                ranges[chain_id] = _range(connection, chain_id, safe, retained_from)
    return ranges


def _range(
    connection: Connection, chain_id: int, safe: list[Span], retained_from: int
) -> WalletsRange:
    asked = {"chain": chain_id, "safe": multirange(safe), "kept": KEPT, "expired": EXPIRED}
    claims, expired = defaultdict[Subject, list[Span]](list), []
    for name, proof, heights in connection.execute(_GRANTS, asked):
        if name == EXPIRED:
            expired = spans_of(heights)
        elif heights and name != KEPT and (subject := kept_subject(Subject(name, proof))):
            claims[subject] += spans_of(heights)
    tables = tables_of(chain_id)
    last = tables.sql(_LAST_BLOCK, block=block_of(tables))
    block = scalar(connection, last, {"heights": [safe[-1].last]})
    listed = [(subject, united(spans)) for subject, spans in claims.items()]
    return WalletsRange(safe, retained_from, expired, listed, block)


def mark_published(connection: Connection, chain_id: int, published: WalletsRange) -> None:
    grant(connection, chain_id, {Subject(PUBLISHED, ""): published.heights})


def restore_expiry(connection: Connection, chain_id: int, saved: WalletsRange) -> None:
    """What retention had dropped is no gap. Any other block that the topics have lost is one."""
    connection.execute(_EXPIRE, {"chain": chain_id, "height": saved.retained_from})
    grant(connection, chain_id, {Subject(EXPIRED, ""): saved.expired})


def restore_claims(connection: Connection, chain_id: int, saved: WalletsRange) -> None:
    """Once the blocks' documents are in the tables, for the heights that are not complete there."""
    (found,) = connection.execute(_STORED, {"chain": chain_id})
    stored, forgotten = map(spans_of, found)
    claims = {**dict(saved.claims), KEPT_FINAL: saved.heights}
    granted = {name: without(spans, [*stored, *forgotten]) for name, spans in claims.items()}
    granted |= dict.fromkeys((Subject(PUBLISHED, ""), Subject(TIMED, "")), saved.heights)
    grant(connection, chain_id, granted)
