"""An Anchor program that takes orders and moves nothing, and the rows that its IDL must give."""

import struct
from base64 import b64encode
from collections import Counter
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from solders.signature import Signature

from prism_dev.simulator.solana.addresses import address, key_bytes
from prism_dev.simulator.solana.calls import Call, in_execution_order, invoke

if TYPE_CHECKING:
    from prism_dev.simulator.chain import SeededChain

Row = dict[str, Any]

PROGRAM = address("simulated market")
IDL_FILE = Path(__file__).with_name("market.idl.json")
TABLES = ("call_place_order", "call_cancel_order", "evt_order_filled", "evt_order_cancelled")

EVENT_AUTHORITY = address("simulated market's event authority")
_SELF_INVOKED = bytes.fromhex("e445a52e51cb9a1d")
_SIDES = ("buy", "sell")
_SHARE = 86  # of 256
_LOT = 10**6


@dataclass(slots=True)
class _MarketCall(Call):
    rows: tuple[tuple[str, Row], ...] = ()
    """Each after its table: the instruction, then its events."""


def market_call(luck: bytes, trader: str, maker: str, venue: str) -> Call | None:
    """For a third of all 24 bytes. They decide everything, so a seed's other traffic stays."""
    chosen, kind, route, side, fills, order, lots, price = struct.unpack_from("<5BQHH", luck)
    if chosen >= _SHARE:
        return None
    price = 150_000 + price % 5000
    limit = price if kind % 2 else None
    calls = [_cancel(trader, maker, venue, order ^ 1)] if kind < 80 else []
    if kind >= 48:  # with both, an order is replaced
        terms = side % 2, (lots + 1) * 2 * _LOT, limit
        calls.append(_place(trader, maker, venue, order, *terms, [price] * (0, 1, 1, 2)[fills % 4]))
    return invoke(*calls, program=venue) if len(calls) > 1 or route < 96 else calls[0]


def _place(
    trader: str,
    maker: str,
    venue: str,
    order: int,
    side: int,
    amount: int,
    limit: int | None,
    prices: list[int],
) -> Call:
    """Each fill is both logged and self-invoked, and two fills of one order are equal."""
    accounts = {"trader": trader, "maker": maker, "venue": venue}
    accounts |= {"event_authority": EVENT_AUTHORITY, "program": PROGRAM}
    data = _discriminator("global:place_order") + struct.pack("<QBQ", order, side, amount)
    data += b"\0" if limit is None else struct.pack("<BQ", 1, limit)
    shared: Row = {"order_id": order, "side": {_SIDES[side]: {}}}
    terms = {"market": {}} if limit is None else {"limit": {"price": str(limit)}}
    row = shared | {"amount": amount, "terms": terms} | _columns(accounts)
    rows, events = [("call_place_order", row)], []
    for price in prices:
        part = amount // len(prices)
        fill = {"trader": trader, "maker": maker, "amount": part, "price": price}
        rows.append(("evt_order_filled", shared | fill))
        body = key_bytes(trader) + key_bytes(maker) + struct.pack("<QBQQ", order, side, part, price)
        events.append(_discriminator("event:OrderFilled") + body)
    inner = tuple(Call(PROGRAM, (EVENT_AUTHORITY,), _SELF_INVOKED + event) for event in events)
    logs = _logs("PlaceOrder", events)
    return _MarketCall(PROGRAM, (*accounts.values(),), data, inner, logs=logs, rows=tuple(rows))


def _cancel(trader: str, maker: str, venue: str, order: int) -> Call:
    """Its event is only logged."""
    accounts = {"trader": trader, "maker": maker, "venue": venue}
    named = struct.pack("<Q", order)
    rows = (
        ("call_cancel_order", {"order_id": order} | _columns(accounts)),
        ("evt_order_cancelled", {"trader": trader, "order_id": order}),
    )
    data = _discriminator("global:cancel_order") + named
    event = _discriminator("event:OrderCancelled") + key_bytes(trader) + named
    logs = _logs("CancelOrder", [event])
    return _MarketCall(PROGRAM, (*accounts.values(),), data, logs=logs, rows=rows)


def _discriminator(name: str) -> bytes:
    return sha256(name.encode()).digest()[:8]


def _columns(accounts: dict[str, str]) -> Row:
    return {f"account_{name}": key for name, key in accounts.items()}


def _logs(instruction: str, events: list[bytes]) -> tuple[str, ...]:
    data = (f"Program data: {b64encode(event).decode()}" for event in events)
    return f"Program log: Instruction: {instruction}", *data


def truth(chain: "SeededChain", slot: int) -> dict[str, list[Row]]:
    """By table, in the chain's order. Nothing is decoded here."""
    found: dict[str, list[Row]] = {table: [] for table in TABLES}
    for index, intent in enumerate(chain.intents(slot)):
        place = {"signature": str(Signature(intent.signature)), "tx_index": index}
        earlier: Counter[str] = Counter()
        for call, _ in () if intent.error else in_execution_order(intent.calls):
            for table, row in call.rows if isinstance(call, _MarketCall) else ():
                found[table].append(place | {"ordinal": earlier[table]} | row)
                earlier[table] += 1
    return found
