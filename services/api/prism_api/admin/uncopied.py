"""The watch list as it is now: the tables, and the changes that the writer has yet to copy.

Replaying a change that the tables have got meanwhile gives the same list, so nothing is locked.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from prism_api.admin.control import READ_SECONDS, ControlTopic, Lagging, Unchanged
from prism_api.database import Database
from prism_core.pb.pipeline_pb2 import ControlRecord, WatchChange
from prism_decode.watch import EVERY_CHAIN
from prism_domain.watchlist.watched import LISTED_SQL, has_room
from prism_runtime.postgres.compose import sql

_COPIED = "SELECT coalesce(max(version), 0) AS version FROM rule_versions"
_BEGAN = "SELECT min(version) AS version FROM rule_versions WHERE change = ANY(%(ids)s::numeric[])"
# One statement, so that the count and the entries are of one moment.
_STORED = sql(
    """SELECT listed, id, address, chain_id, source, added, label
    FROM ({listed}) total (listed) LEFT JOIN watched_addresses
        ON address = ANY(string_to_array(%(addresses)s, ',')) AND removed IS NULL""",
    listed=sql(LISTED_SQL),
).as_string()


class Entry(NamedTuple):
    id: int | None
    """None until the tables have it."""
    address: str
    chain_id: int
    source: str
    added: int
    label: str | None


class Change(NamedTuple):
    version: int
    made_at: datetime
    parts: list[WatchChange]


@dataclass(frozen=True)
class Current:
    entries: dict[str, list[Entry]]
    """Of each address that was asked for; for the whole list, of each that a change names."""
    listed: int
    """For the whole list, exact. Otherwise no less than the truth."""
    made_at: dict[int, datetime]
    """Of the uncopied versions."""
    up_to_date: bool
    history_from: dict[tuple[str, int], int]
    """What uncopied changes ask for, by address and chain id."""


async def for_reading(db: Database, control: ControlTopic, *addresses: str) -> Current:
    """With no address, the whole list. The tables alone, if Kafka cannot tell what they lack."""
    changes = None
    if control.worth_asking:
        with suppress(Unchanged):
            changes = await _changes(db, control, time.monotonic() + READ_SECONDS)
    return await _replayed(db, changes, addresses, whole=not addresses)


async def for_changing(
    db: Database, control: ControlTopic, addresses: Collection[str], deadline: float
) -> Current:
    """Gives a writer that is far behind some time, so that a bulk load is slowed, not refused."""
    while True:
        try:
            changes = await _changes(db, control, deadline)
            break
        except Lagging:
            if time.monotonic() + 1 > deadline:
                raise
        await asyncio.sleep(0.2)
    current = await _replayed(db, changes, addresses, whole=False)
    if has_room(current.listed, len(addresses)):
        return current
    return await _replayed(db, changes, addresses, whole=True)


async def _changes(db: Database, control: ControlTopic, deadline: float) -> list[Change]:
    """A change in several parts takes effect with the last, and the tables may have the first."""
    copied = (await db.rows(_COPIED))[0]["version"]
    records = await control.after(copied, deadline)
    if long := list({r.watch.id for r in records.values() if r.watch.parts > 1}):
        began = (await db.rows(_BEGAN, ids=long))[0]["version"]
        if began and began <= copied:
            records = await control.after(began - 1, deadline)
    return [change for change in _whole(records) if change.version > copied]


def _whole(records: dict[int, ControlRecord]) -> list[Change]:
    changes, begun = [], defaultdict[int, list[WatchChange]](list)
    for version, record in records.items():
        if record.HasField("watch"):
            (parts := begun[record.watch.id]).append(record.watch)
            if len(parts) >= record.watch.parts:
                made_at = datetime.fromtimestamp(record.created_at_us / 1e6, UTC)
                changes.append(Change(version, made_at, begun.pop(record.watch.id)))
    return changes


async def _replayed(
    db: Database, changes: list[Change] | None, asked: Collection[str], whole: bool
) -> Current:
    parts = [(change.version, part) for change in changes or () for part in change.parts]
    entries: dict[str, list[Entry]] = {address: [] for address in asked}
    if whole:
        entries |= {address: [] for _, part in parts for address in part.addresses}
    rows = await db.rows(_STORED, addresses=",".join(entries))
    listed = rows[0]["listed"]
    if not whole:
        listed += sum(len(part.addresses) for _, part in parts if not part.remove)
    for row in (row for row in rows if row["id"] is not None):
        entries[row["address"]].append(Entry(*map(row.__getitem__, Entry._fields)))
        listed -= 1
    for version, part in parts:
        _apply(entries, version, part)
    listed += sum(map(len, entries.values()))
    made_at = {change.version: change.made_at for change in changes or ()}
    history_from = {
        (address, part.chain_id): part.history_from
        for _, part in parts
        if part.HasField("history_from")
        for address in part.addresses
        if address in entries
    }
    return Current(entries, listed, made_at, changes is not None, history_from)


def _apply(entries: dict[str, list[Entry]], version: int, change: WatchChange) -> None:
    """What the writer will do to the table; a test keeps the two equal."""
    chain_id, everywhere = change.chain_id, change.remove and change.chain_id == EVERY_CHAIN
    for place, address in enumerate(change.addresses):
        if (own := entries.get(address)) is None:
            continue
        named = [e for e in own if e.source == "watch" and (everywhere or e.chain_id == chain_id)]
        own[:] = [entry for entry in own if entry not in named]
        if not change.remove:
            entry = named[0] if named else Entry(None, address, chain_id, "watch", version, None)
            own.append(entry._replace(label=change.labels.get(place, entry.label)))
