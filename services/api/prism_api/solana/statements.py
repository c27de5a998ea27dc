"""An address's statement for one asset, as pages of JSON or as one CSV file."""

import csv
import io
import zlib
from collections.abc import AsyncIterator, Iterable
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import Field

from prism_api.completeness import Complete
from prism_api.database import Db, Row
from prism_api.http.cursors import decode_cursor, encode_cursor
from prism_api.http.errors import BadInput, documented
from prism_api.http.inputs import Mint
from prism_api.http.paging import Paging
from prism_api.http.parameters import ListReply, ignored_header
from prism_api.periods import Period
from prism_api.solana.balances import Holder, LowerBound
from prism_api.solana.periods import SolanaPeriod
from prism_api.solana.statement_book import Book, Changed, Span, open_book, span_of
from prism_api.solana.statement_lines import Line
from prism_core.chain import SOL
from prism_domain.ledger.fields import Digits
from prism_domain.tables import balance_changes
from prism_runtime.spreadsheet import as_text

router = APIRouter(tags=["Statements"])

CSV_CHANGES_AT_ONCE = 500
_COLUMNS = (
    *("kind", "slot", "block_time", "signature", "account", "mint", "decimals", "change", "fee"),
    *("balance", "success", "finalized", "counterparties", "memos", "complete"),
)
_CURSOR = [balance_changes.c.id] * (len(Span._fields) + 2)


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
        book = await open_book(db, address, mint, period, await span_of(db, period))
    elif form == "csv":
        raise BadInput("cursor", "cannot be combined with format=csv, which gives the whole range")
    else:
        *span, after_id, check = map(int, decode_cursor(name, paging.cursor, _CURSOR))
        book = await open_book(db, address, mint, period, Span(*span), after_id)
        if _check(book) != check:
            raise Changed
    if form == "csv":
        saved_as = {"Content-Disposition": f'attachment; filename="{address}-{mint}.csv"'}
        headers = saved_as | ignored_header()
        return StreamingResponse(_csv(book, period), media_type="text/csv", headers=headers)
    lines, more = await book.read(paging.limit)
    cursor = encode_cursor(name, [*book.span, book.after_id, _check(book)]) if more else None
    return book.summary | {"data": lines, "limit": paging.limit, "next_cursor": cursor}


def _check(book: Book) -> int:
    """Of all that the pages so far have promised of those to come."""
    promised = book.summary["opening"], book.summary["closing"], sum(book.held.values())
    return zlib.crc32(repr(promised).encode())


async def _csv(book: Book, period: Period) -> AsyncIterator[str]:
    """After an error the reply breaks off, so only a whole file has the closing row."""
    summary, more = book.summary, True
    asset = {name: summary[name] for name in ("mint", "decimals")}
    opening = {"kind": "opening", "slot": summary["from_slot"], "balance": summary["opening"]}
    # The mark tells a spreadsheet that memos are UTF-8.
    yield "\ufeff" + _written([dict(zip(_COLUMNS, _COLUMNS, strict=True)), asset | opening])
    while more:
        lines, more = await book.read(CSV_CHANGES_AT_ONCE)
        yield _written(asset | _cells(line) for line in lines)
    again = await open_book(book.db, book.address, book.asset, period, book.span)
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
