"""The contracts that a factory's rows name, for the decoder that matches them.

Decoding knows no children: it gives rows for any contract, and only the children's are stored.
Blocks come in any order, so when a child appears or goes, all that is claimed above it is revoked.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import cache

from prism_core.chain import MAX_HEIGHT
from prism_domain.coverage.spans import Span, singly
from prism_domain.decoders.catalogue import Decoder, by_id
from prism_domain.decoders.coverage import uncover
from prism_domain.decoders.entries import Entry
from prism_domain.decoders.schema import own_decoder, table_of
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column, scalar

CHILDREN, _MARK = "children", "children_mark"
"""In `decoded_totals`: their number, and the sum of their hashes."""

_ROWS_AT_ONCE = 10_000  # the parent's writer waits meanwhile

_OFFSPRING = "SELECT id FROM decoders WHERE parent = %s AND NOT dropped"
_ADOPT = """
WITH spans AS (SELECT * FROM unnest(%(firsts)s::int8[], %(lasts)s::int8[]) s (first, last)),
named AS (
    SELECT DISTINCT height, address FROM spans, LATERAL (
        SELECT block_number AS height, {column} AS address FROM {table}
        WHERE chain_id = %(chain)s AND block_number BETWEEN first AND last OFFSET 0) own
    WHERE address IS NOT NULL
), known AS (
    SELECT height, address FROM spans, LATERAL (
        SELECT * FROM decoder_children
        WHERE decoder = %(id)s AND height BETWEEN first AND last OFFSET 0) own
), gone AS (
    DELETE FROM decoder_children c USING (TABLE known EXCEPT TABLE named) g
    WHERE (c.decoder, c.height, c.address) = (%(id)s, g.height, g.address)
    RETURNING c.height, c.address
), born AS (
    INSERT INTO decoder_children SELECT %(id)s, * FROM (TABLE named EXCEPT TABLE known) b
    RETURNING height, address
), changed AS (
    SELECT height, address, 1 AS sign FROM born UNION ALL SELECT height, address, -1 FROM gone
), totals AS (
    INSERT INTO decoded_totals AS old
    SELECT %(id)s, %(chain)s, name, sum(amount) FROM changed, LATERAL (
        VALUES (%(count)s, sign), (%(mark)s, sign * hashtext(address)::int8)) each (name, amount)
    GROUP BY name ORDER BY name
    ON CONFLICT (decoder, chain_id, name) DO UPDATE SET total = old.total + excluded.total
)
SELECT min(height), min(height) FILTER (WHERE sign < 0) FROM changed
"""
# So that none is proven as it is, and a search that finds nothing there clears it.
_DOUBT = """
UPDATE decoded_blocks SET whole = false
WHERE (chain_id, decoder) = (%(chain)s, %(id)s) AND whole AND {which}
"""
_DOUBT_STORED = sql(_DOUBT, which=sql("state = 'stored' AND height >= %(changed)s"))
_DOUBT_ALL = sql(_DOUBT, which=sql("height >= %(gone)s"))
_STEP_END = """
SELECT block_number FROM {table} WHERE chain_id = %s AND block_number >= %s
ORDER BY 1 OFFSET %s LIMIT 1
"""
# The sums keep the planner from the primary key, which would read all of a decoder's children.
_NAMED_AT = """
SELECT a, height FROM unnest(%s::text[]) a, LATERAL (
    SELECT min(height + 0) AS height FROM decoder_children WHERE address = a AND decoder + 0 = %s) c
WHERE height IS NOT NULL
"""
_MARK_THROUGH = """
SELECT (
    SELECT coalesce(sum(total), 0) FROM decoded_totals WHERE decoder = %(id)s AND name = %(mark)s)
    - coalesce(sum(hashtext(address)), 0)
FROM decoder_children WHERE decoder = %(id)s AND height > %(through)s
"""
_FIRST = "SELECT address FROM decoder_children WHERE decoder = %s AND height <= %s LIMIT %s"


def follow_parent(
    connection: Connection, parent: Decoder, chain_id: int, heights: Collection[int]
) -> None:
    """In the transaction that has changed the parent's rows at these heights."""
    if (
        heights
        and parent.plan.family == "evm"
        and (ids := column(connection, _OFFSPRING, [parent.id]))
    ):
        for child in by_id(connection, ids).values():
            if child.plan.chain_id == chain_id:
                _adopt(connection, parent, child, singly(heights))


def adopt_earlier(child: Decoder, first: int, connection: Connection, parent: Decoder) -> None:
    """One step through the rows that the parent had before the child's decoder was added."""
    assert child.plan.factory
    query = sql(_STEP_END, table=table_of(parent, child.plan.factory.table))
    last = scalar(connection, query, [child.plan.chain_id, first, _ROWS_AT_ONCE])
    _adopt(connection, parent, child, [Span(first, MAX_HEIGHT if last is None else last)])
    step = "UPDATE decoders SET adopting_from = %s::int8 + 1 WHERE (id, adopting_from) = (%s, %s)"
    connection.execute(step, [last, child.id, first])


def _adopt(connection: Connection, parent: Decoder, child: Decoder, spans: Sequence[Span]) -> None:
    factory, chain_id = child.plan.factory, child.plan.chain_id
    assert factory
    asked = {"id": child.id, "chain": chain_id, "count": CHILDREN, "mark": _MARK}
    ends = {"firsts": [span.first for span in spans], "lasts": [span.last for span in spans]}
    query = sql(_ADOPT, table=table_of(parent, factory.table), column=factory.column)
    ((changed, gone),) = connection.execute(query, asked | ends).fetchall()
    if changed is not None:
        own_decoder(connection, child.id)  # so no block that was judged by the old ones comes later
        connection.execute(_DOUBT_STORED, asked | {"changed": changed})
        if gone is not None:
            connection.execute(_DOUBT_ALL, asked | {"gone": gone})
        uncover(connection, child.id, chain_id, Span(changed, MAX_HEIGHT))


def named_at(connection: Connection, decoder: Decoder, addresses: Iterable[str]) -> dict[str, int]:
    """For those that are its children, the first height at which each counts."""
    asked = list(set(addresses))
    return dict(connection.execute(_NAMED_AT, [asked, decoder.id]).fetchall()) if asked else {}


def some_children(connection: Connection, decoder: Decoder, through: int, most: int) -> list[str]:
    """One that is named twice comes twice."""
    return column(connection, _FIRST, [decoder.id, through, most])


def children_mark(connection: Connection, decoder: Decoder, through: int) -> int:
    """It changes whenever the children up to this height do."""
    asked = {"id": decoder.id, "mark": _MARK, "through": through}
    return int(scalar(connection, _MARK_THROUGH, asked))


def of_children(connection: Connection, decoder: Decoder, entries: list[Entry]) -> list[Entry]:
    """Less other contracts' rows, and less each search that was made for other children."""
    if not decoder.plan.factory:
        return entries
    mark = cache(lambda through: children_mark(connection, decoder, through))
    current = [
        entry
        for entry in entries
        if not entry.run.HasField("children_mark")
        or entry.run.children_mark == mark(entry.run.children_through)
    ]
    since = named_at(connection, decoder, (rows.address for e in current for rows in e.rows))
    for entry in current:
        height = entry.block.height
        entry.rows = [rows for rows in entry.rows if since.get(rows.address, height + 1) <= height]
    return current
