"""Reads events in the order in which their blocks came to have all their rows."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import BaseModel, Field
from sqlalchemy import FromClause, Select, func, or_, select, text

from prism_api.database import Database, Row
from prism_api.solana.asset_queries import touching
from prism_api.solana.memo_queries import MEMO_ROWS
from prism_api.solana.models import LargeTransfer, Memo
from prism_core.chain import SOLANA
from prism_domain.ledger.finality import finalized
from prism_domain.ledger.solana import Payment
from prism_domain.ledger.solana_payments import payment_rows, sequence_of
from prism_domain.status.status import WithdrawnBlock
from prism_domain.tables import (
    asset_transfers,
    block_checks,
    chains,
    large_transfers,
    memos,
)

BLOCKS_AT_ONCE = 32
KINDS: dict[str, type[BaseModel]] = {"payment": Payment, "memo": Memo, "transfer": LargeTransfer}

_END_OF_BLOCK = 10**12
_WITHDRAWN = text(
    "SELECT height AS slot, hash, withdrawn_at FROM withdrawn_blocks"
    " WHERE chain_id = :chain ORDER BY height DESC LIMIT 100"
).bindparams(chain=SOLANA)


class EventId(NamedTuple):
    """An event's id. It depends on the tables alone, so it holds on any replica, for any filter."""

    sequence: int
    place: int = _END_OF_BLOCK

    def __str__(self) -> str:
        return str(self.sequence) + ("" if self.place == _END_OF_BLOCK else f"-{self.place}")

    @classmethod
    def parse(cls, written: str) -> "EventId | None":
        parts = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,12}))?", written.strip())
        return cls(*(int(part) for part in parts.groups() if part)) if parts else None

    @property
    def last_whole_block(self) -> int:
        return self.sequence - (self.place < _END_OF_BLOCK)


@dataclass
class Event:
    kind: str
    row: Row

    @cached_property
    def position(self) -> EventId:
        rank = list(KINDS).index(self.kind)
        place = self.row["tx_index"] << 15 | rank << 13 | self.row.get("ordinal", 0)
        return EventId(self.row["sequence"], place)

    @cached_property
    def frame(self) -> bytes:
        """Made once, however many clients get it."""
        return frame(self.kind, KINDS[self.kind](**self.row), f"id: {self.position}\n")


class Expiry(BaseModel):
    """How far retention has got."""

    retained_from: int
    """The first slot that the tables may still hold."""
    retained_sequence: int = Field(exclude=True)
    """The highest of a dropped block. A backfill can leave lower ones in the tables."""


def frame(name: str, body: BaseModel, id_line: str = "") -> bytes:
    # JSON escapes CR and LF. Some clients wrongly end a line at these three as well.
    data = re.sub("[\x85\u2028\u2029]", lambda c: f"\\u{ord(c[0]):04x}", body.model_dump_json())
    return f"event: {name}\n{id_line}data: {data}\n\n".encode()


async def latest_sequence(db: Database) -> int:
    """Dropped blocks count too, or a client that starts here would seem to have missed them."""
    held = select(func.max(block_checks.c.sequence)).where(block_checks.c.chain_id == SOLANA)
    latest = func.greatest(held.scalar_subquery(), chains.c.retained_sequence)
    return await db.value(select(latest).where(chains.c.chain_id == SOLANA)) or 0


async def read_expiry(db: Database) -> Expiry:
    kept = select(*chains.c["retained_from", "retained_sequence"])
    (row,) = await db.rows(kept.where(chains.c.chain_id == SOLANA))
    return Expiry(**row)


async def blocks_after(db: Database, sequence: int) -> dict[int, int]:
    """The next few blocks' slots, by sequence."""
    checks = block_checks.c
    later = select(checks.sequence, checks.height).where(
        checks.chain_id == SOLANA, checks.sequence > sequence
    )
    rows = await db.rows(later.order_by(checks.sequence).limit(BLOCKS_AT_ONCE))
    return {row["sequence"]: row["height"] for row in rows}


async def read_events(
    db: Database, blocks: dict[int, int], kinds: Collection[str], wallets: Collection[str]
) -> list[Event]:
    large = select(large_transfers, finalized(large_transfers))
    paid = payment_rows().where(or_(*touching(wallets, "destination")))
    sources: dict[str, tuple[FromClause, Select[Any]]] = {
        "payment": (asset_transfers, paid),
        "memo": (memos, MEMO_ROWS),
        "transfer": (large_transfers, large),
    }
    events: list[Event] = []
    for kind in kinds:
        table, rows = sources[kind]
        rows = rows.add_columns(sequence_of(table).label("sequence"))
        found = await db.rows(rows.where(table.c.slot.in_(blocks.values())))
        # A block that was replaced meanwhile comes again under a later sequence.
        events += (Event(kind, row) for row in found if row["sequence"] in blocks)
    return sorted(events, key=lambda event: event.position)


async def withdrawals(db: Database) -> set[bytes]:
    """The highest withdrawn blocks, as frames."""
    return {frame("withdrawn", WithdrawnBlock(**row)) for row in await db.rows(_WITHDRAWN)}
