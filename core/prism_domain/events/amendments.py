"""Makes the events of entries that came or went after their block's own events were made.

A repair brings such entries, and so does the reconciler.
"""

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from psycopg.rows import class_row

from prism_core.family import family_of
from prism_domain.events.event import (
    Block,
    EventRow,
    Fact,
    count_events,
    event_id,
    event_of,
    events_of,
    fact_of,
    save_events,
    turn,
)
from prism_domain.events.facts import read_facts
from prism_domain.events.webhooks.filters import (
    BALANCE_CHANGE,
    CONFIRMED,
    CREDIT,
    ENTRY,
    FINALIZED,
    PAYMENT,
    WITHDRAWN,
)
from prism_domain.ledger.tokens import AWAITS_BALANCES
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, scalar

_AT_ONCE = 200

# As for a block's own events, the wallets are those of the rules under which it was first whole, so
# that history gives none. With no trace of those rules left, they are today's.
_DUE = sql(
    """
SELECT e.*, CASE WHEN e.height >= (SELECT start FROM chains WHERE chain_id = e.chain_id)
    THEN coalesce(
        (SELECT rules_version FROM block_events
        WHERE (chain_id, height, hash) = (e.chain_id, e.height, e.hash) ORDER BY sequence LIMIT 1),
        (SELECT CASE WHEN lookback THEN 0 ELSE version END
        FROM manifests JOIN rule_versions ON version = rules_version
        WHERE (chain_id, height) = (e.chain_id, e.height)),
        (SELECT max(version) FROM rule_versions)) END AS version
FROM amendments e
WHERE NOT {awaits} AND NOT EXISTS (
        SELECT FROM block_events WHERE (chain_id, height) = (e.chain_id, e.height) AND (
            sequence > (SELECT read_through FROM notifier) OR sequence IN (TABLE deferred_blocks)))
    -- Not while a repair has the block's rows away.
    AND coalesce(
        (SELECT whole FROM block_checks WHERE (chain_id, height) = (e.chain_id, e.height)),
        e.height <= (SELECT complete_through FROM watermarks WHERE chain_id = e.chain_id))
ORDER BY sequence LIMIT {most}
""",
    awaits=AWAITS_BALANCES,
    most=_AT_ONCE,
)
_TOLD = "SELECT type, wallet, account, asset, body FROM events WHERE id = %s AND in_feed"
_DONE = "DELETE FROM amendments WHERE sequence = ANY(%s::int8[])"


class _Amendment(NamedTuple):
    sequence: int
    chain_id: int
    height: int
    happened_at: datetime
    hash: str
    entry: str
    version: int | None


def announce_amendments(connection: Connection) -> bool:
    """Returns whether more may be waiting."""
    if not scalar(connection, "SELECT true FROM amendments LIMIT 1"):
        return False
    with turn(connection):
        due = connection.cursor(row_factory=class_row(_Amendment)).execute(_DUE).fetchall()
        by_block = defaultdict[Block, list[_Amendment]](list)
        for each in due:
            by_block[Block(each.chain_id, each.height, each.hash)].append(each)
        events = [e for block, own in by_block.items() for e in _events(connection, block, own)]
        made = save_events(connection, events, in_feed=True)
        connection.execute(_DONE, [[each.sequence for each in due]])
    count_events(made)
    return len(due) == _AT_ONCE


def _events(connection: Connection, block: Block, due: list[_Amendment]) -> Iterator[EventRow]:
    at, version, ids = due[-1].happened_at, due[0].version, {each.entry for each in due}
    facts = list(read_facts(connection, {block: version})) if version else []
    entries = [fact for fact in facts if fact.type_prefix == ENTRY and fact.data["id"] in ids]
    for gone in sorted(ids - {fact.data["id"] for fact in entries}) if version else ():
        if told := _told(connection, block, ENTRY, gone):
            yield event_of(told, WITHDRAWN, at)
    payments = {fact.data["payment"]: fact for fact in reversed(entries)}
    transactions = {fact.data["transaction"] for fact in entries}
    for fact in facts:
        if fact.type_prefix == PAYMENT and (entry := payments.get(fact.data["id"])):
            yield from _of_payment(connection, fact, entry, at)
        elif fact in entries or _is_change_of(fact, transactions):
            for step in (CONFIRMED, FINALIZED):
                yield from events_of(fact, step, at)


def _is_change_of(fact: Fact, transactions: Set[str]) -> bool:
    return fact.type_prefix == BALANCE_CHANGE and fact.data["signature"] in transactions


def _of_payment(
    connection: Connection, payment: Fact, entry: Fact, at: datetime
) -> Iterator[EventRow]:
    """A Solana payment's id is its place in the block. One that a provider left out takes back its
    place from a later payment, whose id a shop has credited, so the money is told as a credit."""
    block, name = payment.block, family_of(payment.block.chain_id).transaction
    told = _told(connection, block, PAYMENT, payment.data["id"])
    if not told or told.data[name] == payment.data[name]:
        yield from (event_of(payment, step, at) for step in (CONFIRMED, FINALIZED))
        return
    if not payment.credited:
        yield event_of(replace(entry, type_prefix=CREDIT), FINALIZED, at)
    data = {"replaces": entry.data["id"]} | payment.data
    yield event_of(
        replace(payment, data=data, credited=True), FINALIZED, at, row_id=entry.data["id"]
    )


def _told(connection: Connection, block: Block, type_prefix: str, row_id: str) -> Fact | None:
    found = connection.execute(_TOLD, [event_id(block, row_id, f"{type_prefix}.{FINALIZED}")])
    return next((fact_of(block, *event) for event in found), None)
