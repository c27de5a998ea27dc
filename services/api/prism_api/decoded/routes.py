"""/api/decoded: one route for all users' tables, whose filters are their indexed columns."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Query, Request
from pydantic import AwareDatetime, Field, TypeAdapter, ValidationError
from sqlalchemy import select

from prism_api.conditions import require_order
from prism_api.database import Db, Row
from prism_api.declared.columns import ASKED
from prism_api.decoded.finding import Altered, NoTable, UsersTable, find_table
from prism_api.http.errors import BadInput, documented
from prism_api.http.inputs import Height
from prism_api.http.paging import Listing, Page, Paging, read_page
from prism_api.http.parameters import OPEN_FILTERS, own_parameters
from prism_api.periods import IsFinal, Period, Since, Until
from prism_core.chain import MAX_CHAIN_ID
from prism_core.errors import PrismError
from prism_domain.decoders.catalogue import NoDecoder
from prism_domain.decoders.rows import is_final, kind_of, served
from prism_runtime.logs import inert

router = APIRouter(tags=["Users' tables"])

Name = Annotated[str, Path(max_length=100, pattern=r"^[ -~]+$")]
_First = Annotated[Height | None, Query(description="This height and later ones")]
_Last = Annotated[Height | None, Query(description="This height and earlier ones")]
_ADAPTERS = {
    kind: TypeAdapter(asked) for kind, asked in (ASKED | {"double precision": float}).items()
}
_PREFIX = "column."


class DecodedPage(Page[dict[str, Any]]):
    """Newest first. A row has the table's columns, and `finalized`."""

    chain_id: int = Field(description="0 is Solana")
    complete_from: int | None = Field(description="Null if no block is proven for this table")
    complete_through: int | None = Field(
        description="From complete_from up to here, every block was decoded for this table"
    )
    complete_until: AwareDatetime | None = Field(description="The time of that block, if known")
    unread: int | None = Field(
        description="Transactions in that range and the filter's whose logs the node cut short. "
        "Unless it is 0, logged events may be missing"
    )


@router.get(
    "/api/decoded/{name}/{table}",
    response_model=DecodedPage,
    responses=documented(404, "There is no such decoder or table")
    | documented(409, "Someone has dropped the table, or dropped or retyped a column"),
    openapi_extra={OPEN_FILTERS: True},
)
async def list_decoded(
    request: Request,
    db: Db,
    paging: Paging,
    name: Name,
    table: Name,
    chain_id: Annotated[
        int | None, Query(ge=0, le=MAX_CHAIN_ID, description="If it decodes several chains")
    ] = None,
    slot: Annotated[Height | None, Query(description="Only this slot")] = None,
    from_slot: _First = None,
    to_slot: _Last = None,
    from_block: _First = None,
    to_block: _Last = None,
    since: Since = None,
    until: Until = None,
    finalized: IsFinal = None,
) -> Row:
    """A decoder's rows. Any other parameter names an indexed column, which must equal it.

    Write `column.limit` for a column that has the name of a parameter.
    """
    try:
        found = await find_table(db, name, table, chain_id)
    except (NoDecoder, NoTable) as error:
        raise HTTPException(404, inert(str(error))) from None
    except Altered as error:
        raise HTTPException(409, inert(str(error))) from None
    except PrismError as error:
        raise BadInput("chain_id", str(error)) from None
    slots = {"slot": slot, "from_slot": from_slot, "to_slot": to_slot}
    first, last = _heights(found, slots, {"from_block": from_block, "to_block": to_block})
    period = await found.narrowed(Period(first, last, since, until, finalized, found.chain_id))
    rows, decoder = found.rows, found.decoder
    equal = [rows.c[column] == value for column, value in _equalities(found, request)]
    query = select(rows, is_final(decoder, rows).label("finalized"))
    listing = Listing(
        f"decoded {decoder.id} {found.chain_id} {rows.name}",
        [column for column in decoder.plan.key if column != "chain_id"],
        period.split(query.where(*found.within(period), *equal)),
    )
    page = await found.with_range(lambda: read_page(db, listing, paging), period)
    data = [served(found.table, row) for row in page["data"]]
    return page | {"data": data, "chain_id": found.chain_id}


def _heights(
    found: UsersTable, slots: dict[str, int | None], blocks: dict[str, int | None]
) -> tuple[int | None, int | None]:
    own, other = (blocks, slots) if found.chain_id else (slots, blocks)
    for parameter in (parameter for parameter in other if other[parameter] is not None):
        raise BadInput(parameter, f"is not for this chain; use {' or '.join(own)}")
    *only, first, last = own.values()
    if only and only[0] is not None:
        if (first, last) != (None, None):
            raise BadInput("slot", "cannot be combined with from_slot or to_slot")
        first = last = only[0]
    require_order("block" if found.chain_id else "slot", first, last)
    return first, last


def _equalities(found: UsersTable, request: Request) -> list[tuple[str, Any]]:
    indexed = {column.name: column for column in found.table.columns if column.indexed}
    equal: list[tuple[str, Any]] = []
    for parameter, text in own_parameters(request):
        if not (column := indexed.get(parameter.removeprefix(_PREFIX))):
            others = f"these are: {', '.join(indexed)}" if indexed else "it has none"
            hint = f"is no indexed column of this table; {others}. `--index` adds one"
            raise BadInput(inert(parameter[:70]), hint)
        if column.long and column.type == "text":  # a string, or an ABI's bytes
            equal.append((column.name, text))
            continue
        if found.chain_id and column.type == "text":  # hex, which is stored in lower case
            text = text.strip().lower()
        try:
            equal.append((column.name, _ADAPTERS[kind_of(column.type)].validate_python(text)))
        except ValidationError as error:
            raise BadInput(parameter, error.errors()[0]["msg"]) from None
    return equal
