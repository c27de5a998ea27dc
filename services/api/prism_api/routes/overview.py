"""The service and the index as a whole: probes, totals and the watermark."""

import time
from typing import Literal

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, Field
from sqlalchemy import text

from prism_api.database import Db, QueryFailed
from prism_api.errors import documented
from prism_api.paging import table_totals
from prism_core.status import STATUS_SQL, Status, read_status

probes = APIRouter(tags=["Probes"])
router = APIRouter(tags=["Index"])


class Alive(BaseModel):
    status: Literal["ok"]
    uptime_secs: int


class Stats(BaseModel):
    """Exact counts of the rows that the tables hold now."""

    total_transactions: int = Field(description="Successful ones")
    total_failed: int
    total_transfers: int = Field(description="Large transfers")
    total_asset_transfers: int = Field(description="SOL and token transfers of any size")
    total_memos: int
    total_accounts: int


@probes.get("/health")
async def get_health(request: Request) -> Alive:
    """The process is up. Makes no database call."""
    return Alive(status="ok", uptime_secs=int(time.monotonic() - request.app.state.began))


@probes.get("/ready", responses=documented(503, "The database is away or not migrated"))
async def get_ready(request: Request, db: Db) -> Alive:
    """The database answers and has every table."""
    try:
        await db.check()
    except QueryFailed as error:
        raise HTTPException(503, str(error)) from error
    return await get_health(request)


@router.get("/api/stats")
async def get_stats(db: Db) -> Stats:
    """Row totals, read from counters."""
    totals = await table_totals(db)
    return Stats(
        total_transactions=totals.get("transactions", 0),
        total_failed=totals.get("failed_transactions", 0),
        total_transfers=totals.get("large_transfers", 0),
        total_asset_transfers=totals.get("asset_transfers", 0),
        total_memos=totals.get("memos", 0),
        total_accounts=totals.get("accounts", 0),
    )


@router.get("/api/status")
async def get_status(db: Db) -> Status:
    """How far the tables are complete, and what is missing."""
    return read_status(await db.rows(text(STATUS_SQL)))
