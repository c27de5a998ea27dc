"""Why transactions failed lately."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field
from sqlalchemy import func, select

from prism_api.database import Db, Row
from prism_api.dropped import (
    Retained,
    dropped_in,
)
from prism_api.http.inputs import Address
from prism_api.http.paging import MAX_LIMIT
from prism_api.http.parameters import Reply
from prism_api.periods import Period, Since, Until, matching
from prism_api.solana.routes import Program, TransactionError
from prism_domain.tables import failed_transactions as failed

router = APIRouter(tags=["Transactions"])

FAILURE_CAP = 50_000


class ErrorCount(BaseModel):
    error: TransactionError
    count: int


class ProgramCount(BaseModel):
    program: Program
    count: int


class FailureGroup(ProgramCount, ErrorCount):
    """Failures with the same error in the same program."""


class Failures(Retained, Reply):
    """Each list has its most frequent entry first."""

    since: datetime
    until: datetime | None
    total: int = Field(description="Failed transactions counted")
    total_exact: bool = Field(
        description=f"False when counting stopped: every count is of the newest {FAILURE_CAP:,}"
    )
    truncated: bool = Field(description="A list had more than `limit` entries")
    groups: list[FailureGroup]
    by_error: list[ErrorCount]
    by_program: list[ProgramCount]


@router.get("/api/failures", response_model=Failures)
async def summarize_failures(
    db: Db,
    fee_payer: Annotated[Address | None, Query(description="Paid for by this account")] = None,
    program: Annotated[Address | None, Query(description="Failed in this program")] = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, Query(ge=1, le=MAX_LIMIT, description="Entries in each list")] = 50,
) -> Row:
    """Failed transactions by error and by program. Without `since`, those of the last hour."""
    since = since or datetime.now(UTC) - timedelta(hours=1)
    period = await Period(since=since, until=until).narrowed(db)
    newest = (
        select(failed.c.error, failed.c.program)
        .where(*period.on(failed), *matching(failed, fee_payer=fee_payer, program=program))
        .order_by(failed.c.slot.desc())
        .limit(FAILURE_CAP)
        .subquery()
    )
    count = func.count().label("count")
    groups = await db.rows(
        select(newest, count).group_by(*newest.c).order_by(count.desc(), *newest.c)
    )
    total = sum(group["count"] for group in groups)
    dropped = await dropped_in(db, period)
    if dropped.refusal and not total:
        raise dropped.refusal
    return {
        "dropped_before": dropped.before,
        "since": since,
        "until": until,
        "total": total,
        "total_exact": total < FAILURE_CAP,
        "truncated": len(groups) > limit,
        "groups": groups[:limit],
        "by_error": _totals(groups, "error", limit),
        "by_program": _totals(groups, "program", limit),
    }


def _totals(groups: list[Row], column: str, limit: int) -> list[Row]:
    counts: Counter[str | None] = Counter()
    for group in groups:
        counts[group[column]] += group["count"]
    return [{column: value, "count": count} for value, count in counts.most_common(limit)]
