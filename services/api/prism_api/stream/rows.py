"""/api/stream: Solana's rows, in the order in which their blocks came to have them all."""

import re
from collections.abc import Set
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from sqlalchemy import FromClause, Select, func, or_, select, text

from prism_api.database import Database, Db, Row
from prism_api.http.errors import BadInput
from prism_api.solana.memos import MEMO_ROWS
from prism_api.solana.payments import touching
from prism_api.stream.hub import Client
from prism_api.stream.response import RESPONSES, EventStream
from prism_api.stream.row_filter import KINDS, RowFilter, Wanted
from prism_api.stream.source import WHOLE, Batch, Head, Message, Position, frame
from prism_core.chain import SOLANA
from prism_domain.ledger.finality import finalized
from prism_domain.ledger.solana import payment_rows, sequence_of
from prism_domain.status.status import WithdrawnBlock
from prism_domain.tables import asset_transfers, block_checks, chains, large_transfers, memos
from prism_runtime.clock import now_us

router = APIRouter(tags=["Stream"])

BLOCKS_AT_ONCE = 32
_DAY_US = 86_400 * 10**6
_RESUME = "Send what came after this id"

_CHECKED = select(*block_checks.c["sequence", "height"]).where(block_checks.c.chain_id == SOLANA)
_RETAINED = select(*chains.c["retained_from", "retained_sequence"]).where(
    chains.c.chain_id == SOLANA
)
# Dropped blocks count too, or a client that starts here would seem to have missed them.
_LATEST = _RETAINED.with_only_columns(
    func.greatest(
        _CHECKED.with_only_columns(func.max(block_checks.c.sequence)).scalar_subquery(),
        chains.c.retained_sequence,
    )
)
_WITHDRAWN = text(
    "SELECT height AS slot, hash, withdrawn_at FROM withdrawn_blocks"
    " WHERE chain_id = :chain ORDER BY height DESC LIMIT 100"
).bindparams(chain=SOLANA)


class RowSource:
    poll_seconds = 0.2
    drops_slow_clients = True
    away_warning = b""

    async def head(self, db: Database) -> Head:
        latest = await db.value(_LATEST) or 0
        # Read second, so that a withdrawal is sent before the block that replaces it.
        withdrawn = (WithdrawnBlock(**row) for row in await db.rows(_WITHDRAWN))
        return Head(latest, {frame("withdrawn", block.model_dump_json()) for block in withdrawn})

    async def read(
        self, db: Database, interests: Set[RowFilter], after: int, through: int
    ) -> Batch:
        sequence = block_checks.c.sequence
        later = _CHECKED.where(sequence > after, sequence <= through).order_by(sequence)
        slots = {r["sequence"]: r["height"] for r in await db.rows(later.limit(BLOCKS_AT_ONCE))}
        wallets = {interest.to for interest in interests if interest.to}
        messages: list[Message] = []
        for kind in {kind for interest in interests for kind in interest.kinds} if slots else ():
            table, rows = _rows_of(kind, wallets)
            rows = rows.add_columns(sequence_of(table).label("sequence"))
            found = await db.rows(rows.where(table.c.slot.in_(slots.values())))
            # A block that was replaced meanwhile comes again under a later sequence.
            messages += (_message(kind, row) for row in found if row["sequence"] in slots)
        (retained,) = await db.rows(_RETAINED)
        return Batch(
            messages=sorted(messages, key=lambda message: message.position),
            reached=max(slots) if len(slots) == BLOCKS_AT_ONCE else through,
            expired_through=retained["retained_sequence"],
            expired_data=f'{{"retained_from":{retained["retained_from"]}}}',
        )

    def id_of(self, position: Position) -> str:
        return str(position.sequence) + ("" if position.place == WHOLE else f"-{position.place}")

    def data_of(self, message: Message) -> str:
        return KINDS[message.name](**message.row).model_dump_json()


def _rows_of(kind: str, wallets: Set[str]) -> tuple[FromClause, Select[Any]]:
    if kind == "payment":
        return asset_transfers, payment_rows().where(or_(*touching(wallets, "destination")))
    if kind == "memo":
        return memos, MEMO_ROWS
    return large_transfers, select(large_transfers, finalized(large_transfers))


def _message(kind: str, row: Row) -> Message:
    place = row["tx_index"] << 15 | list(KINDS).index(kind) << 13 | row.get("ordinal", 0)
    return Message(Position(row["sequence"], place), kind, row)


def _position(written: str) -> Position | None:
    parts = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,12}))?", written.strip())
    return Position(*(int(part) for part in parts.groups() if part)) if parts else None


@router.get("/api/stream", response_class=Response, responses=RESPONSES)
async def stream_events(
    request: Request,
    db: Db,
    interest: Wanted,
    header: Annotated[str | None, Header(alias="Last-Event-ID", description=_RESUME)] = None,
    last_event_id: Annotated[str | None, Query(description=f"{_RESUME}; the header wins")] = None,
    spelled: Annotated[str | None, Query(alias="Last-Event-ID", include_in_schema=False)] = None,
) -> Response:
    """Events named `payment`, `memo` and `transfer`, each with the row that its list gives;
    `withdrawn` when the chain leaves a block out; and `expired` when retention has dropped blocks
    that the client had not reached."""
    # A browser reconnects to the same URL, so its header is newer than the parameter.
    written = header or (last_event_id if spelled is None else spelled)
    position = Position(await db.value(_LATEST) or 0) if written is None else _position(written)
    # Sequences follow the clock. A later one, such as a row's id, would silence the stream.
    if position is None or position.sequence > now_us() + _DAY_US:
        raise BadInput("Last-Event-ID" if header else "last_event_id", "must be a stream's id")
    return EventStream(request.app.state.row_hub, Client(interest, position))
