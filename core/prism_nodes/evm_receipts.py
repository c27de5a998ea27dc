"""Tells a transaction that never ran from one whose receipt is only late. No I/O."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import msgspec

from prism_decode.evm.loose import quantity
from prism_nodes.rpc import parse

_Json = dict[str, Any]
_Pairs = Sequence[tuple[_Json, _Json | None]]


def never_ran(header: bytes, listed: Sequence[tuple[msgspec.Raw, msgspec.Raw | None]]) -> bool:
    """Whether the block itself shows that nothing happened in the transactions with no receipt."""
    block = parse(header, _Json)
    pairs = [(parse(tx, _Json), None if r is None else parse(r, _Json)) for tx, r in listed]
    receipts = [receipt for _, receipt in pairs if receipt]
    used, spent = quantity(block.get("gasUsed")), [quantity(r.get("gasUsed")) for r in receipts]
    # A system transaction runs on no gas, so no sum would miss it.
    if not used or None in spent or any(quantity(tx.get("gas")) == 0 for tx, r in pairs if not r):
        return False
    logged = _has_every_log(block, receipts)
    if sum(filter(None, spent)) == used:
        return logged is not False
    overfull = used > (quantity(block.get("gasLimit")) or used)
    return bool(overfull and logged) and _were_charged_in_full(pairs, used)


def _has_every_log(block: _Json, receipts: Sequence[_Json]) -> bool | None:
    """None if the node gives no blooms to tell by."""
    whole, *parts = (_bloom(each.get("logsBloom")) for each in (block, *receipts))
    if whole is None or None in parts:
        return None
    return not whole & ~reduce(or_, filter(None, parts), 0)


def _bloom(text: object) -> int | None:
    try:
        return int(text, 16) if isinstance(text, str) else None
    except ValueError:
        return None


def _were_charged_in_full(pairs: _Pairs, used: int) -> bool:
    """Ethermint charges a transaction that overflows its block all its gas, and reverts it."""
    total = 0
    for tx, receipt in pairs:
        if receipt:
            total += quantity(receipt.get("gasUsed")) or 0
            if total != quantity(receipt.get("cumulativeGasUsed")):
                return False
        elif quantity(tx.get("value")) != 0:  # a plain payment also uses exactly its limit
            return False
        else:
            total += quantity(tx.get("gas")) or 0
    return pairs[-1][1] is not None or total == used
