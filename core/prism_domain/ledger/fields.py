"""The fields that every chain's rows have, and how a declared column is served."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field, create_model

from prism_decode.declaration import Projection

Digits = Annotated[str, Field(pattern=r"^\d+$"), BeforeValidator(lambda number: str(int(number)))]
"""A whole number as a decimal string: JavaScript rounds numbers above 2^53."""
Signed = Annotated[str, Field(pattern=r"^-?\d+$"), BeforeValidator(lambda number: str(int(number)))]

Received = Annotated[datetime, Field(description="When Prism received the block")]
Finalized = Annotated[bool, Field(description="The block is known to be on the finalized chain")]


_BOOKKEEPING = ("rules_version", "block_mark")
_Exact = Annotated[
    str, Field(pattern=r"^-?\d+(\.\d+)?$"), BeforeValidator(lambda number: f"{Decimal(number):f}")
]
_Hex = Annotated[str, Field(description="In hex"), BeforeValidator(bytes.hex)]
_SERVED: dict[str, Any] = {
    "text": str,
    "integer": int,
    "bigint": _Exact,
    "numeric": _Exact,
    "boolean": bool,
    "bytea": _Hex,
    "timestamptz": AwareDatetime,
    "jsonb": Any,
    "text[]": list[str],
    "integer[]": list[int],
}


def type_of(projection: Projection[Any], column: str) -> str:
    return projection.columns[column].type.partition("(")[0]


def row_model(projection: Projection[Any], name: str) -> type[BaseModel]:
    """Positions stay numbers. Any other integer that can pass 2^53 is a decimal string."""
    fields: dict[str, Any] = {}
    for column in (column for column in projection.columns if column not in _BOOKKEEPING):
        kind = type_of(projection, column)
        served = int if kind == "bigint" and column in projection.key else _SERVED[kind]
        fields[column] = (served | None if projection.is_optional(column) else served, ...)
    return create_model(name, **fields, finalized=(Finalized, ...))
