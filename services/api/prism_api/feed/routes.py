"""/api/events."""

import json
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import AfterValidator, BaseModel, Field

from prism_api.admin.watch_models import AnyAddress
from prism_api.database import Db, Row
from prism_api.feed.reading import (
    MAX_SECONDS_BEHIND,
    Chosen,
    cursor_at,
    read_end,
    read_events,
    sequence_of,
)
from prism_api.feed.stream import FeedStream
from prism_api.http.errors import BadInput
from prism_api.http.event_stream import MEDIA_TYPE, RESPONSES
from prism_api.http.paging import MAX_LIMIT
from prism_api.http.parameters import ListReply
from prism_core.errors import PrismError
from prism_domain.events.webhooks.filters import TYPES, Wanted, read_chain, read_types

router = APIRouter(tags=["Events"])

_Types = Annotated[list[str], AfterValidator(read_types)]
_Chain = Annotated[str, Field(max_length=40), AfterValidator(read_chain)]
_Cursor = Annotated[str, Field(max_length=300)]


class Event(BaseModel):
    type: str = Field(examples=list(TYPES))
    id: str = Field(description="The same in webhooks and on the topic, and after a rebuild")
    timestamp: datetime = Field(description="When Prism learnt of it")
    data: dict[str, Any] = Field(description="The row, with `chain` and the wallet's `label`")


class EventPage(ListReply):
    """Oldest first."""

    data: list[Event]
    limit: int
    next_cursor: str | None = Field(description="Pass it as `cursor`; null on an empty page")
    resume_cursor: str = Field(description="Never null: keep it, to ask for later events")
    expired: bool = Field(description="Retention has taken events that came after your cursor")
    up_to_date: bool = Field(
        description=f"False if a block has waited over {MAX_SECONDS_BEHIND} s for the notifier"
    )


@router.get("/api/events", response_model=EventPage, responses=RESPONSES)
async def list_events(
    request: Request,
    db: Db,
    types: Annotated[_Types | None, Query(description="Such as `payment.finalized`")] = None,
    to: Annotated[AnyAddress | None, Query(description="A wallet, or a token account")] = None,
    chain: Annotated[_Chain | None, Query(description="`solana`, or an EVM chain's id")] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_LIMIT, description="Events on a page")] = 50,
    cursor: Annotated[_Cursor | None, Query(description="A page's cursor or a stream's id")] = None,
    last_event_id: Annotated[_Cursor | None, Query(description="The same as `cursor`")] = None,
    header: Annotated[_Cursor | None, Header(alias="Last-Event-ID", description="It wins")] = None,
) -> Row | Response:
    """What happened to every watched wallet's money. With `Accept: text/event-stream`, a stream.

    With no cursor, pages start at the oldest event, and a stream with the next.
    """
    if request.query_params.get("offset", "0") != "0":
        raise BadInput("offset", "events are paged by cursor")
    chosen = Chosen(types, to, None if chain is None else int(chain))
    try:
        Wanted(types or list(TYPES), to, chain_id=chosen.chain_id).require_possible()
    except PrismError as error:
        raise BadInput("chain" if chain is not None else "to", str(error)) from None
    written, end = header or cursor or last_event_id, await read_end(db)
    after = sequence_of(written) if written else 0
    if MEDIA_TYPE in request.headers.get("accept", "").lower():
        return FeedStream(request.app.state.feed, chosen, after if written else end.latest, end)
    rows, reached = await read_events(db, chosen, after, end.latest, limit)
    return {
        "data": [json.loads(row["body"]) for row in rows],
        "limit": limit,
        "next_cursor": cursor_at(reached) if rows else None,
        "resume_cursor": cursor_at(reached),
        "expired": 0 < after < (await read_end(db)).expired_through,
        "up_to_date": end.up_to_date,
    }
