"""A decoder's table as queries see it, and its rows as the API and events carry them."""

import math
from collections.abc import Callable, Mapping
from datetime import UTC
from decimal import Decimal
from functools import lru_cache
from typing import Any

import sqlalchemy
from sqlalchemy import ColumnElement, MetaData, exists, false, func, select

from prism_core.family import FAMILIES
from prism_decode.decoders.plan import Table
from prism_domain.decoders.catalogue import Decoder
from prism_domain.tables import SQL_TYPES, decoded_blocks, final_blocks

_POSITIONS = ("slot", "chain_id", "block_number", "log_index")
_SERVED: dict[str, Callable[[Any], Any]] = {
    "bigint": str,
    "numeric": lambda number: f"{Decimal(number):f}",
    "bytea": bytes.hex,
    "timestamptz": lambda time: f"{time.astimezone(UTC):%FT%TZ}",
    "double precision": lambda number: number if math.isfinite(number) else str(Decimal(number)),
}


def kind_of(declared: str) -> str:
    return declared.partition("(")[0]


@lru_cache(maxsize=1024)
def queried(schema: str, table: Table) -> sqlalchemy.Table:
    columns = (
        sqlalchemy.Column(c.name, SQL_TYPES[kind_of(c.type)], quote=True) for c in table.columns
    )
    return sqlalchemy.Table(table.name, MetaData(), *columns, schema=schema, quote_schema=True)


def is_final(decoder: Decoder, rows: sqlalchemy.Table) -> ColumnElement[bool]:
    """A block's rows are replaced together, so its hash is kept once, in `decoded_blocks`."""
    block, final = decoded_blocks.c, final_blocks.c
    family = FAMILIES[decoder.plan.family]
    on_final_chain = exists().where(
        final.chain_id == block.chain_id,
        final.height == block.height,
        final.hash == block.hash,
        final.stored,
    )
    found = select((block.state != "void") & (block.final | on_final_chain)).where(
        block.decoder == decoder.id,
        block.chain_id == (rows.c.chain_id if family.many_chains else family.only_chain),
        block.height == rows.c[decoder.plan.height],
    )
    return func.coalesce(found.correlate(rows).scalar_subquery(), false())


def served(table: Table, row: Mapping[str, Any]) -> dict[str, Any]:
    """Positions stay numbers. Any other integer that can pass 2^53 is a decimal string."""
    shown = dict(row)
    for column in table.columns:
        is_position = column.name in _POSITIONS and not column.origin
        convert = None if is_position else _SERVED.get(kind_of(column.type))
        if convert and row[column.name] is not None:
            shown[column.name] = convert(row[column.name])
    return shown
