"""Matches callTracer's frames with a block's transactions, and cuts them down to who paid whom."""

import sys
from collections.abc import Sequence, Set
from typing import Any

import msgspec

from prism_decode.evm.token_logs import NOBODY
from prism_nodes.errors import SourceError
from prism_nodes.rpc import parse

TRACE_METHOD, TRACER = "debug_traceBlockByHash", {"tracer": "callTracer"}

# Anyone can nest calls 1,024 deep, which is twice that in JSON.
sys.setrecursionlimit(max(sys.getrecursionlimit(), 3000))


class _Frame(msgspec.Struct):
    type: str
    sender: str | None = msgspec.field(name="from", default=None)
    to: str | None = None
    value: str | None = None
    error: str | None = None
    calls: "list[_Frame] | None" = None


class Trace(msgspec.Struct, rename="camel"):
    tx_hash: str | None = None
    result: _Frame | None = None
    error: Any = None


class _Sent(msgspec.Struct):
    hash: str
    sender: Any = msgspec.field(name="from", default=None)
    to: Any = None
    unlisted: Any = False


def calls_of(
    transactions: Sequence[msgspec.Raw], reply: msgspec.Raw, wanted: Set[int]
) -> dict[int, bytes]:
    """The calls, as JSON, at each wanted place. Raises SourceError if the reply lacks any."""
    sent = [parse(raw, _Sent) for raw in transactions]
    traces = parse(reply, list[Trace])
    names = [trace.tx_hash for trace in traces]
    if not any(names):  # older nodes go by order alone
        traced = [tx for place, tx in enumerate(sent) if place in wanted]
        lists = sent, traced, [tx for tx in traced if not _is_state_sync(tx)]
        if (matching := next((each for each in lists if len(each) == len(traces)), None)) is None:
            raise SourceError(f"{len(traces)} traces for {len(sent)} transactions")
        names = [tx.hash for tx in matching]
    by_hash = {
        (n or "").lower(): trace for n, trace in reversed([*zip(names, traces, strict=True)])
    }
    found = {}
    for place in wanted:
        tx = sent[place]
        trace = by_hash.get(tx.hash.lower(), Trace())
        if trace.result and not trace.error:
            found[place] = msgspec.json.encode(_flattened(trace.result))
        elif _is_state_sync(tx) and not trace.error:
            found[place] = b"[]"
        else:
            raise SourceError(f"no trace of {tx.hash}: {trace.error or 'the node left it out'}")
    return found


def _is_state_sync(tx: _Sent) -> bool:
    """Polygon's, and whatever else runs outside a block's list, is as a rule not traced."""
    return bool(tx.unlisted or tx.sender == tx.to == NOBODY)


def _flattened(top: _Frame) -> list[dict[str, Any]]:
    calls, waiting = [], [(0, top)]
    while waiting:
        depth, frame = waiting.pop()
        stated = {"from": frame.sender, "to": frame.to, "value": frame.value, "error": frame.error}
        calls.append({"depth": depth, "type": frame.type} | {k: v for k, v in stated.items() if v})
        waiting += [(depth + 1, inner) for inner in reversed(frame.calls or ())]
    return calls
