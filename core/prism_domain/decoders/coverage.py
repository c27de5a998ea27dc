"""Where a decoder's tables are complete, and which heights they still miss."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, LiteralString, NamedTuple

from psycopg.rows import dict_row
from psycopg.sql import Composed
from psycopg.sql import Literal as Quoted

from prism_decode.decoders.plan import Plan, Table, read_plan
from prism_domain.coverage.grants import DECODER, SEARCHED, Subject, read, revoke
from prism_domain.coverage.spans import EVERY_HEIGHT, Span, inside, spans_of, united, without
from prism_domain.decoders.catalogue import Decoder
from prism_runtime.postgres.compose import Part, sql
from prism_runtime.postgres.connection import Connection, column

DECODED, FINAL = "decoded", "final"
"""Every height has the first proof, and one that the node gave as final also the second."""

Proof = Literal["whole blocks", "by address"]
WHOLE_BLOCKS: Proof = "whole blocks"
BY_ADDRESS: Proof = "by address"
"""Held beside those two, where the node's index chose what was decoded."""


def subject_of(decoder_id: int, edition: int, proof: str) -> Subject:
    return Subject(f"{DECODER} {decoder_id} {edition}", proof)


def proven_heights(
    chain: Part, decoder: Part, edition: Part = 1, proof: LiteralString = "true"
) -> Composed:
    """SQL for those that are proven under this edition, or a later one."""
    subject = sql("{kind} || {d} || ' ' || {e}", kind=Quoted(f"{DECODER} "), d=decoder, e=edition)
    return read(chain, subject, proof)


def uncover(connection: Connection, decoder_id: int, chain_id: int | None, *spans: Span) -> None:
    """On every chain, if none is named."""
    every = "SELECT chain_id FROM chains"
    for chain in column(connection, every) if chain_id is None else [chain_id]:
        revoke(connection, chain, spans, f"{DECODER} {decoder_id}")


_EDITION = sql("e.chain_id"), sql("e.decoder"), sql("e.edition")
RANGES = sql(
    """
WITH RECURSIVE wanted AS (
    SELECT id, edition, parent, adopting_from FROM decoders WHERE id = ANY(%(ids)s::int8[])
    UNION SELECT d.id, d.edition, d.parent, d.adopting_from
    FROM decoders d JOIN wanted ON d.id = wanted.parent AND NOT dropped
), every AS (
    SELECT id AS decoder, generate_series(1, edition) AS edition, chain_id FROM wanted, chains
), known AS (
    SELECT * FROM every e WHERE NOT isempty({covered})
    UNION SELECT decoder, s.edition, chain_id FROM decoder_starts s JOIN wanted w ON w.id = decoder
)
SELECT e.*, asked_from, live_from, complete_from, complete_through, {final} AS final,
    (SELECT finalized FROM chains WHERE chain_id = e.chain_id), {searched} AS searched,
    {by_address} AS "by address", w.adopting_from IS NOT NULL AS adopting, (
        SELECT plan FROM decoder_editions WHERE (decoder, edition) = (w.id, w.edition)
            AND w.id IN (SELECT parent FROM wanted)) AS parents_plan,
    {covered} - (
        SELECT coalesce(range_agg(heights), int8multirange()) FROM decoded_losses
        WHERE decoder = e.decoder AND coalesce(chain_id, e.chain_id) = e.chain_id) AS decoded
FROM known e LEFT JOIN decoder_starts USING (decoder, edition, chain_id)
LEFT JOIN watermarks USING (chain_id) JOIN wanted w ON w.id = e.decoder
""",
    covered=proven_heights(*_EDITION),
    final=proven_heights(*_EDITION, "held.proof = 'final'"),
    searched=read(sql("e.chain_id"), SEARCHED),
    by_address=proven_heights(*_EDITION, "held.proof = 'by address'"),
).as_string()


class MissingRanges(NamedTuple):
    asked: list[Span]
    """Of the history that was asked for."""
    missed: list[Span]
    """Of the blocks that came while it ran."""


class Coverage:
    """One decoder's, on one chain. `rows` are that chain's, of any decoders."""

    def __init__(self, decoder_id: int, plan: Plan, rows: Sequence[Mapping[str, Any]]) -> None:
        self._plan = plan
        self._rows = {row["edition"]: row for row in rows if row["decoder"] == decoder_id}
        self._chain = next(iter(self._rows.values()), {})
        self.top: int | None = self._chain.get("complete_through")
        """The chain's watermark."""
        self.reach: Span | None = EVERY_HEIGHT
        """What it may claim: under a factory, where all the children are known."""
        if factory := plan.factory:
            self.reach = None
            written = next(
                (r["parents_plan"] for r in rows if r["decoder"] == factory.decoder), b""
            )
            adopting = any(row["adopting"] for row in self._rows.values())
            if written and not adopting and (table := read_plan(written).table(factory.table)):
                self.reach = Coverage(factory.decoder, read_plan(written), rows)._unbroken(table)

    def since(self, edition: int, proof: str = DECODED) -> list[Span]:
        """The heights that are proven under this edition, or a later one."""
        return spans_of(self._rows.get(edition, {}).get(proof))

    def of(self, table: Table) -> list[Span]:
        """Nothing above the watermark, since a block below it may be on its way out."""
        spans = without(self.since(table.since), self.since(table.until) if table.until else ())
        spans = inside(spans, self.reach) if self.reach else []
        return spans if self.top is None else inside(spans, Span(0, self.top))

    def proof_of(self, table: Table, span: Span) -> Proof:
        """The weakest in the span."""
        return BY_ADDRESS if inside(self.since(table.since, BY_ADDRESS), span) else WHOLE_BLOCKS

    def _unbroken(self, table: Table) -> Span | None:
        """Its range from where it has to begin. Above a hole, some of its children are unknown."""
        spans, starts = self.of(table), []
        for row in (row for row in self._current() if row["edition"] >= table.since):
            starts += [row["asked_from"]] if row is self._request() else []
            if row["live_from"] is not None:
                starts.append(max(row["live_from"], row["complete_from"] or 0))
        if not (starts and self.reach):
            return next(iter(spans), None)
        start = max(min(starts), self.reach.first)
        return next((span for span in spans if span.first <= start <= span.last), None)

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

    def awaiting_finality(self) -> list[Span]:
        """The history that is left, if none of it is final, nor in blocks that are stored whole."""
        left = without(*self.missing())
        finalized, start = self._chain.get("finalized"), self._chain.get("complete_from")
        if not left or finalized is None or start is None or left[0].first <= finalized:
            return []
        return (
            [] if without(left, [Span(0, start - 1), *spans_of(self._chain["searched"])]) else left
        )

    def _request(self) -> Mapping[str, Any] | None:
        """The latest replaces the others, so one that no node can serve can be taken back."""
        asking = (row for row in self._current() if row["asked_from"] is not None)
        return max(asking, key=lambda row: row["edition"], default=None)

    def _current(self) -> list[Mapping[str, Any]]:
        """What was asked before a removal, or of tables that have all ended, is void."""
        oldest = min((table.since for table in self._plan.live), default=None)
        return [row for edition, row in self._rows.items() if oldest and edition >= oldest]


def by_chain(decoder: Decoder, rows: Sequence[Mapping[str, Any]]) -> dict[int, Coverage]:
    chains = sorted({row["chain_id"] for row in rows if row["decoder"] == decoder.id})
    return {chain_id: on_one_chain(decoder, rows, chain_id) for chain_id in chains}


def on_one_chain(decoder: Decoder, rows: Iterable[Mapping[str, Any]], chain_id: int) -> Coverage:
    return Coverage(decoder.id, decoder.plan, [row for row in rows if row["chain_id"] == chain_id])


def read_coverage(connection: Connection, decoders: list[Decoder], chain_id: int) -> list[Coverage]:
    """In their order."""
    asked = {"ids": [decoder.id for decoder in decoders]}
    rows = connection.cursor(row_factory=dict_row).execute(RANGES, asked).fetchall()
    return [on_one_chain(decoder, rows, chain_id) for decoder in decoders]
