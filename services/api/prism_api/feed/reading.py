"""Reads the feed. Its events commit in the order of their sequence, so a cursor passes none."""

from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import select, union_all

from prism_api.conditions import Conditions, matching
from prism_api.database import Database, Row
from prism_api.http.cursors import decode_cursor, encode_cursor
from prism_domain.events.webhooks.listing import SECONDS_BEHIND
from prism_domain.tables import events
from prism_runtime.postgres.compose import sql

MAX_SECONDS_BEHIND = 10

_END = sql(
    """SELECT greatest((SELECT max(sequence) FROM events WHERE in_feed), expired_through),
    expired_through, behind.* FROM notifier, ({behind}) behind""",
    behind=SECONDS_BEHIND,
).as_string()


class End(NamedTuple):
    latest: int
    expired_through: int
    seconds_behind: float

    @property
    def up_to_date(self) -> bool:
        return self.seconds_behind <= MAX_SECONDS_BEHIND


@dataclass(frozen=True)
class Chosen:
    types: list[str] | None
    to: str | None
    chain_id: int | None

    def branches(self) -> list[Conditions]:
        """One for each stretch of an index that is in the feed's order."""
        row, on_chain = events.c, matching(events, chain_id=self.chain_id)
        if self.to:
            typed = [row.type.in_(self.types)] if self.types else []
            return [[end == self.to, *typed, *on_chain] for end in (row.wallet, row.account)]
        return [[row.type == name, *on_chain] for name in self.types or ()] or [on_chain]


def cursor_at(sequence: int) -> str:
    return encode_cursor("events", [sequence])


def sequence_of(cursor: str) -> int:
    """`0` is the beginning, as for /api/stream."""
    return 0 if cursor == "0" else int(decode_cursor("events", cursor, [events.c.sequence])[0])


async def read_end(db: Database) -> End:
    (row,) = await db.rows(_END)
    return End(*row.values())


async def read_events(
    db: Database, chosen: Chosen, after: int, through: int, limit: int
) -> tuple[list[Row], int]:
    """With the sequence up to which no other matches."""
    row = events.c
    between = select(*row["sequence", "type", "body"]).where(
        row.in_feed, row.sequence > after, row.sequence <= through
    )
    merged = union_all(
        *(between.where(*own).order_by(row.sequence).limit(limit) for own in chosen.branches())
    ).subquery()
    rows = await db.rows(select(merged).order_by(merged.c.sequence).limit(limit))
    return rows, rows[-1]["sequence"] if len(rows) == limit else max(after, through)
