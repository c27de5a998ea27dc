"""Which rows an export holds, and what can be claimed for them."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Select, column, func, select, text, true

from prism_api.completeness import claim_on, with_range
from prism_api.database import Row
from prism_api.decoded import NoTable, find_table
from prism_api.periods import Period
from prism_core import topics
from prism_core.chain import ALL, SOLANA, WATCHED
from prism_core.errors import PrismError
from prism_core.family import EVM_FAMILY, ChainFamily, family_of
from prism_decode.declaration import Projection
from prism_decode.projections import PROJECTIONS
from prism_domain.decoders.catalogue import NoDecoder
from prism_domain.decoders.rows import is_final
from prism_domain.ledger.finality import finalized
from prism_domain.tables import PROJECTED, block_checks, chains, rule_versions
from prism_domain.watchlist.watched import LISTED_SQL, WATCHED_SQL
from prism_ops.export.snapshot import Snapshot

WATCH_LIST, ENTRIES = "watched_addresses", "entries"

_WATCH_NAMES = {WATCH_LIST, "watch", "watch_list"}
_WATCH_COLUMNS = {
    "address": "text",
    "label": "text",
    "chain_id": "bigint",
    "source": "text",
    "rules_version": "integer",
    "added_at": "timestamptz",
    "watched_from": "bigint",
    "merchant": "text",
}
_WHOM = {
    ALL: "every address",
    WATCHED: "watched wallets only, each while it was on the list",
    "unknown": "whichever addresses were kept; the blocks do not say",
}


@dataclass(frozen=True)
class Request:
    table: str
    first: int | None = None
    last: int | None = None
    chain_id: int | None = None
    final_only: bool = True
    wallet: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    """These three are for entries alone."""

    def period(self, chain_id: int) -> Period:
        return Period(self.first, self.last, final=self.final_only or None, chain_id=chain_id)


@dataclass(frozen=True)
class Selection:
    columns: dict[str, tuple[ColumnElement[Any], str]]
    """Each with its type in PostgreSQL."""
    rows: Select[Any]
    """With no columns yet."""
    at_most: int
    record: Row


def find_projection(request: Request, prefix: str) -> Projection[Any] | None:
    """None for the watch list. With an EVM chain's id, a name that both kinds have means its."""
    name = request.table.strip()
    if name.lower().replace("-", "_") in _WATCH_NAMES:
        if (request.first, request.last) != (None, None):
            raise PrismError("the watch list has no range, so it takes no --from or --to")
        return None
    family = family_of(request.chain_id or SOLANA)
    for spelling in (f"{family.name}.{name}", name) if family.many_chains else (name,):
        try:
            table = topics.find_topic(spelling, prefix).table
        except LookupError:
            continue
        for projection in (p for p in PROJECTIONS if p.table == table):
            if request.chain_id is None or projection.family.has(request.chain_id):
                return projection
            raise PrismError(f"{table} holds no rows of chain {request.chain_id}")
    known = ", ".join(sorted([*PROJECTED, WATCH_LIST, ENTRIES]))
    raise PrismError(f"no table {name!r}; choose from {known}")


async def of_watch_list(db: Snapshot, chain_id: int | None) -> Selection:
    ordered = text(WATCHED_SQL.replace("%%", "%") + "ORDER BY id")
    wallets = ordered.columns(*map(column, _WATCH_COLUMNS)).subquery()
    rows = select().select_from(wallets)
    if chain_id is not None:
        every_evm_chain = wallets.c.chain_id.is_(None) & EVM_FAMILY.has(chain_id)
        rows = rows.where((wallets.c.chain_id == chain_id) | every_evm_chain)
    version = await db.value(select(func.max(rule_versions.c.version)))
    return Selection(
        {name: (wallets.c[name], kind) for name, kind in _WATCH_COLUMNS.items()},
        rows,
        await db.value(text(LISTED_SQL)),
        {"table": WATCH_LIST, "chain_id": chain_id, "rules_version": version or 0},
    )


async def of_projection(db: Snapshot, projection: Projection[Any], request: Request) -> Selection:
    table = PROJECTED[projection.table]
    height = table.c[projection.family.height]
    chain_id = await _chain(db, projection.family, request.chain_id)
    period = await request.period(chain_id).narrowed(db)

    extent = select(func.count(), func.min(height), func.max(height))
    extent = extent.where(*replace(period, final=None).on(table))
    count, *ends = db.connection.execute(extent).one()
    stored = select(func.min(block_checks.c.height), func.max(block_checks.c.height))
    ends += db.connection.execute(stored.where(block_checks.c.chain_id == chain_id)).one()
    heights = [end for end in ends if end is not None]
    first = request.first if request.first is not None else min(heights, default=None)
    bounds = (request.last, period.last, max(heights, default=None))
    last = next((bound for bound in bounds if bound is not None), None)
    if request.last is None and last is not None and (first is None or last < first):
        last = None  # nothing is stored, or final, from there on

    columns: dict[str, tuple[ColumnElement[Any], str]] = {
        name: (table.c[name], projection.columns[name].type)
        for name in (*projection.key, *projection.columns)
    }
    columns["finalized"] = (true() if request.final_only else finalized(table), "boolean")
    rows = select().select_from(table).where(*period.on(table))
    claimed = await with_range(db, no_rows, period, claim_on(db, period, [projection]))
    record = range_record(table.name, period, claimed, first, last)
    if projection.name == "account" and (request.final_only or request.last is not None):
        # An account that has moved on since has no row for what it was.
        record |= {"complete": False, "complete_from": None, "complete_through": None}
    return Selection(columns, rows.order_by(*(table.c[n] for n in projection.key)), count, record)


async def of_users_table(db: Snapshot, name: str, table: str, request: Request) -> Selection:
    try:
        found = await find_table(db, name, table, request.chain_id)
    except (NoDecoder, NoTable):
        raise
    except PrismError as error:
        raise PrismError(f"--chain-id: {error}") from None
    rows, plan = found.rows, found.decoder.plan
    period = await found.narrowed(request.period(found.chain_id))
    chosen = select().select_from(rows).where(*found.within(period))
    height = rows.c[plan.height]
    extent = chosen.add_columns(func.count(), func.min(height), func.max(height))
    count, *ends = db.connection.execute(extent).one()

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
    record = range_record(f"{found.decoder.name}.{rows.name}", period, claimed, first, last)
    record |= {name: claimed[name] for name in ("unread", "unknown", "proof")}
    ordered = chosen.order_by(*(rows.c[column] for column in plan.key))
    return Selection({**columns, "finalized": (finality, "boolean")}, ordered, count, record)


async def no_rows() -> Row:
    return {}


def range_record(
    table: str, period: Period, found: Row, first: int | None, last: int | None
) -> Row:
    low = high = None
    if first is not None and last is not None and found["complete_from"] is not None:
        low, high = max(first, found["complete_from"]), min(last, found["complete_through"])
        if low > high:
            low = high = None
    scope = "unknown" if low is None else found["scope"]
    return {
        "table": table,
        "chain_id": period.chain_id,
        "from": first,
        "to": last,
        "finalized_only": bool(period.final),
        "complete": low is not None and (low, high) == (first, last),
        "complete_from": low,
        "complete_through": high,
        "scope": scope,
        "complete_for": None if low is None else _WHOM[scope],
    }


async def _chain(db: Snapshot, family: ChainFamily, asked: int | None) -> int:
    if family.only_chain is not None:
        return family.only_chain
    rows = await db.rows(select(chains.c.chain_id))
    known: list[int] = sorted(filter(family.has, (row["chain_id"] for row in rows)))
    if not known:
        raise PrismError(f"no {family.title} chain is indexed")
    if asked in known or (asked is None and len(known) == 1):
        return asked or known[0]
    raise PrismError(f"--chain-id: give one that is indexed: {', '.join(map(str, known))}")
