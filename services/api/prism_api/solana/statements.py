"""An address's statement for one asset, as pages of JSON or as one CSV file.

Its lines are each balance change, and whatever lies unexplained between two of them.
"""

import csv
import io
import zlib
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, BeforeValidator, Field
from sqlalchemy import FromClause, Select, Text, case, func, literal, literal_column, select, true
from sqlalchemy.dialects.postgresql import ARRAY
from starlette.exceptions import HTTPException

from prism_api.completeness import Complete, claim_on, with_range
from prism_api.database import Database, Db, Row
from prism_api.http.cursors import decode_cursor, encode_cursor
from prism_api.http.errors import BadInput, documented
from prism_api.http.inputs import Mint
from prism_api.http.paging import Paging
from prism_api.http.parameters import ListReply, ignored_header
from prism_api.periods import Period, SolanaPeriod
from prism_api.solana.balances import (
    MAX_ACCOUNTS,
    Holder,
    Holding,
    LowerBound,
    Proof,
    decimals_of,
    first_id,
    is_lower_bound,
    only,
    read_chain,
    read_holdings,
)
from prism_core.chain import SOL, record_id
from prism_decode.projections.balance_changes import PROJECTION
from prism_domain.ledger.fields import Digits, Finalized
from prism_domain.ledger.finality import finalized
from prism_domain.ledger.solana import BlockTime, PaymentMemo, memos_of, same_transaction
from prism_domain.tables import asset_transfers, balance_changes, failed_transactions, transactions
from prism_runtime.spreadsheet import as_text

router = APIRouter(tags=["Statements"])

CSV_CHANGES_AT_ONCE = 500
_COLUMNS = (
    *("kind", "slot", "block_time", "signature", "account", "mint", "decimals", "change", "fee"),
    *("balance", "success", "finalized", "counterparties", "memos", "complete"),
)
Signed = Annotated[str, Field(pattern=r"^-?\d+$"), BeforeValidator(lambda number: str(int(number)))]
_ASSET = func.coalesce(balance_changes.c.mint, literal_column("'SOL'"))  # as its index has it


class Line(BaseModel):
    kind: Literal["change", "unexplained"] = Field(
        description="`unexplained`: the next change starts from another balance than the last one "
        "left. Such a line has that next change's slot and time, and no transaction"
    )
    signature: str | None
    slot: int
    tx_index: int | None
    block_time: BlockTime
    success: bool | None
    finalized: Finalized
    account: str = Field(description="For a token, a token account")
    pre: Digits = Field(description="The account's balance before")
    post: Digits = Field(description="The account's balance after")
    change: Signed = Field(description="`post` less `pre`, so with any fee")
    balance: Digits = Field(description="`opening` plus every line so far")
    fee: Digits = Field(description="The part of a fall in SOL that is the transaction's fee")
    counterparties: list[str] = Field(description="The wallets at the other end of its transfers")
    memos: list[PaymentMemo]


class Statement(Complete, ListReply):
    """Oldest first. `opening` plus the lines of all pages is `closing`."""

    address: str
    mint: str
    decimals: int | None
    from_slot: int | None = Field(description="The first slot that it covers; null if none")
    to_slot: int | None = Field(description="The last. It stays the same on later pages")
    opening: Digits | None = Field(description="Before `from_slot`. Null if unknown, never 0")
    closing: Digits | None = Field(description="After `to_slot`, on every page")
    lower_bound: LowerBound
    complete: bool = Field(
        description="It covers all that was asked for, lacks no transaction, and opens as proven"
    )
    data: list[Line]
    limit: int = Field(description="Changes on a page. Unexplained lines come on top")
    next_cursor: str | None = Field(description="Pass it as `cursor`; null on the last page")


class Changed(HTTPException):
    def __init__(self) -> None:
        super().__init__(409, "the statement changed while it was read; start it again")


class Bounds(NamedTuple):
    """Fixed by the first page, so that later ones are of the same statement."""

    start: int
    stop: int
    """The first slot past it."""
    horizon: int
    """An account that first moves at this slot or later is left out."""
    as_asked: int
    """0 if the stored blocks do not reach an end that was asked for."""


_CURSOR = [balance_changes.c.id] * (len(Bounds._fields) + 2)


async def _bounds_of(db: Database, period: Period) -> Bounds:
    """With no end, it ends where the chain is complete: later blocks may yet lack one between."""
    chain, asked = await read_chain(db), await replace(period, final=None).narrowed(db)
    highest = -1 if chain["highest"] is None else chain["highest"]
    through = highest if chain["complete_through"] is None else chain["complete_through"]
    last = through if asked.last is None else min(asked.last, highest)
    if only(period.final):
        last = min(last, (await Period(last=last, final=True).narrowed(db)).last or 0)
    stop = last + 1
    begins = asked.first is not None or not period.since
    ends = asked.last == last or (asked.last is None and not period.until)
    start = asked.first or 0
    return Bounds(
        min(start, stop), stop, max(through + 1, stop), int(begins and ends and start <= stop)
    )


@dataclass
class Reader:
    db: Database
    address: str
    asset: str
    bounds: Bounds
    summary: Row
    held: dict[str, int]
    """Each account's balance after the lines that have been read."""
    moving: list[str]
    after_id: int

    async def read(self, limit: int) -> tuple[list[Row], bool]:
        """The lines of the next changes, and whether more follow."""
        changes = await self.db.rows(_next_changes(self, limit + 1)) if self.moving else []
        more, changes = len(changes) > limit, changes[:limit]
        lines = list(_lines_of(changes, self.held))
        self.after_id = changes[-1]["id"] if changes else self.after_id
        if not more and self.summary["closing"] not in (None, sum(self.held.values())):
            raise Changed
        return lines, more


async def _open(
    db: Database, address: str, asset: str, period: Period, bounds: Bounds, after_id: int = -1
) -> Reader:
    retained_from, slots = (await read_chain(db))["retained_from"], range(bounds.start, bounds.stop)

    async def read() -> Row:
        return {"holdings": await read_holdings(db, address, slots, asset, after_id=after_id)}

    claimed = await Period(last=bounds.stop - 1, final=period.final).narrowed(db)
    found = await with_range(db, read, claimed, claim_on(db, claimed, [PROJECTION], address))
    holdings: list[Holding] = found.pop("holdings")
    if len(holdings) > MAX_ACCOUNTS:
        problem = (
            f"has over {MAX_ACCOUNTS:,} accounts of this mint; ask for each account's statement"
        )
        raise BadInput("address", problem)
    proof = Proof.of(found, retained_from)
    proof = proof._replace(slots=range(proof.slots.start, min(proof.slots.stop, bounds.horizon)))
    openings = {
        each.account: opening for each in holdings if (opening := _opening(each, bounds, proof))
    }
    opened = [each for each in holdings if each.account in openings]
    moving = [each for each in opened if each.last]

    first = bounds.start
    if period.first is None and not period.since:
        earliest = [each.following.slot for each in moving if each.following]
        first = min([*earliest, *proof.slots[:1], bounds.stop])
    within = first in proof.slots and bounds.stop - 1 in proof.slots
    # With no line and no proof, old balances say nothing of this range.
    has_balances = bool(moving) or (
        bounds.stop - 1 in proof.slots and any(p for _, p in openings.values())
    )

    def after(each: Holding, name: str) -> int:
        seen = getattr(each, name)
        return int(seen.amount) if seen else openings[each.account][0]

    summary = found | {
        "address": address,
        "mint": asset,
        "decimals": decimals_of(asset, holdings),
        "from_slot": first if first < bounds.stop else None,
        "to_slot": bounds.stop - 1 if first < bounds.stop else None,
        "opening": sum(amount for amount, _ in openings.values()) if has_balances else None,
        "closing": sum(after(each, "last") for each in opened) if has_balances else None,
        "lower_bound": is_lower_bound(address, asset, holdings),
        "complete": bool(bounds.as_asked and within and has_balances)
        # One that was last seen empty is like one never seen, unless it is known not to be.
        and all(proven or (proven is None and not amount) for amount, proven in openings.values()),
    }
    held = {each.account: after(each, "passed") for each in opened}
    return Reader(db, address, asset, bounds, summary, held, [m.account for m in moving], after_id)


def _opening(holding: Holding, bounds: Bounds, proof: Proof) -> tuple[int, bool | None] | None:
    """The last balance seen, so that whatever happened since shows; and whether it is right,
    if that is known."""
    end = bounds.stop - 1
    known = holding.known(end, proof)
    ahead = holding.following if holding.last else known if end in proof.slots else None
    if seen := holding.last_seen(end) or ahead:
        return seen.amount, known.amount == seen.amount if known else None
    return None


def _next_changes(reader: Reader, limit: int) -> Select[Any]:
    """Of the accounts that move, oldest first."""
    row, bounds = balance_changes.c, reader.bounds
    each = func.unnest(literal(reader.moving, ARRAY(Text))).table_valued("account").render_derived()
    start = max(first_id(bounds.start), reader.after_id + 1)
    of_one = (
        select(balance_changes)
        .where(row.account == each.c.account, _ASSET.in_([reader.asset]))
        .where(literal(reader.address).in_([row.account, row.owner]))
        .where(row.id >= start, row.id < first_id(bounds.stop))
        .where(row.slot >= start // record_id(1, 0), row.slot < bounds.stop)
        .order_by(row.id)
        .limit(limit)
        .lateral()
    )
    merged = select(of_one).select_from(each.join(of_one, true()))
    page = merged.order_by(of_one.c.id).limit(limit).subquery()
    return select(
        page,
        finalized(page),
        memos_of(page),
        _fee(page).label("fee"),
        _counterparties(page).label("counterparties"),
    ).order_by(page.c.id)


def _fee(change: FromClause) -> Any:
    paid = (
        select(table.c.fee)
        .where(*same_transaction(table, change), table.c.fee_payer.concat("") == change.c.account)
        .scalar_subquery()
        for table in (transactions, failed_transactions)
    )
    return case((change.c.mint.is_(None), func.coalesce(*paid, 0)), else_=0)


def _counterparties(change: FromClause) -> Any:
    moved, account = asset_transfers.c, change.c.account
    other = case(
        (moved.source == account, func.coalesce(moved.destination_owner, moved.destination)),
        (moved.destination == account, func.coalesce(moved.source_owner, moved.source)),
    )
    found = select(func.array_agg(other.distinct())).where(
        *same_transaction(asset_transfers, change),
        moved.mint.is_not_distinct_from(change.c.mint),
        other.is_not(None),
    )
    return found.scalar_subquery()


def _lines_of(changes: Iterable[Row], held: dict[str, int]) -> Iterator[Row]:
    """`held` is each account's balance before the first, and is kept up to date."""
    total = sum(held.values())
    for change in changes:
        account, pre, post = change["account"], int(change["pre"]), int(change["post"])
        if (left := held[account]) != pre:
            total += pre - left
            yield (
                change
                | {"kind": "unexplained", "pre": left, "post": pre, "change": pre - left}
                | {"balance": total, "fee": 0, "counterparties": [], "memos": []}
                | dict.fromkeys(("signature", "tx_index", "success"))
            )
        held[account], total = post, total + post - pre
        found = {"kind": "change", "change": post - pre, "balance": total}
        yield change | found | {"counterparties": change["counterparties"] or []}


@router.get(
    "/api/addresses/{address}/statement",
    response_model=Statement,
    responses={200: {"content": {"text/csv": {}}}}
    | documented(409, "A reorg, history or retention changed it since the first page"),
)
async def get_statement(
    db: Db,
    address: Holder,
    paging: Paging,
    period: SolanaPeriod,
    mint: Annotated[Mint, Query(description="A token's mint, or `SOL`")] = SOL,
    form: Annotated[
        Literal["json", "csv"], Query(alias="format", description="`csv` gives the whole range")
    ] = "json",
) -> Row | StreamingResponse:
    """The changes of one asset's balance. They must be kept for the address: watch it."""
    name = f"statement {address} {mint}"
    if paging.offset:
        raise BadInput("offset", "a statement is paged by cursor")
    if paging.cursor is None:
        reader = await _open(db, address, mint, period, await _bounds_of(db, period))
    elif form == "csv":
        raise BadInput("cursor", "cannot be combined with format=csv, which gives the whole range")
    else:
        *bounds, after_id, check = map(int, decode_cursor(name, paging.cursor, _CURSOR))
        reader = await _open(db, address, mint, period, Bounds(*bounds), after_id)
        if _check(reader) != check:
            raise Changed
    if form == "csv":
        saved_as = {"Content-Disposition": f'attachment; filename="{address}-{mint}.csv"'}
        headers = saved_as | ignored_header()
        return StreamingResponse(_csv(reader, period), media_type="text/csv", headers=headers)
    lines, more = await reader.read(paging.limit)
    cursor = (
        encode_cursor(name, [*reader.bounds, reader.after_id, _check(reader)]) if more else None
    )
    return reader.summary | {"data": lines, "limit": paging.limit, "next_cursor": cursor}


def _check(reader: Reader) -> int:
    """Of all that the pages so far have promised of those to come."""
    promised = reader.summary["opening"], reader.summary["closing"], sum(reader.held.values())
    return zlib.crc32(repr(promised).encode())


async def _csv(reader: Reader, period: Period) -> AsyncIterator[str]:
    """After an error the reply breaks off, so only a whole file has the closing row."""
    summary, more = reader.summary, True
    asset = {name: summary[name] for name in ("mint", "decimals")}
    opening = {"kind": "opening", "slot": summary["from_slot"], "balance": summary["opening"]}
    # The mark tells a spreadsheet that memos are UTF-8.
    yield "\ufeff" + _written([dict(zip(_COLUMNS, _COLUMNS, strict=True)), asset | opening])
    while more:
        lines, more = await reader.read(CSV_CHANGES_AT_ONCE)
        yield _written(asset | _cells(line) for line in lines)
    again = await _open(reader.db, reader.address, reader.asset, period, reader.bounds)
    closing = {"kind": "closing", "slot": summary["to_slot"], "balance": summary["closing"]}
    unchanged = all(again.summary[name] == summary[name] for name in ("opening", "from_slot"))
    complete = summary["complete"] and again.summary["complete"] and unchanged
    yield _written([asset | closing | {"complete": str(complete).lower()}])


def _cells(found: Row) -> Row:
    line = Line.model_validate(found).model_dump(mode="json")
    flags = {
        name: str(line[name]).lower() for name in ("success", "finalized") if line[name] is not None
    }
    memos = as_text(" | ".join(memo["memo"] for memo in line["memos"]))
    return line | flags | {"counterparties": " ".join(line["counterparties"]), "memos": memos}


def _written(rows: Iterable[Row]) -> str:
    text = io.StringIO()
    csv.DictWriter(text, _COLUMNS, extrasaction="ignore").writerows(rows)
    return text.getvalue()
