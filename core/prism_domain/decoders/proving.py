"""Proves stored blocks against the chain, and takes away those that a reorg or retention ended."""

from collections import defaultdict
from functools import partial

from prism_domain.coverage.folding import FOLDED_HEIGHTS
from prism_domain.coverage.grants import CHAIN, THIS_CHAIN, grant, read
from prism_domain.coverage.plans import planned
from prism_domain.coverage.spans import spans_of
from prism_domain.decoders.catalogue import Decoder, by_id
from prism_domain.decoders.children import adopt_earlier, follow_parent
from prism_domain.decoders.coverage import (
    BY_ADDRESS,
    DECODED,
    FINAL,
    proven_heights,
    subject_of,
    uncover,
)
from prism_domain.decoders.entries import tables_in
from prism_domain.decoders.guard import ADOPTING, TIDYING, WITHDRAWING, on_tables_of
from prism_domain.decoders.partitions import EXPIRED, drop_expired
from prism_domain.decoders.schema import altered, make_tables
from prism_domain.decoders.store import delete_rows
from prism_domain.store.locks import rows_key
from prism_runtime import metrics
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column, scalar

TURNS = 12

# A revision may have come while the block was being written, and so have missed it.
_OUTDATED = """
UPDATE decoded_blocks d SET state = 'void' FROM revisions r
WHERE state = 'stored' AND d.chain_id = %(chain)s
    AND (r.chain_id, r.height) = (d.chain_id, d.height) AND r.revision > d.revision
"""
# A block also speaks for the heights between it and its parent, once it is known to be the chain's.
_PROVE = """
WITH due AS (
    SELECT d.* FROM decoded_blocks d JOIN watermarks USING (chain_id)
    LEFT JOIN block_checks c USING (chain_id, height)
    LEFT JOIN final_blocks f USING (chain_id, height)
    WHERE state = 'stored' AND chain_id = %(chain)s AND d.whole
        AND (d.hash = '' OR coalesce(f.hash, d.hash) = d.hash AND coalesce(c.hash, d.hash) = d.hash)
        AND (d.final OR c.whole AND (height BETWEEN complete_from AND complete_through OR f.stored))
    FOR UPDATE OF d SKIP LOCKED
), emptied AS (
    DELETE FROM decoded_blocks WHERE (chain_id, height, decoder) IN (
        SELECT chain_id, height, decoder FROM due WHERE counts = '{}')
), proven AS (
    UPDATE decoded_blocks SET state = 'proven' WHERE (chain_id, height, decoder) IN (
        SELECT chain_id, height, decoder FROM due WHERE counts <> '{}')
)
SELECT decoder, earlier, range_agg(span), range_agg(span) FILTER (WHERE final),
    range_agg(span) FILTER (WHERE by_address)
FROM due, generate_series(1, edition) earlier,
    int8range(least(parent + 1, height), height, '[]') span
GROUP BY 1, 2
"""
# The withdrawal of an orphan leaves a hole where the chain has no block. The next block shows
# that, but one that came by address only to the editions that it was fetched for.
_EMPTY_HOLES = sql(
    """
SELECT id, e, range_agg(hole), NULL, NULL
FROM decoders, generate_series(1, edition) e, LATERAL (SELECT {proven} OFFSET 0) held (heights),
    unnest(int8multirange(range_merge(heights)) - heights) hole
WHERE NOT dropped AND hole <@ {complete} AND NOT hole && {folded} AND NOT EXISTS (
    SELECT FROM block_checks
    WHERE chain_id = %(chain)s AND height >= lower(hole) AND height < upper(hole)
) AND (
    SELECT c.parent < lower(hole) AND (proof IN ('counts', 'parent links')
        OR asked_version <@ versions AND asked_version >= (
            SELECT version FROM decoder_editions x WHERE (x.decoder, x.edition) = (id, e)))
    FROM block_checks c
    WHERE chain_id = %(chain)s AND height >= upper(hole) ORDER BY height LIMIT 1)
GROUP BY 1, 2
""",
    proven=proven_heights(THIS_CHAIN, "id", "e"),
    complete=read(THIS_CHAIN, CHAIN),
    folded=FOLDED_HEIGHTS,
).as_string()
_UNSETTLED = """
SELECT state, chain_id, array_agg(DISTINCT decoder) FILTER (WHERE state = 'void'),
    bool_or(counts <> '{}' OR final)
FROM decoded_blocks WHERE state <> 'proven' GROUP BY 1, 2
"""
_ADOPTING = """
SELECT c.id, p.id, c.adopting_from FROM decoders c JOIN decoders p ON p.id = c.parent
WHERE c.adopting_from IS NOT NULL AND NOT (c.dropped OR p.dropped) AND p.made = p.edition
"""
_VOID = "SELECT chain_id, height, counts FROM decoded_blocks WHERE state = 'void' AND decoder = %s"
_FORGET = """
DELETE FROM decoded_blocks
WHERE decoder = %s AND (chain_id, height) IN (SELECT * FROM unnest(%s::int8[], %s::int8[]))
"""
_UNTIDY = sql(
    """SELECT id FROM decoders WHERE made < edition OR problem IS NOT NULL AND NOT dropped
    UNION SELECT decoder FROM {expired}
    UNION SELECT id FROM decoders d JOIN decoded_partitions p ON decoder = id
    WHERE NOT EXISTS (
        SELECT FROM pg_inherits WHERE inhrelid = to_regclass(format('%I.%I', d.name, p.name)))""",
    expired=EXPIRED,
)
_COMPARED = """
SELECT id FROM decoders WHERE NOT dropped
    AND coalesce(id %% %(turns)s = %(turn)s OR id IN (SELECT decoder FROM decoded_partitions), true)
"""
_COUNTS = """
SELECT count(*), count(*) FILTER (WHERE active), count(coalesce(problem, history_problem)),
    array_agg(id) FILTER (WHERE matched < unmatched AND coalesce(problem, history_problem) IS NULL)
FROM decoders WHERE NOT dropped
"""
# Those that have no rows have no partition to go with.
_SWEEP = sql(
    """
DELETE FROM decoded_parts WHERE stored_at < now() - interval '1 day';
DELETE FROM decoded_blocks d USING chains k
WHERE d.chain_id = k.chain_id AND height < retained_from AND state = 'proven' AND NOT EXISTS (
    SELECT FROM decoded_partitions p
    WHERE (p.decoder, p.chain_id) = (d.decoder, d.chain_id) AND height >= low AND height < high
) AND NOT height <@ {proven}
""",
    proven=proven_heights(sql("d.chain_id"), sql("d.decoder")),
)


def settle(connection: Connection, quiet_too: bool = True) -> bool:
    """Returns whether any block waits. Live ones that gave nothing are cheaper many at once."""
    if scalar(connection, "SELECT true FROM decoded_losses LIMIT 1"):
        with connection.transaction():
            losses = connection.execute("DELETE FROM decoded_losses RETURNING *").fetchall()
            for decoder_id, chain_id, heights in losses:
                uncover(connection, decoder_id, chain_id, *spans_of(heights))
    unsettled = connection.execute(_UNSETTLED).fetchall()
    for state, chain_id, _, awaited in unsettled:
        if state == "stored" and (awaited or quiet_too):
            _prove(connection, chain_id)
    if void := [decoder_id for _, _, ids, _ in unsettled for decoder_id in ids or ()]:
        for decoder in by_id(connection, void).values():
            on_tables_of(connection, decoder, WITHDRAWING, _remove_void)
    adopting = connection.execute(_ADOPTING).fetchall()
    for child_id, parent_id, first in adopting:
        both = by_id(connection, [child_id, parent_id])
        step = partial(adopt_earlier, both[child_id], first)
        on_tables_of(connection, both[parent_id], ADOPTING, step)
    return bool(unsettled or adopting)


def _prove(connection: Connection, chain_id: int) -> None:
    with connection.transaction():
        share = sql("SELECT pg_try_advisory_xact_lock_shared({key})", key=rows_key(chain_id))
        if scalar(connection, share):  # or a revision is under way
            planned(connection, _OUTDATED, {"chain": chain_id})
            if _grant(connection, chain_id, _PROVE):
                _grant(connection, chain_id, _EMPTY_HOLES)


def _grant(connection: Connection, chain_id: int, query: str) -> bool:
    granted = {
        subject_of(decoder_id, edition, proof): spans_of(heights)
        for decoder_id, edition, *proven in planned(connection, query, {"chain": chain_id})
        for proof, heights in zip((DECODED, FINAL, BY_ADDRESS), proven, strict=True)
    }
    grant(connection, chain_id, granted)
    return bool(granted)


def _remove_void(connection: Connection, decoder: Decoder) -> None:
    void = connection.execute(_VOID, [decoder.id]).fetchall()
    places = defaultdict[tuple[str, int], list[int]](list)
    for chain_id, height, counts in void:
        for table in tables_in(counts):
            places[table, chain_id].append(height)
    for (table, chain_id), heights in places.items():
        delete_rows(connection, decoder, table, chain_id, heights)
    for (_, chain_id), heights in places.items():
        follow_parent(connection, decoder, chain_id, heights)
    connection.execute(_FORGET, [decoder.id, [row[0] for row in void], [row[1] for row in void]])


def _put_in_order(connection: Connection, decoder: Decoder) -> None:
    make_tables(connection, decoder)
    drop_expired(connection, decoder)


def tidy(connection: Connection, turn: int | None = None) -> None:
    """Makes the tables that are due or missing, and drops expired partitions.

    A decoder with no rows has none to lose, so its tables are compared only in its own `turn`.
    """
    compared = by_id(connection, column(connection, _COMPARED, {"turns": TURNS, "turn": turn}))
    untidy = column(connection, _UNTIDY) + altered(connection, list(compared.values()))
    for decoder in by_id(connection, untidy).values():
        on_tables_of(connection, decoder, TIDYING, _put_in_order)
    ((known, active, troubled, suspects),) = connection.execute(_COUNTS).fetchall()
    if suspects:
        troubled += sum(bool(decoder.mismatch) for decoder in by_id(connection, suspects).values())
    metrics.DECODERS.set(active)
    metrics.DECODERS_TROUBLED.set(troubled)
    if known:
        connection.execute(_SWEEP)
