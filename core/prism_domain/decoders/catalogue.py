"""The tables' copy of the decoders on the control topic."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from psycopg.rows import dict_row

from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import ControlRecord, DecoderChange
from prism_decode.decoders.plan import Plan, read_plan
from prism_decode.decoders.running import Edition
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection

_DECODERS = """
SELECT id, name, d.edition, active, dropped, made, problem, history_problem, history_failures,
    matched, unmatched, version, added_at, plan AS written_plan
FROM decoders d JOIN decoder_editions e ON (e.decoder, e.edition) = (d.id, d.edition)
WHERE {which} ORDER BY name
"""
EVERY_DECODER = sql(_DECODERS, which=sql("NOT dropped")).as_string()
NAMED_DECODER = sql(_DECODERS, which=sql("NOT dropped AND name = %(name)s")).as_string()
_BY_ID = sql(_DECODERS, which=sql("id = ANY(%(ids)s::int8[])")).as_string()

# The command that makes a change saves it at once, and the writer later with its version.
_SAVE = """
WITH edition AS (
    INSERT INTO decoder_editions AS old
    VALUES (%(id)s, %(edition)s, %(version)s, to_timestamp(%(at)s / 1e6), %(family)s,
        %(chain_id)s, %(plan)s, %(source)s)
    ON CONFLICT (decoder, edition) DO UPDATE SET version = coalesce(old.version, excluded.version)
), history AS (
    INSERT INTO decoder_starts (decoder, edition, chain_id, asked_from)
    SELECT %(id)s, %(edition)s, %(chain)s, %(first)s::int8 WHERE %(first)s::int8 IS NOT NULL
    ON CONFLICT DO NOTHING
)
INSERT INTO decoders AS old (id, name, edition, active, dropped, parent, adopting_from)
VALUES (%(id)s, %(name)s, %(edition)s, %(active)s, %(drop)s, %(parent)s, %(adopting_from)s)
ON CONFLICT (id) DO UPDATE
SET (edition, active, dropped, problem, history_problem, history_failures, history_due)
    = (excluded.edition, excluded.active, excluded.dropped, NULL, NULL, 0, now())
WHERE excluded.edition > old.edition
"""
_RUNS = """
UPDATE decoders SET versions = CASE WHEN %(active)s THEN versions + later ELSE versions - later END
FROM int4multirange(int4range(%(version)s::int4, NULL)) later WHERE id = %(id)s
"""
_EDITION = "SELECT plan, source FROM decoder_editions WHERE (decoder, edition) = (%s, %s)"


class NoDecoder(PrismError):
    def __init__(self, name: str) -> None:
        super().__init__(f"there is no decoder {name[:60]!r}")


@dataclass(frozen=True)
class Decoder:
    """At its latest edition. A removal is one too, in which no table is filled."""

    id: int
    name: str
    edition: int
    active: bool
    dropped: bool
    made: int
    problem: str | None
    history_problem: str | None
    history_failures: int
    matched: int
    unmatched: int
    version: int | None
    added_at: datetime
    written_plan: bytes

    @property
    def plan(self) -> Plan:
        return read_plan(self.written_plan)

    @property
    def mismatch(self) -> str | None:
        """The problem of a file that fits nothing. With no address, other contracts say nothing."""
        plan = self.plan
        if not (self.active and self.matched < self.unmatched == self.edition):
            return None
        if plan.program:
            return "none of its program's calls so far matches its IDL, which may be another's"
        if plan.addresses or plan.factory:
            return "none of its contracts' logs so far matches its ABI, which may be another's"
        return None

    @property
    def problems(self) -> list[str]:
        return list(filter(None, (self.problem, self.history_problem, self.mismatch)))


class Latest(NamedTuple):
    edition: int
    matched: int
    parent: int | None


def _read(connection: Connection, query: str, **params: Any) -> list[Decoder]:
    return [
        Decoder(**row) for row in connection.cursor(row_factory=dict_row).execute(query, params)
    ]


def every_decoder(connection: Connection) -> list[Decoder]:
    return _read(connection, EVERY_DECODER)


def named(connection: Connection, name: str) -> Decoder | None:
    return next(iter(_read(connection, NAMED_DECODER, name=name)), None)


def by_id(connection: Connection, ids: list[int]) -> dict[int, Decoder]:
    return {decoder.id: decoder for decoder in _read(connection, _BY_ID, ids=ids)}


def latest_editions(connection: Connection) -> dict[int, Latest]:
    """By id, and without the plans, which are too large to read for each block."""
    rows = connection.execute("SELECT id, edition, matched, parent FROM decoders WHERE NOT dropped")
    return {decoder_id: Latest(*row) for decoder_id, *row in rows}


def edition_of(connection: Connection, decoder: Decoder, number: int) -> Edition:
    ((plan, source),) = connection.execute(_EDITION, [decoder.id, number]).fetchall()
    return Edition(
        DecoderChange(name=decoder.name, id=decoder.id, edition=number, plan=plan, source=source)
    )


def save_change(connection: Connection, record: ControlRecord, version: int | None) -> None:
    """It runs no DDL, since the watermark waits for the copy of the rules."""
    change = record.decoder
    row = {
        name: getattr(change, name) for name in ("id", "name", "edition", "plan", "source", "drop")
    }
    row |= {"active": bool(change.source), "version": version, "at": record.created_at_us}
    plan = read_plan(change.plan)
    row |= {"family": plan.family, "chain_id": plan.chain_id}
    row |= {"parent": plan.factory and plan.factory.decoder, "adopting_from": plan.factory and 0}
    first = change.history_from if change.HasField("history_from") else None
    connection.execute(_SAVE, row | {"first": first, "chain": change.history_chain})
    if version:
        connection.execute(_RUNS, row)
