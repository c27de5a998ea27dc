"""Which rows of a user's table an export holds, and what can be claimed for them."""

from sqlalchemy import func, select, true

from prism_api.database import Row
from prism_api.decoded import NoTable, find_table
from prism_api.periods import Period
from prism_core.errors import PrismError
from prism_domain.decoders.catalogue import NoDecoder
from prism_domain.decoders.rows import is_final
from prism_ops.export.selection import Request, Selection, claim_of
from prism_ops.export.snapshot import Snapshot


async def of_users_table(db: Snapshot, name: str, table: str, request: Request) -> Selection:
    try:
        found = await find_table(db, name, table, request.chain_id)
    except (NoDecoder, NoTable):
        raise
    except PrismError as error:
        raise PrismError(f"--chain-id: {error}") from None
    rows, plan = found.rows, found.decoder.plan
    final = request.final_only or None
    period = await found.narrowed(
        Period(request.first, request.last, final=final, chain_id=found.chain_id)
    )
    chosen = select().select_from(rows).where(*found.within(period))
    height = rows.c[plan.height]
    extent = chosen.add_columns(func.count(), func.min(height), func.max(height))
    count, *ends = db.connection.execute(extent).one()

    async def no_rows() -> Row:
        return {}

    claimed = await found.with_range(no_rows, period)
    heights = [
        h for h in (*ends, claimed["complete_from"], claimed["complete_through"]) if h is not None
    ]
    first = min(heights, default=None) if request.first is None else request.first
    last = max(heights, default=None) if request.last is None else request.last
    if request.last is None and last is not None:
        last = last if period.last is None else min(last, period.last)
        last = None if first is None or last < first else last

    columns = {c.name: (rows.c[c.name], c.type) for c in found.table.columns}
    finality = true() if request.final_only else is_final(found.decoder, rows)
    record = {"table": f"{found.decoder.name}.{rows.name}", "chain_id": found.chain_id}
    record |= {"from": first, "to": last, "finalized_only": request.final_only}
    record |= claim_of(claimed, first, last) | {"unread": claimed["unread"]}
    ordered = chosen.order_by(*(rows.c[column] for column in plan.key))
    return Selection({**columns, "finalized": (finality, "boolean")}, ordered, count, record)
