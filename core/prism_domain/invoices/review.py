"""Keeps each invoice's stored state equal to what `state_of` gives, and tells of each change.

A trigger on `entries` queues the invoices that an entry concerns, so an open invoice costs a block
nothing. Those that wait for a proof or for a token's balance are looked at in turn.
"""

import asyncio
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from psycopg.rows import dict_row
from sqlalchemy import BigInteger, any_, bindparam, cast
from sqlalchemy.dialects.postgresql import ARRAY

from prism_core.errors import PrismError
from prism_domain.coverage.deep_reorg import deep_reorg_words, deep_reorgs
from prism_domain.events.event import EventRow, count_events, save_events, subject_of, turn
from prism_domain.events.webhooks.filters import INVOICE, read_chain
from prism_domain.events.webhooks.requests import event_body
from prism_domain.invoices.evidence import receipts_of
from prism_domain.invoices.model import Invoice
from prism_domain.invoices.proof import proofs_of
from prism_domain.invoices.state import ENDS, Receipt, State, Status, state_of
from prism_domain.invoices.stored import NoInvoice, StoredInvoice, invoice_rows, money_of
from prism_domain.ledger.reconciled import Row
from prism_domain.tables import invoices
from prism_runtime.postgres.connection import Connection, column, scalar
from prism_runtime.postgres.selects import Compiled

_AT_ONCE = 100
_SWEEP_SECONDS = 0.5
_REST = 9  # times as long as a look that changed nothing took
_EPOCH = datetime.fromtimestamp(0, UTC)

_BY_NUMBER = Compiled(
    invoice_rows().where(
        invoices.c.number == any_(cast(bindparam("numbers", None), ARRAY(BigInteger)))
    )
)
_WAITING = """
SELECT EXISTS (SELECT FROM ledger_topics WHERE restoring_from IS NOT NULL),
    EXISTS (TABLE invoice_changes)
"""
_CHANGED = """
DELETE FROM invoice_changes WHERE invoice = ANY(ARRAY(
    SELECT invoice FROM invoice_changes ORDER BY sequence LIMIT %s)) RETURNING invoice
"""
# A test chain's clock can run ahead of ours, and its blocks are then late all the same.
_CLOCKS = """
SELECT chain_id, (
    SELECT block_time FROM manifests WHERE chain_id = w.chain_id AND height <= complete_through
    ORDER BY height DESC LIMIT 1)
FROM watermarks w WHERE complete_through IS NOT NULL
"""
_DUE = """
SELECT due_at, number FROM invoices
WHERE due_at <= greatest(now(), %(clock)s) AND (due_at, number) > (%(due_at)s, %(number)s)
ORDER BY due_at, number LIMIT %(most)s
"""
_FORGOTTEN = """
SELECT true FROM unnest(%s::int8[], %s::int8[]) paid (chain_id, height)
JOIN coverage USING (chain_id) WHERE subject = 'forgotten' AND heights @> height LIMIT 1
"""
_SAVE = """
UPDATE invoices i SET (status, ended_at, due_at, revision, money, reasons) = (
    new.status, new.ended_at, new.due_at, new.revision, new.money, new.reasons)
FROM json_to_recordset(%s::json) new (number int8, status text, ended_at timestamptz,
    due_at timestamptz, revision int8, money jsonb, reasons jsonb)
WHERE i.number = new.number AND i.number = ANY(%s::int8[])
"""
_NUMBER = "SELECT number FROM invoices WHERE id = %s AND (%s::text IS NULL OR merchant = %s)"


class Ended(PrismError):
    pass


@dataclass
class Sweep:
    """A notifier's place among the invoices that are due."""

    due_at: datetime = _EPOCH
    number: int = 0
    next_at: float = 0


def review_invoices(connection: Connection, sweep: Sweep | None = None) -> bool:
    """Returns whether more may be waiting."""
    ((is_restoring, has_changes),) = connection.execute(_WAITING)
    if is_restoring:  # for now, the ledger lacks entries that it will have again
        return False
    changed = []
    if has_changes:
        with turn(connection):
            changed = column(connection, _CHANGED, [_AT_ONCE])
            _review(connection, list(set(changed)), {})
    return _sweep(connection, sweep or Sweep()) or len(changed) >= _AT_ONCE


def _sweep(connection: Connection, sweep: Sweep) -> bool:
    if (began := time.monotonic()) < sweep.next_at:
        return False
    sweep.next_at = began + _SWEEP_SECONDS
    if not scalar(connection, "SELECT min(due_at) FROM invoices"):
        return False
    clocks = {chain: at for chain, at in connection.execute(_CLOCKS) if at}
    asked = vars(sweep) | {"clock": max(clocks.values(), default=None), "most": _AT_ONCE}
    due, changes = connection.execute(_DUE, asked).fetchall(), 0
    if due:
        with turn(connection):
            changes = _review(connection, [number for _, number in due], clocks)
    more = len(due) == _AT_ONCE
    sweep.due_at, sweep.number = due[-1] if more else (_EPOCH, 0)
    rest = 0 if changes else _REST * (time.monotonic() - began)
    sweep.next_at = began + max(rest, 0 if more else _SWEEP_SECONDS)
    return more and bool(changes)


def _review(connection: Connection, numbers: list[int], clocks: dict[int, datetime]) -> int:
    """Only a sweep, which has the chains' clocks, asks for proofs. Returns how many changed."""
    found = read_invoices(connection, numbers)
    states = asyncio.run(_states(connection, found, clocks))
    return _save(connection, list(zip(found, states, strict=True)))


def read_invoices(connection: Connection, numbers: list[int]) -> list[StoredInvoice]:
    return [StoredInvoice(**row) for row in _BY_NUMBER.rows(connection, numbers=numbers)]


async def _states(
    connection: Connection, found: Sequence[StoredInvoice], clocks: dict[int, datetime]
) -> list[State]:
    async def rows(query: str, **values: Any) -> list[Row]:
        return connection.cursor(row_factory=dict_row).execute(query, values).fetchall()

    def has_passed(invoice: StoredInvoice) -> bool:
        """On some of its chains. Before that, no proof can be there."""
        ways = invoice.terms.ways
        return any(clocks.get(way.chain_id, _EPOCH) >= invoice.expires_at for way in ways)

    receipts = await receipts_of(rows, found)
    proofs = await proofs_of(rows, [i for i in found if not i.ended_at and has_passed(i)])
    reorged = await deep_reorgs(rows)
    states = []
    for each in found:
        chains_now = min(clocks.get(way.chain_id, _EPOCH) for way in each.terms.ways)
        now = max(each.now, each.expires_at if each.status == "closing" else chains_now)
        ended = each.status if each.ended_at else None
        own = [_unsettled(receipt, reorged, ended) for receipt in receipts[each.number]]
        proven = {w: p for w, p in proofs.get(each.number, {}).items() if w.chain_id not in reorged}
        state = state_of(each.terms, own, proven, now, ended)
        if state.status in ("confirming", "closing") or state.is_contested:
            chains = sorted({way.chain_id for way in each.terms.ways} & reorged.keys())
            why = (deep_reorg_words(chain_id, reorged[chain_id]) for chain_id in chains)
            state = state._replace(reasons=[*why, *state.reasons])
        states.append(state)
    return states


def _unsettled(receipt: Receipt, reorged: dict[int, int], ended: Status | None) -> Receipt:
    """During a deep reorg, nothing that it may touch is final, and nothing ends an invoice."""
    lowest = reorged.get(receipt.chain_id)
    if lowest is None or (ended and receipt.height < lowest):
        return receipt
    return replace(receipt, finalized=False)


def _save(connection: Connection, reviewed: Sequence[tuple[StoredInvoice, State]]) -> int:
    rows, events = [], []
    for old, state in reviewed:
        money, before = money_of(state), old.money_so_far
        if money != before and _is_forgotten(connection, before["payments"]):
            if state.status != "cancelled":
                continue
            money = before
        is_news = (state.status, money) != (old.status, before)
        new = replace(
            old,
            status=state.status,
            ended_at=old.ended_at or (old.now if state.status in ENDS else None),
            revision=_next_revision(old) if is_news else old.revision,
            money=money if money["payments"] or money["contested"] else None,
            reasons=list(state.reasons) if state.status not in ("open", "cancelled") else [],
            due_at=_due_at(old, state),
        )
        if new != old:
            names = ("number", "status", "ended_at", "due_at", "revision", "money", "reasons")
            rows.append({name: getattr(new, name) for name in names})
        if is_news:
            events.append(_event(old, new))
    if rows:
        connection.execute(_SAVE, [json.dumps(rows, default=str), [row["number"] for row in rows]])
    count_events(save_events(connection, events, in_feed=True))
    return len(events)


def _next_revision(invoice: StoredInvoice) -> int:
    """By the clock, since a count would go back with a restored database."""
    return max(invoice.revision + 1, int(invoice.now.timestamp() * 1000))


def _is_forgotten(connection: Connection, payments: list[Row]) -> bool:
    """WALLET_RETENTION_DAYS has removed some of their entries, so what is stored stands."""
    places = [read_chain(each["chain"]) for each in payments], [each["height"] for each in payments]
    return bool(payments and scalar(connection, _FORGOTTEN, places))


def _due_at(invoice: StoredInvoice, state: State) -> datetime | None:
    """No entry need change when a token's first balance comes, so that is waited for."""
    sums = (r for tally in state.tallies for w in ("counts", "late") for r in tally.having(w))
    if any(each.finalized and not each.verified for each in sums):
        return invoice.created_at
    return None if state.status in ENDS else invoice.expires_at


def _event(old: StoredInvoice, new: StoredInvoice) -> EventRow:
    """An end has one id for ever, even if it is reached again after a restore."""
    ends = new.status != old.status and new.status in ("paid", "expired")
    kind = f"{INVOICE}.{new.status if ends else 'updated'}"
    content = None if ends else new.revision
    digest = sha256(json.dumps([new.id, kind, content]).encode()).hexdigest()
    own = f"evt_{digest[:32]}"
    body = event_body(kind, own, new.now, new.served().model_dump(mode="json"))
    subject = subject_of(new.id)
    return EventRow(
        None, None, None, subject, own, kind, None, None, "", body, merchant=new.merchant
    )


def cancel_invoice(connection: Connection, invoice_id: str, merchant: str | None) -> Invoice:
    """Judged on the ledger as it is now, however far behind the notifier may be."""
    with turn(connection):
        if not (number := scalar(connection, _NUMBER, [invoice_id, merchant, merchant])):
            raise NoInvoice(invoice_id)
        if scalar(connection, _WAITING):
            raise PrismError("the ledger is being restored, and may lack its payments; try again")
        (old,) = read_invoices(connection, [number])
        (state,) = asyncio.run(_states(connection, [old], {}))
        if state.status in ("paid", "expired"):
            raise Ended(f"it is {state.status}, and that never changes")
        if state.status == "confirming":
            raise Ended("enough money has come, and is about to be final; refund it once it is")
        _save(connection, [(old, state._replace(status="cancelled"))])
        (new,) = read_invoices(connection, [number])
    return new.served()
