"""An event: its id, the same wherever it is made, and how it is stored and queued for webhooks."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from prism_core.chain import chain_name
from prism_core.family import family_of
from prism_domain.events.webhooks.filters import CREDIT, ENTRY, FINALIZED
from prism_domain.events.webhooks.requests import WAKE_COURIERS, event_body
from prism_domain.ledger.evm import names_coin
from prism_runtime import metrics
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection

T = TypeVar("T")

_AT_ONCE = 1000
_PLACE = ("slot", "tx_index", "ordinal", "block_number", "log_index")  # of a decoder's row

WANTS = sql(
    """e.type = ANY(w.types) AND (e.chain_id IS NULL
        OR coalesce(w.chain_id, e.chain_id) = e.chain_id
        AND (w.wallet IS NULL OR w.wallet IN (e.wallet, e.account))
        AND (coalesce(w.asset, e.asset) = e.asset OR e.asset = 'native' AND {coin}))
    AND NOT (e.credited AND e.type = 'payment.finalized' AND 'credit.finalized' = ANY(w.types))""",
    coin=names_coin("e.chain_id", "w.asset"),
)
"""Whether the webhook `w` wants the event `e`, if it may see it. It is told of a sum once.

An invoice's event is of no one chain, and only its type counts.
"""

_SAVE = sql(
    """
WITH made AS (
    INSERT INTO events (
        chain_id, height, hash, subject, id, type, wallet, account, asset, body, credited, in_feed)
    SELECT *, %(in_feed)s FROM unnest(
        %(chain_id)b::int8[], %(height)b::int8[], %(hash)b::text[], %(subject)b::int8[],
        %(id)b::text[], %(type)b::text[], %(wallet)b::text[], %(account)b::text[],
        %(asset)b::text[], %(body)b::text[], %(credited)b::bool[])
    ON CONFLICT (id) DO NOTHING
    RETURNING sequence, id, chain_id, subject, type, wallet, account, asset, credited, in_feed
), owned AS (
    -- History that a merchant asks for may have been made for others already.
    INSERT INTO merchant_events (event, in_feed, merchant, label)
    SELECT coalesce(sequence, (SELECT sequence FROM events WHERE id = given.id)), %(in_feed)s,
        merchant, label
    FROM json_to_recordset(%(owners)s::json) given (id text, merchant text, label text)
    LEFT JOIN made USING (id) WHERE sequence IS NOT NULL OR NOT %(in_feed)s
    ON CONFLICT DO NOTHING RETURNING event, merchant
), queued AS (
    INSERT INTO deliveries (webhook, event, subject)
    SELECT w.number, e.sequence, e.subject FROM made e
    JOIN webhooks w ON w.merchant IS NULL AND e.in_feed AND {wants}
    UNION ALL
    SELECT w.number, e.sequence, e.subject FROM made e JOIN owned ON event = sequence
    JOIN webhooks w ON w.merchant = owned.merchant AND e.in_feed AND {wants}
)
SELECT type, count(*) FROM made GROUP BY 1
""",
    wants=WANTS,
).as_string()
# Each is looked up by its key: with old statistics, a join reads the whole feed.
_FINAL = """
SELECT chain_id, subject, type, wallet, asset, body FROM unnest(%b::int8[]) asked, LATERAL (
    SELECT chain_id, subject, type, wallet, asset, body, in_feed FROM events WHERE subject = asked
    OFFSET 0) e
WHERE in_feed AND type LIKE '%%.finalized'
"""


class Block(NamedTuple):
    chain_id: int
    height: int
    hash: str


@dataclass(slots=True)
class Fact:
    """A watched wallet's row in one block."""

    block: Block
    type_prefix: str
    """`payment`, `balance_change`, `entry` or `credit`."""
    wallet: str | None
    account: str | None
    """A token account, by which the wallet may be asked for too."""
    asset: str
    data: dict[str, Any]
    credited: bool = False
    """An earlier event has told of its money."""
    account_labels: Mapping[str, str | None] = field(default_factory=dict)
    """Of the merchants that have the token account. Its credit is told once, as its wallet's."""


class EventRow(NamedTuple):
    """The columns of `events`, and who gets it besides the operator."""

    chain_id: int | None
    height: int | None
    hash: str | None
    subject: int
    id: str
    type: str
    wallet: str | None
    account: str | None
    asset: str
    body: str
    credited: bool = False
    labels: Mapping[str, str | None] = {}
    """Of a wallet's event: each merchant that has the wallet, with its own label."""
    merchant: str | None = None
    """Of an event that is no wallet's but one merchant's, such as an invoice's."""


def fact_of(
    block: Block, kind: str, wallet: str | None, account: str | None, asset: str, body: str
) -> Fact:
    """From the columns of its event."""
    return Fact(block, kind.rpartition(".")[0], wallet, account, asset, json.loads(body)["data"])


def event_id(block: Block, row_id: str, kind: str, returns: int = 0) -> str:
    """`returns` is how often a reorg has brought the block back."""
    named = f"{chain_name(block.chain_id)}|{block.hash}|{row_id}|{kind}"
    if returns and not kind.endswith(FINALIZED):
        named += f"|{returns}"
    return f"evt_{sha256(named.encode()).hexdigest()[:32]}"


def event_of(fact: Fact, step: str, at: datetime, returns: int = 0, row_id: str = "") -> EventRow:
    """`finalized` follows the type, so that a late `confirmed` event cannot be credited too."""
    kind, data = f"{fact.type_prefix}.{step}", fact.data.copy()
    data["finalized"] = step == FINALIZED
    if fact.type_prefix == CREDIT and fact.account_labels:
        data["merchants"] = {**fact.account_labels, **data.get("merchants", {})}
    own = event_id(fact.block, row_id or data["id"], kind, returns)
    transaction = data.get(family_of(fact.block.chain_id).transaction, data.get("transaction"))
    parties, body = (fact.wallet, fact.account, fact.asset), event_body(kind, own, at, data)
    subject = subject_of(transaction or data["id"])
    labels = data.get("merchants", {})
    return EventRow(*fact.block, subject, own, kind, *parties, body, fact.credited, labels)


def events_of(fact: Fact, step: str, at: datetime, returns: int = 0) -> Iterator[EventRow]:
    """With the one more that a final credit gives."""
    yield event_of(fact, step, at, returns)
    if (
        step == FINALIZED
        and fact.type_prefix == ENTRY
        and fact.data["credit"]
        and not fact.credited
    ):
        yield event_of(replace(fact, type_prefix=CREDIT), step, at)


def table_event(
    block: Block,
    type_prefix: str,
    key: Sequence[str],
    data: dict[str, Any],
    step: str,
    at: datetime,
    returns: int = 0,
) -> EventRow:
    """Of a row of a user's table, which is no wallet's."""
    kind, data = f"{type_prefix}.{step}", data | {"finalized": step == FINALIZED}
    own = event_id(block, "/".join(str(data[name]) for name in key), kind, returns)
    subject = subject_of(data[family_of(block.chain_id).transaction])
    return EventRow(*block, subject, own, kind, None, None, "", event_body(kind, own, at, data))


def body_for(merchant: str, label: str | None, body: str) -> str:
    """A stored body is the operator's. A merchant's has its own label, and names nobody else."""
    event = json.loads(body)
    if "label" not in (data := event["data"]):
        return body
    data |= {"label": label, "merchants": {merchant: label}}
    return json.dumps(event, separators=(",", ":"))


@lru_cache(maxsize=1024)
def row_of(body: str) -> tuple[object, ...]:
    """What tells an event's row from the others of its transaction and type."""
    event = json.loads(body)
    names = _PLACE if event["type"].count(".") > 1 else ["id"]
    return tuple(map(event["data"].get, names))


def subject_of(transaction: str) -> int:
    return int.from_bytes(sha256(transaction.encode()).digest()[:8], signed=True)


@contextmanager
def turn(connection: Connection) -> Iterator[None]:
    """Events are made by one replica at a time, so that they commit in order.

    The lock comes before the snapshot, so that is never stale.
    """
    with connection.transaction():
        connection.execute(
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; LOCK notifier IN EXCLUSIVE MODE"
        )
        yield


@contextmanager
def replaying(connection: Connection) -> Iterator[None]:
    """Shuts out other replays, and the expiry of the events that one would queue.

    The lock is the session's, so that it too comes before the snapshot.
    """
    connection.execute("SELECT pg_advisory_lock(hashtext('prism.replay'))")
    try:
        yield
    finally:
        if not connection.broken:
            connection.execute("SELECT pg_advisory_unlock(hashtext('prism.replay'))")


@contextmanager
def snapshot(connection: Connection) -> Iterator[None]:
    """A transaction that adds nothing to the feed, and so needs no turn."""
    with connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        yield


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, _AT_ONCE)):
        yield batch


def save_events(connection: Connection, events: Iterable[EventRow], in_feed: bool) -> Counter[str]:
    """Counts the new ones by type. For the feed, call it in a `turn`."""
    made = Counter[str]()
    for batch in batches(events):
        columns = dict(zip(EventRow._fields, map(list, zip(*batch, strict=True)), strict=True))
        owners = [
            {"id": e.id, "merchant": merchant, "label": label}
            for e in batch
            for merchant, label in ({e.merchant: None} if e.merchant else e.labels).items()
        ]
        given = columns | {"in_feed": in_feed, "owners": json.dumps(owners)}
        made.update(dict(connection.execute(_SAVE, given).fetchall()))
    if made:
        connection.execute(WAKE_COURIERS)
    return made


def count_events(made: Mapping[str, int]) -> None:
    """Users' tables share one label for each step."""
    for kind, count in made.items():
        label = f"decoded.{kind.rpartition('.')[2]}" if kind.count(".") > 1 else kind
        metrics.EVENTS.labels(label).inc(count)


def before_finality(connection: Connection, events: Iterable[EventRow]) -> Iterator[EventRow]:
    """An orphan can be found after its payment has become final in another block."""
    for batch in batches(events):
        subjects = list({e.subject for e in batch if not e.type.endswith(FINALIZED)})
        found = connection.execute(_FINAL, [subjects]).fetchall() if subjects else []
        final = {(*parties, row_of(body)) for *parties, body in found}
        yield from (e for e in batch if _as_final(e) not in final) if final else batch


def _as_final(e: EventRow) -> tuple[object, ...] | None:
    """What `_FINAL` would give for the event that makes this one needless."""
    prefix, _, step = e.type.rpartition(".")
    if step == FINALIZED:
        return None
    return e.chain_id, e.subject, f"{prefix}.{FINALIZED}", e.wallet, e.asset, row_of(e.body)
