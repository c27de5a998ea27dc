"""Decoders as `prism decoder list` and /api/decoders show them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from psycopg.rows import dict_row
from pydantic import BaseModel, Field

from prism_core.family import FamilyName
from prism_decode.decoders.layout import EXACT
from prism_decode.decoders.plan import Table
from prism_domain.coverage.spans import Span, chosen, inside
from prism_domain.decoders.catalogue import Decoder, every_decoder
from prism_domain.decoders.changing import Added
from prism_domain.decoders.children import CHILDREN
from prism_domain.decoders.coverage import RANGES, Coverage, Proof, by_chain, on_one_chain
from prism_domain.decoders.entries import UNKNOWN, UNREAD
from prism_runtime.postgres.connection import Connection

Rows = Sequence[Mapping[str, Any]]

TOTALS = "SELECT * FROM decoded_totals WHERE decoder = ANY(%(ids)s::int8[]) AND total <> 0"
PROOF = "The weakest in the range: every transaction was read, or the node's index was trusted"


class TableColumn(BaseModel):
    name: str
    type: str = Field(description="In PostgreSQL")
    indexed: bool = Field(description="Whether the table's route can filter by it")


class PlannedTable(BaseModel):
    name: str
    filled: bool = Field(description="False once a later edition, or a removal, has ended it")
    columns: list[TableColumn]


class TableRange(BaseModel):
    chain_id: int = Field(description="0 is Solana")
    complete_from: int
    complete_through: int
    proof: Proof = Field(description=PROOF)


class DecodedTable(PlannedTable):
    rows: int
    unfit: dict[str, int] = Field(description="The rows whose `fit` is not exact, by their fit")
    complete_from: int | None = Field(description="Null too if it has rows of several chains")
    complete_through: int | None
    ranges: list[TableRange] = Field(description="Each chain's newest unbroken range")


class DecoderHistory(BaseModel):
    chain_id: int
    first: int = Field(alias="from")
    state: Literal["waiting", "running", "retrying", "done"]
    progress: float = Field(description="From 0 to 1, by heights")
    detail: str | None


class DecoderFactory(BaseModel):
    source: str = Field(description="DECODER.TABLE.COLUMN, whose rows name the contracts")
    children: int = Field(description="How many it has named. One named in two blocks counts twice")
    children_from: int | None = Field(
        description="Contracts that it named before this block may be unknown, and have no rows. "
        "Null until its rows are complete from their start"
    )


class DecoderEntry(BaseModel):
    name: str
    chain: FamilyName
    chain_id: int | None = Field(description="0 is Solana, and null every EVM chain")
    program: str | None
    addresses: list[str] = Field(
        description="An ABI with none, and no factory, matches any contract"
    )
    factory: DecoderFactory | None
    edition: int
    changed_at: datetime
    state: Literal["active", "removed"]
    problems: list[str]
    unknown: int = Field(description="Calls, events and logs that match nothing in its file")
    unread: int = Field(description="Transactions whose logs were cut, and so may lack rows")
    history: list[DecoderHistory]
    tables: list[DecodedTable]


class AddedEntry(BaseModel):
    name: str
    chain: FamilyName
    edition: int
    tables: list[PlannedTable]
    changes: list[str] = Field(description="From the edition before, in sentences")
    notes: list[str]


def added_entry(added: Added) -> AddedEntry:
    return AddedEntry(
        name=added.name,
        chain=added.plan.family,
        edition=added.edition,
        tables=list(map(planned, added.plan.tables)),
        changes=added.changes,
        notes=added.notes,
    )


def read_entries(connection: Connection) -> list[DecoderEntry]:
    decoders, cursor = every_decoder(connection), connection.cursor(row_factory=dict_row)
    ids = {"ids": [decoder.id for decoder in decoders]}
    ranges, totals = (cursor.execute(query, ids).fetchall() for query in (RANGES, TOTALS))
    return [entry_of(decoder, ranges, totals) for decoder in decoders]


def planned(table: Table) -> PlannedTable:
    columns = [TableColumn(name=c.name, type=c.type, indexed=c.indexed) for c in table.columns]
    return PlannedTable(name=table.name, filled=table.until is None, columns=columns)


def entry_of(decoder: Decoder, ranges: Rows, totals: Rows) -> DecoderEntry:
    plan, chains, counts = decoder.plan, by_chain(decoder, ranges), Counter[str]()
    for row in (row for row in totals if row["decoder"] == decoder.id):
        counts[row["name"]] += row["total"]
    factory = None
    if plan.factory and plan.chain_id is not None:
        reach = on_one_chain(decoder, ranges, plan.chain_id).reach
        factory = DecoderFactory(
            source=str(plan.factory),
            children=counts[CHILDREN],
            children_from=reach.first if reach else None,
        )
    return DecoderEntry(
        name=decoder.name,
        chain=plan.family,
        chain_id=plan.chain_id,
        program=plan.program or None,
        addresses=list(plan.addresses),
        factory=factory,
        edition=decoder.edition,
        changed_at=decoder.added_at,
        state="active" if decoder.active else "removed",
        problems=decoder.problems,
        unknown=counts[UNKNOWN],
        unread=counts[UNREAD],
        history=[found for c in chains if (found := history_of(decoder, c, chains[c]))],
        tables=[_table(table, chains, counts) for table in plan.tables],
    )


def _table(table: Table, chains: dict[int, Coverage], counts: Counter[str]) -> DecodedTable:
    prefix = f"{table.name} "
    fits = {name.removeprefix(prefix): n for name, n in counts.items() if name.startswith(prefix)}
    ranges = [
        TableRange(
            chain_id=chain_id,
            complete_from=span.first,
            complete_through=span.last,
            proof=coverage.proof_of(table, span),
        )
        for chain_id, coverage in chains.items()
        if (span := chosen(coverage.of(table), None))
    ]
    only = ranges[0] if len(ranges) == len(chains) == 1 else None
    return DecodedTable(
        **dict(planned(table)),
        rows=sum(fits.values()),
        unfit={fit: n for fit, n in fits.items() if fit != EXACT},
        complete_from=only.complete_from if only else None,
        complete_through=only.complete_through if only else None,
        ranges=ranges,
    )


def history_of(decoder: Decoder, chain_id: int, coverage: Coverage) -> DecoderHistory | None:
    if (first := coverage.asked_from) is None:
        return None
    state, done, detail = "waiting", 0.0, "no block of the chain is complete yet"
    if coverage.top is not None:
        # The newest blocks are always on their way, and are no history.
        reached = max((span.last for span in coverage.since(decoder.edition)), default=None)
        missing = [s for s in coverage.missing().asked if reached is None or s.first <= reached]
        missing = (unsettled := coverage.awaiting_finality()) or missing
        done = 1 - sum(map(_length, missing)) / max(_length(Span(first, coverage.top)), 1)
        detail = decoder.history_problem or "" if missing else ""
        state = "done" if not missing else "retrying" if detail else "running"
        if unsettled and not detail:
            state, detail = "waiting", f"the node has yet to finalize {unsettled[-1].last}"
        reach = coverage.reach
        if not reach or (reach.first > first and not inside(missing, reach)):
            state, detail = "waiting", f"{decoder.plan.factory} is not complete from {first} yet"
    fields = {"chain_id": chain_id, "from": first, "state": state, "progress": done}
    return DecoderHistory.model_validate(fields | {"detail": detail or None})


def _length(span: Span) -> int:
    return span.last - span.first + 1
