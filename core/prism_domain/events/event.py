"""One event, and the id that it has wherever and whenever it is made. Pure."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from prism_core.chain import chain_name
from prism_core.family import family_of
from prism_domain.events.webhooks.filters import FINALIZED
from prism_domain.events.webhooks.requests import event_body

_PLACE = ("slot", "tx_index", "ordinal", "block_number", "log_index")  # of a decoder's row


class Block(NamedTuple):
    chain_id: int
    height: int
    hash: str


@dataclass(frozen=True)
class Fact:
    """A watched wallet's row in one block."""

    block: Block
    type_prefix: str
    """`payment` or `balance_change`."""
    wallet: str | None
    account: str | None
    """A token account, by which the wallet may be asked for too."""
    asset: str
    data: dict[str, Any]


class EventRow(NamedTuple):
    """The columns of `events`."""

    chain_id: int
    height: int
    hash: str
    subject: int
    id: str
    type: str
    wallet: str | None
    account: str | None
    asset: str
    body: str


def event_id(block: Block, row_id: str, kind: str, returns: int = 0) -> str:
    """`returns` is how often a reorg has brought the block back."""
    named = f"{chain_name(block.chain_id)}|{block.hash}|{row_id}|{kind}"
    if returns and not kind.endswith(FINALIZED):
        named += f"|{returns}"
    return f"evt_{sha256(named.encode()).hexdigest()[:32]}"


def event_of(fact: Fact, step: str, at: datetime, returns: int = 0) -> EventRow:
    """`finalized` follows the type, so that a late `confirmed` event cannot be credited too."""
    kind, data = f"{fact.type_prefix}.{step}", fact.data.copy()
    data["finalized"] = step == FINALIZED
    own = event_id(fact.block, data["id"], kind, returns)
    subject = _subject(data.get(family_of(fact.block.chain_id).transaction) or data["id"])
    body = event_body(kind, own, at, data)
    return EventRow(*fact.block, subject, own, kind, fact.wallet, fact.account, fact.asset, body)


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
    subject = _subject(data[family_of(block.chain_id).transaction])
    return EventRow(*block, subject, own, kind, None, None, "", event_body(kind, own, at, data))


@lru_cache(maxsize=1024)
def row_of(body: str) -> tuple[object, ...]:
    """What tells an event's row from the others of its transaction and type."""
    event = json.loads(body)
    names = _PLACE if event["type"].count(".") > 1 else ["id"]
    return tuple(map(event["data"].get, names))


def _subject(transaction: str) -> int:
    return int.from_bytes(sha256(transaction.encode()).digest()[:8], signed=True)
