"""Reads what a chain has bent. An odd field is left unknown and named, and the transaction stays.

Only doubt about a payment makes a dead letter: either answer could be a wrong "paid" or "not paid".
"""

import re
from collections import Counter
from typing import Any

import msgspec

from prism_core.chain import MAX_BLOCK_TIME
from prism_decode.evm.read_json import (
    ANY_OBJECT,
    PAIR,
    Call,
    Hash,
    Log,
    Pair,
    Receipt,
    Transaction,
    checked,
    read,
)
from prism_decode.evm.token_logs import NOBODY, TRANSFER
from prism_decode.records import Undecodable

_HEX = re.compile(r"0[xX][0-9a-fA-F]{1,200}")

_EMPTY = (None, "", "0x")
_FEES = ("l1Fee", "blobGasUsed", "blobGasPrice", "operatorFeeScalar", "operatorFeeConstant")


def quantity(value: object, bits: int = 256) -> int | None:
    """In any form that leaves no doubt. None unless it is a whole number that fits."""
    if isinstance(value, str) and _HEX.fullmatch(value):
        value = int(value, 16)
    return int(value) if isinstance(value, int) and 0 <= value < 1 << bits else None


def address(value: object) -> str | None:
    """Some nodes drop its leading zeros, or pad it to a word."""
    number = quantity(value, 160) if isinstance(value, str) else None
    return None if number is None else f"0x{number:040x}"


def seconds(timestamp: object) -> int | None:
    """Any time since 1979 in milliseconds, or a finer unit, would be past the year 9999."""
    number = quantity(timestamp, 72)
    while number and number > MAX_BLOCK_TIME:
        number //= 1000
    return number


class Fields:
    """Of one JSON object. Notes under a column's name each that it cannot use."""

    def __init__(self, given: object, odd: set[str]) -> None:
        self.given: dict[str, Any] = given if isinstance(given, dict) else {}
        self._odd = odd

    def number(self, name: str, column: str, bits: int = 256, needed: bool = False) -> int | None:
        value = self.given.get(name)
        if (found := quantity(value, bits)) is None and (needed or value is not None):
            self._odd.add(column)
        return found

    def text(self, name: str, column: str, bits: int = 256) -> str | None:
        found = self.number(name, column, bits)
        return None if found is None else hex(found)


def read_pair(payload: bytes) -> tuple[Pair, list[str]]:
    """With the names of its odd fields."""
    odd: set[str] = set()
    try:
        pair = read(PAIR, payload)
    except Undecodable:
        pair = _read_leniently(read(ANY_OBJECT, payload), odd)
    tx, receipt = pair.transaction, pair.receipt
    if tx.to is None and not receipt.contract_address and (to := address(receipt.to)):
        tx.to = None if to == NOBODY else to  # a type with several calls names none itself
    if receipt.logs and len({int(log.log_index, 16) for log in receipt.logs}) < len(receipt.logs):
        receipt.logs = _numbered(receipt.logs)
        odd.add("log_index")
    known = {"nonce": tx.nonce, "gas_used": receipt.gas_used}
    return pair, sorted(odd.union(name for name in known if known[name] is None))


def _numbered(logs: list[Log]) -> list[Log]:
    """One that is repeated with its own index counts once. If different ones share an index,
    the node does not number them, so all count, by their place."""
    distinct = {(int(k.log_index, 16), k.address, tuple(k.topics), k.data): k for k in logs}
    if max(Counter(index for index, *_ in distinct).values()) == 1:
        return list(distinct.values())
    return [Log(k.address, k.topics, k.data, hex(place)) for place, k in enumerate(logs)]


def _read_leniently(given: dict[str, Any], odd: set[str]) -> Pair:
    sent, ran = Fields(given.get("transaction"), odd), Fields(given.get("receipt"), odd)
    name = checked(sent.given.get("hash"), Hash, "transaction hash")
    if not ran.given:
        raise Undecodable("the transaction has no receipt")
    status = ran.text("status", "status", 1)
    value = "0x0" if sent.given.get("value") in _EMPTY else sent.text("value", "value")
    logs = _logs(ran.given.get("logs"), status == "0x0", odd)
    if value is None and status != "0x0":
        raise Undecodable("the value of a transaction that did not fail is unreadable")
    if "status" in odd and value != "0x0" and not logs:  # only one that succeeded has logs
        raise Undecodable("the transaction carries value, and its status is unreadable")
    sender = address(sent.given.get("from")) or address(ran.given.get("from"))
    to = address(sent.given.get("to"))
    if not sender:
        odd.add("from_address")
    if not to and sent.given.get("to") not in _EMPTY:
        odd.add("to_address")
    price = "effective_gas_price"
    tx = Transaction(
        hash=name,
        sender=sender or "",
        nonce=sent.text("nonce", "nonce", 64),
        value=value or "0x0",
        to=to,
        type=sent.text("type", "tx_type", 31),
        gas_price=None if ran.given.get("effectiveGasPrice") else sent.text("gasPrice", price),
        fee_currency=sent.given.get("feeCurrency"),
    )
    receipt = Receipt(
        ran.text("gasUsed", "gas_used", 64),
        logs,
        status,
        ran.text("effectiveGasPrice", price),
        None if "to_address" in odd else ran.given.get("to"),
        ran.given.get("contractAddress"),
        *map(ran.given.get, _FEES),
    )
    try:
        return Pair(tx, receipt, msgspec.convert(given.get("calls"), list[Call] | None))
    except msgspec.ValidationError as error:
        raise Undecodable(f"malformed calls: {error}") from error


def _logs(given: object, failed: bool, odd: set[str]) -> list[Log]:
    if not isinstance(given, list | None) and not failed:
        raise Undecodable("the receipt's logs are no list")
    logs, numbered = [], True
    for each in given if isinstance(given, list) else ():
        fields = Fields(each, odd)
        index = fields.number("logIndex", "log_index", 32, needed=True)
        numbered &= index is not None
        if log := _log(fields.given, hex(index or 0)):
            logs.append(log)
        else:
            odd.add("logs")
    if not numbered:
        logs = [Log(k.address, k.topics, k.data, hex(place)) for place, k in enumerate(logs)]
    return logs


def _log(given: dict[str, Any], index: str) -> Log | None:
    """None for an unreadable one that is no token transfer."""
    listed = given.get("topics")
    # Some nodes fill the list up to four with nulls.
    named = [t for t in listed if t not in _EMPTY] if isinstance(listed, list) else []
    words = [quantity(topic) for topic in named]
    contract, data = address(given.get("address")), given.get("data")
    is_transfer = words[:1] == [int(TRANSFER, 16)]
    if is_transfer and data == "":
        data = "0x"
    if contract and None not in words and isinstance(data, str) and data.startswith("0x"):
        return Log(contract, [f"0x{word:064x}" for word in words], data, index)
    if is_transfer and not (len(words) == 4 and data in _EMPTY):  # which is an NFT's
        raise Undecodable("a Transfer log's token, addresses or amount are unreadable")
    return None
