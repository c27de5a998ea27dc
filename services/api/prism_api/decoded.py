"""/api/decoded: one route for all users' tables, whose filters are their indexed columns."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import sqlalchemy
from fastapi import APIRouter, HTTPException, Path, Query, Request
from pydantic import AwareDatetime, Field, TypeAdapter, ValidationError
from sqlalchemy import select

from prism_api.completeness import Read, with_range
from prism_api.database import Database, Db, Row
from prism_api.dropped import ChainPage
from prism_api.http.errors import BadInput, documented
from prism_api.http.inputs import ASKED, Height
from prism_api.http.paging import Listing, Paging, read_page
from prism_api.http.parameters import OPEN_FILTERS, own_parameters
from prism_api.periods import Conditions, IsFinal, Period, Since, Until, height_range
from prism_core.chain import MAX_CHAIN_ID
from prism_core.errors import PrismError
from prism_core.family import EVM_FAMILY, family_of
from prism_decode.decoders.plan import Table
from prism_domain.coverage.claims import Claim
from prism_domain.coverage.spans import Span, chosen
from prism_domain.decoders.catalogue import NAMED_DECODER, Decoder, NoDecoder
from prism_domain.decoders.coverage import FINAL, RANGES, Coverage, Proof, by_chain, on_one_chain
from prism_domain.decoders.listing import PROOF
from prism_domain.decoders.rows import is_final, kind_of, queried, served
from prism_domain.decoders.schema import COLUMN_TYPES, difference
from prism_domain.tables import chains
from prism_runtime.logs import inert

router = APIRouter(tags=["Users' tables"])

Name = Annotated[str, Path(max_length=100, pattern=r"^[ -~]+$")]
_First = Annotated[Height | None, Query(description="This height and later ones")]
_Last = Annotated[Height | None, Query(description="This height and earlier ones")]
_ADAPTERS = {
    kind: TypeAdapter(asked) for kind, asked in (ASKED | {"double precision": float}).items()
}
_PREFIX = "column."

# Most pages ask for nearly the whole range, and then the few blocks outside it are summed instead.
_UNDECODED = """
WITH own AS NOT MATERIALIZED (
    SELECT * FROM decoded_blocks WHERE (decoder, chain_id) = (%(id)s, %(chain)s)
), unknown AS NOT MATERIALIZED (
    SELECT height, (counts->'unknown')::int8 AS count FROM own WHERE counts ? 'unknown')
SELECT (
    SELECT coalesce(sum(unread), 0) FROM own
    WHERE unread > 0 AND height BETWEEN %(first)s AND %(last)s) AS unread,
    CASE WHEN %(narrow)s THEN (
        SELECT coalesce(sum(count), 0) FROM unknown WHERE height BETWEEN %(first)s AND %(last)s)
    ELSE (
        SELECT coalesce(sum(total), 0) FROM decoded_totals
        WHERE (decoder, chain_id, name) = (%(id)s, %(chain)s, 'unknown'))
        - (SELECT coalesce(sum(count), 0) FROM unknown WHERE height < %(first)s)
        - (SELECT coalesce(sum(count), 0) FROM unknown WHERE height > %(last)s)
    END::int8 AS unknown
"""


class NoTable(PrismError):
    pass


class Altered(PrismError):
    """Someone has changed the table, so its rows cannot be served as the plan describes them."""


@dataclass(frozen=True)
class UsersTable:
    db: Database
    decoder: Decoder
    table: Table
    chain_id: int

    @property
    def rows(self) -> sqlalchemy.Table:
        return queried(self.decoder.name, self.table)

    def within(self, period: Period) -> Conditions:
        """Of a period that is narrowed."""
        rows = self.rows
        conditions = replace(period, final=None).on(rows)
        if period.final is not None:
            final = is_final(self.decoder, rows)
            conditions.append(final if period.final else ~final)
        return conditions

    async def narrowed(self, period: Period) -> Period:
        """History can be final where the chain's own tables know of no final block."""
        found = await period.narrowed(self.db)
        if not period.final:
            return found
        timed = await replace(period, final=None).narrowed(self.db)
        final = (await self._coverage()).since(self.table.since, FINAL)
        assert found.last is not None
        last = max([found.last, *(span.last for span in final)])
        return replace(found, last=last if timed.last is None else min(last, timed.last))

    async def with_range(self, read: Read, period: Period) -> Row:
        seen: list[Coverage] = []

        async def find() -> Claim | None:
            seen.append(coverage := await self._coverage())
            span = chosen(coverage.of(self.table), period.last)
            return span and Claim(span, final=coverage.since(self.table.since, FINAL))

        page = await with_range(self.db, read, period, find)
        page["problems"] = self.decoder.problems
        if page["complete_from"] is None:
            return page | dict.fromkeys(("unread", "unknown", "proof"))
        whole = Span(page["complete_from"], page["complete_through"])
        last = whole.last if period.last is None else min(whole.last, period.last)
        span = Span(max(whole.first, period.first or 0), last)
        narrow = span.last - span.first < (whole.last - whole.first) / 2
        (counts,) = await self.db.rows(
            _UNDECODED, id=self.decoder.id, chain=self.chain_id, narrow=narrow, **span._asdict()
        )
        return page | dict(counts) | {"proof": seen[-1].proof_of(self.table, whole)}

    async def _coverage(self) -> Coverage:
        rows = await self.db.rows(RANGES, ids=[self.decoder.id])
        return on_one_chain(self.decoder, rows, self.chain_id)


async def find_decoder(db: Database, name: str) -> Decoder:
    for row in await db.rows(NAMED_DECODER, name=name.strip().lower().replace("-", "_")):
        return Decoder(**row)
    raise NoDecoder(name)


async def find_table(db: Database, name: str, table_name: str, chain_id: int | None) -> UsersTable:
    """Raises NoDecoder, NoTable, Altered, or PrismError for the chain."""
    decoder = await find_decoder(db, name)
    plan = decoder.plan
    if not (table := plan.table(table_name.strip().lower())):
        raise NoTable(f"{decoder.name} has no table {table_name[:70]!r}")
    if decoder.made < decoder.edition:
        raise NoTable(f"the tables of {decoder.name} are not made yet: {decoder.problem or 'wait'}")
    columns = await db.rows(COLUMN_TYPES, schema=decoder.name, table=table.name)
    if change := difference(table, {row["attname"]: row["type"] for row in columns}):
        raise Altered(change)
    known = {row["chain_id"] for row in await db.rows(select(chains.c.chain_id))}
    known = set(filter(plan.runs_on, known)) | set(
        by_chain(decoder, await db.rows(RANGES, ids=[decoder.id]))
    )
    if chain_id is None and plan.chain_id is not None:
        chain_id = plan.chain_id
    elif chain_id is None and len(known) == 1:
        (chain_id,) = known
    elif chain_id is None or chain_id not in {*known, plan.chain_id}:
        some = ", ".join(map(str, sorted(known)))
        raise PrismError(
            f"give one that it decodes: {some}" if some else "no chain is indexed for it"
        )
    return UsersTable(db, decoder, table, chain_id)


class DecodedPage(ChainPage[dict[str, Any]]):
    """Newest first. A row has the table's columns, and `finalized`."""

    chain_id: int = Field(description="0 is Solana")
    complete_from: int | None = Field(description="Null if no block is proven for this table")
    complete_through: int | None = Field(
        description="From complete_from up to here, every block was decoded for this table"
    )
    complete_until: AwareDatetime | None = Field(description="The time of that block, if known")
    proof: Proof | None = Field(description=PROOF)
    problems: list[str] = Field(description="The decoder's, such as a file that matches nothing")
    unknown: int | None = Field(
        description="Calls, events and logs in that range and the filter's that match nothing in "
        "the decoder's file. Unless it is 0, the file may lack something"
    )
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
    given = {
        "slot": {"slot": slot, "from_slot": from_slot, "to_slot": to_slot},
        "block": {"from_block": from_block, "to_block": to_block},
    }
    first, last = _heights(family_of(found.chain_id).height_word, given)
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


def _heights(unit: str, given: dict[str, dict[str, int | None]]) -> tuple[int | None, int | None]:
    """`given` has the parameters of each unit. Only those of the chain's own may be set."""
    own = given.pop(unit)
    for other in given.values():
        for parameter in (parameter for parameter in other if other[parameter] is not None):
            raise BadInput(parameter, f"is not for this chain; use {' or '.join(own)}")
    return height_range(unit, own[f"from_{unit}"], own[f"to_{unit}"], own.get(unit))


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
        if (
            EVM_FAMILY.has(found.chain_id) and column.type == "text"
        ):  # hex, which is stored in lower case
            text = text.strip().lower()
        try:
            equal.append((column.name, _ADAPTERS[kind_of(column.type)].validate_python(text)))
        except ValidationError as error:
            raise BadInput(parameter, error.errors()[0]["msg"]) from None
    return equal
