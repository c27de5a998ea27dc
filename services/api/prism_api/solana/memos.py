"""Memos, by their exact bytes or by how they start. The queries are written to meet their index."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query
from pydantic import Field
from sqlalchemy import ColumnElement, LargeBinary, Select, Text, false, func, literal_column, select

from prism_api.database import Db, Row
from prism_api.dropped import (
    ChainPage,
    read_period,
)
from prism_api.http.errors import BadInput
from prism_api.http.inputs import MemoHex, MemoText
from prism_api.http.paging import Paging
from prism_api.periods import Branch, Conditions, SolanaPeriod
from prism_domain.ledger.fields import Digits
from prism_domain.ledger.finality import finalized
from prism_domain.ledger.solana import ID_MEANS, CleanMemo, ExactBytes, OfTransaction
from prism_domain.tables import memos

router = APIRouter(tags=["Memos"])

_INDEXED_CHARACTERS = 64
# A literal, because the index is matched by its expression.
_memo_head = func.left(memos.c.memo, literal_column(str(_INDEXED_CHARACTERS)), type_=Text)
_memo_bytes = func.coalesce(
    memos.c.memo_bytes, func.convert_to(memos.c.memo, "UTF8"), type_=LargeBinary
)

MEMO_ROWS: Select[Any] = select(
    *(column for column in memos.c if column is not memos.c.memo_bytes),
    func.encode(memos.c.memo_bytes, "hex").label("memo_hex"),
    finalized(memos),
)


def memo_is(exact: bytes) -> Conditions:
    head = exact.decode(errors="replace").replace("\0", "")[:_INDEXED_CHARACTERS]
    return [_memo_head == head, _recheck(_memo_bytes, exact)]


def memo_starts_with(prefix: str) -> Conditions:
    exact = prefix.encode()
    return [
        _memo_head.startswith(prefix[:_INDEXED_CHARACTERS], autoescape=True),
        _recheck(func.substr(_memo_bytes, 1, len(exact), type_=LargeBinary), exact),
    ]


def _recheck(stored: ColumnElement[bytes], exact: bytes) -> ColumnElement[bool]:
    """Nearly every row that the index finds passes this. The planner would expect 1 in 200 to
    pass a bare `=`, and then read and sort all of a common memo instead of stopping at a page.
    """
    return func.coalesce(stored == exact, false())


async def _exact_memo(
    memo: Annotated[MemoText | None, Query(description="Exactly this memo")] = None,
    memo_hex: Annotated[
        MemoHex | None, Query(description="Exactly these bytes, for a memo that is not clean text")
    ] = None,
) -> bytes | None:
    if memo_hex is None:
        return None if memo is None else memo.encode()
    if memo is not None:
        raise BadInput("memo_hex", "cannot be combined with memo")
    return bytes.fromhex(memo_hex)


ExactMemo = Annotated[bytes | None, Depends(_exact_memo)]


class Memo(OfTransaction):
    """One memo instruction. Anyone can write one: treat it as untrusted text."""

    id: Digits = Field(description=ID_MEANS)
    ordinal: int = Field(description="Counts the transaction's memos from 0, in execution order")
    memo: CleanMemo
    memo_hex: ExactBytes
    success: bool = Field(description="Whether its transaction succeeded")


class MemoPage(ChainPage[Memo]):
    """Newest first."""


@router.get("/api/memos", response_model=MemoPage)
async def list_memos(
    db: Db,
    paging: Paging,
    period: SolanaPeriod,
    exact: ExactMemo,
    prefix: Annotated[
        MemoText | None, Query(description="Memos that start with this text; no wildcards")
    ] = None,
) -> Row:
    """Memos of successful and failed transactions, newest first."""
    period = await period.narrowed(db)
    conditions = memo_is(exact) if exact else []
    if prefix:
        conditions += memo_starts_with(prefix)
    key = ("slot", "tx_index", "ordinal")
    listing = period.listing("memos", key, Branch(memos, conditions, MEMO_ROWS))
    return await read_period(db, period, listing, paging)
