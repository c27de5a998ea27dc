"""Which rows of an earlier edition stay when their block is decoded again.

A contract's upgrade changes its events, so the newer file may not match what the older one read
rightly. A row therefore gives way only to one with the same key, and an exact row only to another.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import msgspec
from psycopg.sql import Composed

from prism_core.pb.decoded_pb2 import DecodedRows
from prism_decode.decoders.layout import EXACT
from prism_decode.decoders.plan import Plan
from prism_domain.decoders.catalogue import Decoder
from prism_domain.decoders.entries import Earlier, Entry, tables_in
from prism_domain.decoders.schema import on_chain, table_of
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import Connection

_STORED = "SELECT {height}, {key}, fit FROM {table} WHERE {on_chain} AND {height} = ANY(%s::int8[])"


def key_text(plan: Plan) -> Composed:
    """SQL for a row's key, as `Entry.inherited` spells it."""
    return sql("concat_ws(' ', {columns})", columns=joined(plan.key))


def ended_tables(plan: Plan, edition: int) -> set[str]:
    return {table.name for table in plan.tables if table.until and table.until <= edition}


def inherit(
    connection: Connection,
    decoder: Decoder,
    chain_id: int,
    entries: Iterable[tuple[Entry, Earlier | None]],
) -> None:
    """Sets each entry's `inherited`, and takes from its rows those that give way."""
    plan, heirs = decoder.plan, defaultdict[str, list[tuple[Entry, Earlier]]](list)
    for entry, old in entries:
        if old and old.is_of(entry.block):
            tables = tables_in(old.counts) if old.edition < entry.run.edition else old.inherited
            for table in set(tables or ()) - ended_tables(plan, entry.run.edition):
                heirs[table].append((entry, old))
    for table, own in heirs.items():
        query = sql(
            _STORED,
            height=plan.height,
            key=key_text(plan),
            table=table_of(decoder, table),
            on_chain=on_chain(chain_id),
        )
        stored = defaultdict[int, dict[str, str]](dict)
        for height, key, fit in connection.execute(query, [[e.block.height for e, _ in own]]):
            stored[height][key] = fit
        for entry, old in own:
            fits = stored[entry.block.height]
            if old.inherited and old.edition >= entry.run.edition:
                fits = {key: fits[key] for key in old.inherited[table] if key in fits}
            entry.rows = [
                _stronger(rows, fits, plan.key) if rows.table == table else rows
                for rows in entry.rows
            ]
            entry.inherited |= {table: fits} if fits else {}


def _stronger(rows: DecodedRows, old_fits: dict[str, str], key: Sequence[str]) -> DecodedRows:
    """Those that are to be written. The rows that they replace leave `old_fits`."""
    written, fits = [], Counter[str]()
    for raw in msgspec.json.decode(rows.json, type=list[msgspec.Raw]):
        row = msgspec.json.decode(raw)
        own = " ".join(str(row[name]) for name in key)
        if row["fit"] == EXACT or old_fits.get(own) != EXACT:
            old_fits.pop(own, None)
            written.append(raw)
            fits[row["fit"]] += 1
    return DecodedRows(table=rows.table, json=msgspec.json.encode(written), fits=fits)
