"""The list that each projection with a rule gets from its declaration alone."""

from collections.abc import Callable, Iterable
from functools import partial
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from pydantic import Field, create_model

from prism_api.completeness import Complete, FindClaim, claim_on, with_range
from prism_api.database import Database, Db, Row
from prism_api.dropped import (
    dropped_heights,
)
from prism_api.evm.filters import NOT_INDEXED, EvmPeriod
from prism_api.http.errors import BadInput
from prism_api.http.inputs import ASKED
from prism_api.http.keys import require_private
from prism_api.http.paging import Page, Paging, read_page
from prism_api.periods import Branch, Period, SolanaPeriod, matching
from prism_core.family import EVM_FAMILY
from prism_decode.declaration import Projection
from prism_decode.projections import (
    PROJECTIONS,
    evm_accounts,
)
from prism_domain.coverage.claims import Claim, Scope
from prism_domain.coverage.spans import chosen, without
from prism_domain.ledger.fields import row_model, type_of
from prism_domain.ledger.posting import ADDRESSES
from prism_domain.tables import PROJECTED

_PREFIXES = {"solana": "/api/tables/", "evm": "/api/evm/{chain_id}/tables/"}
_PERIODS = {"solana": SolanaPeriod, "evm": EvmPeriod}
_WALLET_COLUMNS = {
    name for tables in ADDRESSES.values() for names in tables.values() for name in names
} | {"sender", "receiver"}


class _Scoped(Complete):
    scope: Scope = Field(description="Unless `all`, the range holds only some wallets' rows")


def routes_of(projections: Iterable[Projection[Any]]) -> APIRouter:
    router = APIRouter(tags=["Tables"])
    for projection in (projection for projection in projections if projection.rule):
        title = projection.table.title().replace("_", "")
        page = Page.__class_getitem__(row_model(projection, f"{title}Row"))
        assert isinstance(page, type)
        router.add_api_route(
            _PREFIXES[projection.chain] + projection.table,
            _endpoint(projection),
            name=f"list_table_{projection.table}",
            description=f"The rows of `{projection.table}`, newest first.",
            response_model=create_model(f"{title}RowPage", __base__=(_Scoped, page)),
            dependencies=[Depends(require_private)] if projection.by_wallet else [],
            responses=NOT_INDEXED if projection.family.many_chains else {},
        )
    return router


def _endpoint(projection: Projection[Any]) -> Callable[..., Any]:
    table = PROJECTED[projection.table]
    key = [column for column in projection.key if column != "chain_id"]
    claimed = [projection]
    if projection.table in EVM_FAMILY.payer_tables:
        # A history by balances lacks the transactions that moved nothing. It claims no accounts.
        claimed.append(evm_accounts.PROJECTION)

    async def list_rows(
        db: Db,
        paging: Paging,
        period: Period,
        equal: Annotated[Row, Depends(_equalities(projection))],
    ) -> Row:
        period = await period.narrowed(db)
        name = f"table {period.chain_id} {table.name}"
        listing = period.listing(name, key, Branch(table, matching(table, **equal)))
        # Under a watch list, only a watched address has all its rows.
        wallet = next((value for value in equal.values() if isinstance(value, str)), None)
        read = partial(read_page, db, listing, paging)
        find = claim_on(db, period, claimed, wallet)
        if wallet and wallet not in (equal.get(name) for name in _WALLET_COLUMNS):
            find = partial(_of_bulk, db, period, find)
        return await with_range(db, read, period, find)

    list_rows.__annotations__["period"] = _PERIODS[projection.chain]
    return list_rows


async def _of_bulk(db: Database, period: Period, find: FindClaim) -> Claim | None:
    """Retention keeps a watched address's rows only where it is a party, not a token or program."""
    if not (claim := await find()):
        return None
    span = chosen(without([claim.span], await dropped_heights(db, period.chain_id)), period.last)
    return span and claim._replace(span=span)


def _equalities(projection: Projection[Any]) -> Callable[..., Any]:
    async def given(request: Request, **values: object) -> Row:
        # A column's name may filter on no route, yet whoever sends it here means it to.
        for column in request.query_params:
            if column in projection.columns and column not in (*values, "slot"):
                raise BadInput(column, "is not a filter of this table; /docs lists those that are")
        return values

    parameters = [
        Parameter(
            column,
            Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, Query(description="Exactly this value")],
        )
        for column, kind in _filters(projection).items()
    ]
    vars(given)["__signature__"] = Signature([signature(given).parameters["request"], *parameters])
    return given


def _filters(projection: Projection[Any]) -> dict[str, Any]:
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


router = routes_of(PROJECTIONS)
