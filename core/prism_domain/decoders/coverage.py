"""Where a decoder's tables are complete, and which heights they still miss."""

from collections.abc import Iterable, Mapping
from typing import Any, LiteralString, NamedTuple

from psycopg.rows import dict_row
from psycopg.sql import Composed, Literal

from prism_decode.decoders.plan import Table
from prism_domain.coverage.grants import DECODER, Subject, read, revoke
from prism_domain.coverage.spans import Span, inside, spans_of, united, without
from prism_domain.decoders.catalogue import Decoder
from prism_runtime.postgres.compose import Part, sql
from prism_runtime.postgres.connection import Connection, column

DECODED, FINAL = "decoded", "final"
"""The proofs. A height that the node gave as final has both."""


def subject_of(decoder_id: int, edition: int, proof: str) -> Subject:
    return Subject(f"{DECODER} {decoder_id} {edition}", proof)


def proven_heights(
    chain: Part, decoder: Part, edition: Part = 1, proof: LiteralString = "true"
) -> Composed:
    """SQL for those that are proven under this edition, or a later one."""
    subject = sql("{kind} || {d} || ' ' || {e}", kind=Literal(f"{DECODER} "), d=decoder, e=edition)
    return read(chain, subject, proof)


def uncover(connection: Connection, decoder_id: int, chain_id: int | None, *spans: Span) -> None:
    """On every chain, if none is named."""
    every = "SELECT chain_id FROM chains"
    for chain in column(connection, every) if chain_id is None else [chain_id]:
        revoke(connection, chain, spans, f"{DECODER} {decoder_id}")


_EDITION = sql("e.chain_id"), sql("e.decoder"), sql("e.edition")
RANGES = sql(
    """
WITH every AS (
    SELECT id AS decoder, generate_series(1, edition) AS edition, chain_id FROM decoders, chains
    WHERE id = ANY(%(ids)s::int8[])
), known AS (
    SELECT * FROM every e WHERE NOT isempty({covered})
    UNION SELECT decoder, edition, chain_id FROM decoder_starts WHERE decoder = ANY(%(ids)s::int8[])
)
SELECT e.*, asked_from, live_from, complete_from, complete_through, {final} AS final,
    {covered} - (
        SELECT coalesce(range_agg(heights), int8multirange()) FROM decoded_losses
        WHERE decoder = e.decoder AND coalesce(chain_id, e.chain_id) = e.chain_id) AS decoded
FROM known e LEFT JOIN decoder_starts USING (decoder, edition, chain_id)
LEFT JOIN watermarks USING (chain_id)
""",
    covered=proven_heights(*_EDITION),
    final=proven_heights(*_EDITION, "held.proof = 'final'"),
).as_string()


class MissingRanges(NamedTuple):
    asked: list[Span]
    """Of the history that was asked for."""
    missed: list[Span]
    """Of the blocks that came while it ran."""


class Coverage:
    """One decoder's, on one chain."""

    def __init__(self, decoder: Decoder, rows: Iterable[Mapping[str, Any]]) -> None:
        self.decoder = decoder
        self._rows = {row["edition"]: row for row in rows}
        self._chain = next(iter(self._rows.values()), {})
        self.top: int | None = self._chain.get("complete_through")
        """The chain's watermark."""

    def since(self, edition: int, proof: str = DECODED) -> list[Span]:
        """The heights that are proven under this edition, or a later one."""
        return spans_of(self._rows.get(edition, {}).get(proof))

    def of(self, table: Table) -> list[Span]:
        """Nothing above the watermark, since a block below it may be on its way out."""
        spans = without(self.since(table.since), self.since(table.until) if table.until else ())
        return spans if self.top is None else inside(spans, Span(0, self.top))

    def edition_at(self, height: int) -> int | None:
        """The one under which that height is proven."""
        at = Span(height, height)
        return max((e for e in self._rows if inside(self.since(e), at)), default=None)

    @property
    def asked_from(self) -> int | None:
        row = self._request()
        return row["asked_from"] if row else None

    def missing(self) -> MissingRanges:
        asked, missed = list[Span](), list[Span]()
        for row in self._current() if self.top is not None else ():
            covered = self.since(row["edition"])
            if row is self._request():
                asked += without([Span(row["asked_from"], row["complete_through"])], covered)
            if row["live_from"] is not None:
                first = max(row["live_from"], row["complete_from"])
                missed += without([Span(first, row["complete_through"])], covered)
        return MissingRanges(united(asked), united(missed))

    def _request(self) -> Mapping[str, Any] | None:
        """The latest replaces the others, so one that no node can serve can be taken back."""
        asking = (row for row in self._current() if row["asked_from"] is not None)
        return max(asking, key=lambda row: row["edition"], default=None)

    def _current(self) -> list[Mapping[str, Any]]:
        """What was asked before a removal, or of tables that have all ended, is void."""
        oldest = min((table.since for table in self.decoder.plan.live), default=None)
        return [row for edition, row in self._rows.items() if oldest and edition >= oldest]


def by_chain(decoder: Decoder, rows: Iterable[Mapping[str, Any]]) -> dict[int, Coverage]:
    own = [row for row in rows if row["decoder"] == decoder.id]
    return {
        chain_id: Coverage(decoder, (row for row in own if row["chain_id"] == chain_id))
        for chain_id in sorted({row["chain_id"] for row in own})
    }


def read_coverage(connection: Connection, decoders: list[Decoder], chain_id: int) -> list[Coverage]:
    asked = {"ids": [decoder.id for decoder in decoders]}
    rows = connection.cursor(row_factory=dict_row).execute(RANGES, asked).fetchall()
    return [by_chain(d, rows).get(chain_id) or Coverage(d, ()) for d in decoders]
