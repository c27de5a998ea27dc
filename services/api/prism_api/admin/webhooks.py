"""The webhooks' routes. Even reading needs an admin key, since a URL can be a secret."""

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, HTTPException, Path, Query

from prism_api.admin.primary import Primary, Writing
from prism_api.admin.webhook_models import (
    Enabled,
    NewWebhook,
    Removed,
    Replay,
    Replayed,
    Rotated,
    Rotation,
    Tested,
    WebhookAdded,
    WebhookDetail,
    Webhooks,
)
from prism_api.database import Database, Db, Row
from prism_api.http.bodies import JsonRoute
from prism_api.http.errors import BadInput, documented
from prism_api.http.keys import require_admin
from prism_api.http.openapi import ADMIN_ERRORS
from prism_api.http.paging import Listing, Page, Paging, read_page
from prism_core.errors import PrismError
from prism_domain.events.webhooks import requests, subscriptions
from prism_domain.events.webhooks.filters import Wanted
from prism_domain.events.webhooks.listing import Delivery, State, delivery_rows, webhook_rows
from prism_domain.events.webhooks.subscriptions import NoWebhook
from prism_domain.tables import webhooks
from prism_runtime.moments import parse_time
from prism_runtime.postgres.connection import Connection

T = TypeVar("T")

router = APIRouter(
    tags=["Webhooks"],
    route_class=JsonRoute,
    dependencies=[Depends(require_admin)],
    responses=ADMIN_ERRORS | documented(503, "DATABASE_URL cannot write, or the server is busy"),
)

WebhookId = Annotated[str, Path(max_length=100, pattern=r"^[ -~]+$")]
_UNKNOWN = documented(404, "There is no such webhook")

log = logging.getLogger(__name__)


@router.post("/api/webhooks", response_model=WebhookAdded)
async def add_webhook(primary: Writing, body: NewWebhook) -> Row:
    """Have events sent to a URL, from now on."""
    wanted = Wanted(body.events, body.to, body.mint, body.chain_id)
    allowed = primary.settings.webhook_private_hosts
    added = await _change(primary, lambda c: subscriptions.add(c, body.url, wanted, allowed))
    log.info("added the webhook %s", added["id"])
    return {**added}


@router.get("/api/webhooks", response_model=Webhooks)
async def list_webhooks(db: Db) -> Row:
    """All of them, oldest first."""
    return {"data": await db.rows(webhook_rows())}


@router.get("/api/webhooks/{webhook_id}", response_model=WebhookDetail, responses=_UNKNOWN)
async def get_webhook(db: Db, webhook_id: WebhookId) -> Row:
    """One, with its backlog."""
    return await _find(db, webhook_id)


@router.delete("/api/webhooks/{webhook_id}", response_model=Removed, responses=_UNKNOWN)
async def remove_webhook(primary: Writing, webhook_id: WebhookId) -> Row:
    """Remove it, with whatever it has not been sent."""
    undelivered = await _change(primary, lambda c: subscriptions.remove(c, webhook_id))
    log.info("removed the webhook %s", webhook_id)
    return {"id": webhook_id, "undelivered": undelivered}


@router.post(
    "/api/webhooks/{webhook_id}/test",
    response_model=Tested,
    responses=_UNKNOWN | documented(504, "No notifier has made the request"),
)
async def test_webhook(primary: Writing, webhook_id: WebhookId) -> Row:
    """Have a notifier send one `webhook.test` event, and say what came of it."""
    attempt = await _change(primary, lambda c: requests.send_test(c, webhook_id))
    if attempt is None:
        raise HTTPException(504, requests.NO_NOTIFIER)
    return attempt.model_dump() | {"delivered": attempt.succeeded}


@router.post("/api/webhooks/{webhook_id}/enable", response_model=Enabled, responses=_UNKNOWN)
async def enable_webhook(primary: Writing, webhook_id: WebhookId) -> Row:
    """Send to it again after it answered 410 Gone, starting with what it has missed."""
    resumed = await _change(primary, lambda c: requests.enable(c, webhook_id))
    return {"id": webhook_id, "resumed": resumed}


@router.post("/api/webhooks/{webhook_id}/rotate", response_model=Rotated, responses=_UNKNOWN)
async def rotate_webhook(
    primary: Writing, webhook_id: WebhookId, body: Rotation | None = None
) -> Row:
    """Give it a new secret."""
    overlap = timedelta(hours=(body or Rotation.model_validate({})).overlap_hours)
    secret, until = await _change(primary, lambda c: subscriptions.rotate(c, webhook_id, overlap))
    return {"id": webhook_id, "secret": secret, "former_until": until}


@router.post("/api/webhooks/{webhook_id}/replay", response_model=Replayed, responses=_UNKNOWN)
async def replay_webhook(
    primary: Writing,
    webhook_id: WebhookId,
    body: Replay | None = None,
    since: Annotated[str | None, Query(max_length=100, description="As in the body")] = None,
) -> Row:
    """Try what is parked again; with `since`, send every event from then on, history's too."""
    written = since if body is None or body.since is None else body.since
    try:
        moment = None if written is None else parse_time(written)
    except ValueError as error:
        raise BadInput("since", str(error)) from None
    unparked = await _change(primary, lambda c: requests.replay(c, webhook_id, moment))
    return {"id": webhook_id, "unparked": unparked}


@router.get(
    "/api/webhooks/{webhook_id}/deliveries", response_model=Page[Delivery], responses=_UNKNOWN
)
async def list_deliveries(
    db: Db, webhook_id: WebhookId, paging: Paging, state: State | None = None
) -> Row:
    """Newest first, each with its attempts."""
    rows = delivery_rows((await _find(db, webhook_id))["number"], state)
    return await read_page(db, Listing(f"deliveries {webhook_id}", ["event"], [rows]), paging)


async def _find(db: Database, webhook_id: str) -> Row:
    if found := await db.rows(webhook_rows().where(webhooks.c.id == webhook_id.strip())):
        return found[0]
    raise HTTPException(404, str(NoWebhook(webhook_id)))


async def _change(primary: Primary, work: Callable[[Connection], T]) -> T:
    try:
        return await primary.run(work)
    except PrismError as error:
        raise HTTPException(404 if isinstance(error, NoWebhook) else 400, str(error)) from None
