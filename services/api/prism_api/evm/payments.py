"""All that an address received, and the range in which none of it is missing."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from prism_api.completeness import Complete, claim_on, with_range
from prism_api.database import Database, Row
from prism_api.evm.filters import NOT_INDEXED, Chain, EvmPeriod
from prism_api.http.inputs import EvmAddress, EvmAsset
from prism_api.http.paging import Listing, Page, Paging, read_page
from prism_api.periods import Period, matching
from prism_core.chain import NATIVE
from prism_domain.coverage.claims import Claim
from prism_domain.ledger.evm import (
    INTERNAL,
    KEY,
    KINDS,
    TOKEN,
    WITHDRAWAL,
    EvmPayment,
    Kind,
    KindName,
    payment_rows,
)

router = APIRouter(prefix="/api/evm/{chain_id}", tags=["Payments"], responses=NOT_INDEXED)

# A block may have been stored without these.
_OPTIONAL = (INTERNAL, WITHDRAWAL)


class EvmPaymentPage(Complete, Page[EvmPayment]):
    """Newest first."""

    covers: list[KindName] = Field(
        description="The kinds that were looked for in all of the complete range. Rows of another "
        "kind are listed too, but some may be missing."
    )


@router.get("/payments", response_model=EvmPaymentPage)
async def list_evm_payments(
    chain: Chain,
    to: Annotated[EvmAddress, Query(description="The receiving address")],
    paging: Paging,
    period: EvmPeriod,
    token: Annotated[
        EvmAsset | None, Query(description="`native`, or an ERC-20 token's contract")
    ] = None,
) -> Row:
    """The chain's own coin and ERC-20 tokens that an address received, newest first."""
    period = await period.narrowed(chain.db)
    kinds = [kind for kind in KINDS if token is None or (kind is TOKEN) != (token == NATIVE)]
    wanted: Row = {"to_address": to}
    if token != NATIVE:
        wanted["token_address"] = token
    branches = (
        payment_rows(kind).where(*period.on(kind.table), *matching(kind.table, **wanted))
        for kind in kinds
    )
    listing = Listing(f"evm {chain.id} payments", KEY, period.split(*branches))
    read = partial(read_page, chain.db, listing, paging)
    return await with_range(chain.db, read, period, partial(_claim, chain.db, period, kinds, to))


async def _claim(db: Database, period: Period, kinds: Sequence[Kind], wallet: str) -> Claim | None:
    """An optional kind is covered if it costs the range none of the blocks that were asked for."""
    covered = [kind for kind in kinds if kind not in _OPTIONAL]

    async def find(*more: Kind) -> Claim | None:
        return await claim_on(db, period, [k.projection for k in (*covered, *more)], wallet)()

    if not (claim := await find()):
        return None
    first, last = claim.span
    low = min(max(first, period.first or 0), last)
    high = max(last if period.last is None else min(last, period.last), low)
    for kind in (kind for kind in kinds if kind in _OPTIONAL):
        wider = claim.shared_with(await find(kind))
        if wider and wider.span.first <= low and wider.span.last >= high:
            claim, covered = wider, [*covered, kind]
    return claim._replace(covers=[kind.name for kind in kinds if kind in covered])
