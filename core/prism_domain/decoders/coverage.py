"""Where a decoder's tables are complete, and which heights they are still owed."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from psycopg.rows import dict_row

from prism_decode.decoders.plan import Table
from prism_domain.coverage.spans import Span, inside, united, without
from prism_domain.decoders.catalogue import Decoder
from prism_runtime.postgres.connection import Connection

RANGES = """
SELECT decoder, edition, chain_id, asked_from, live_from, complete_from, complete_through, indexed,
    ARRAY(SELECT ARRAY[lower(r), upper(r) - 1] FROM unnest(covered - lost) r) AS covered,
    ARRAY(SELECT ARRAY[lower(r), upper(r) - 1] FROM unnest(final) r) AS final
FROM decoded_ranges d LEFT JOIN chains USING (chain_id), LATERAL (
    SELECT coalesce(range_agg(heights), '{}') AS lost FROM decoded_losses
    WHERE decoder = d.decoder AND coalesce(chain_id, d.chain_id) = d.chain_id) deleted
WHERE decoder = ANY(%(ids)s::int8[])
"""


class Owed(NamedTuple):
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

    def since(self, edition: int, column: str = "covered") -> list[Span]:
        """The heights that are proven under this edition, or a later one."""
        return [Span(*ends) for ends in self._rows.get(edition, {}).get(column, ())]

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

    def owed(self) -> Owed:
        asked, missed = list[Span](), list[Span]()
        for row in self._current() if self.top is not None else ():
            covered = self.since(row["edition"])
            if row is self._request():
                asked += without([Span(row["asked_from"], row["complete_through"])], covered)
            if row["live_from"] is not None:
                first = max(row["live_from"], row["complete_from"])
                missed += without([Span(first, row["complete_through"])], covered)
        return Owed(united(asked), united(missed))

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
