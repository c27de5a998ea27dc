"""How a declared column is asked for."""

import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from prism_api.http.inputs import MemoHex, Moment
from prism_decode.declaration import Projection
from prism_domain.ledger.declared import type_of


def _as_stored(text: str) -> str:
    """An address or a hash is taken as people paste it, and other text as it is."""
    if found := re.fullmatch(r"(?:0x)?([0-9a-f]{40}|[0-9a-f]{64})", text.strip().lower()):
        return f"0x{found[1]}"
    return text.strip() if re.fullmatch(r"\s*[1-9A-HJ-NP-Za-km-z]{32,88}\s*", text) else text


ASKED: dict[str, Any] = {
    "text": Annotated[str, Field(min_length=1, max_length=2700), AfterValidator(_as_stored)],
    "integer": Annotated[int, Field(ge=-(2**31), lt=2**31)],
    "bigint": Annotated[int, Field(ge=-(2**63), lt=2**63)],
    "numeric": Annotated[
        str, Field(pattern=r"^-?[0-9]{1,78}(\.[0-9]{1,78})?$"), AfterValidator(Decimal)
    ],
    "boolean": bool,
    "bytea": Annotated[MemoHex, AfterValidator(bytes.fromhex)],
    "timestamptz": Moment,
}


def filters(projection: Projection[Any]) -> dict[str, Any]:
    """The type of each column that leads a plain index, the chain id aside."""
    leading = (
        next(part for part in index.parts if part != "chain_id")
        for index in projection.indexes
        if not index.where and projection.columns.keys() >= set(index.parts)
    )
    return {
        column: ASKED[type_of(projection, column)]
        for column in leading
        if column in projection.columns.keys() - {projection.family.height}
        and type_of(projection, column) in ASKED
    }
