"""Follows the chain with blockSubscribe."""

from contextlib import suppress

import msgspec

from prism_ingest.events import Missing
from prism_ingest.sources.reconnect import Stream
from prism_nodes.errors import SourceError
from prism_nodes.node import Node
from prism_nodes.rpc import parse
from prism_nodes.sockets import subscription
from prism_nodes.solana_json import OPTIONS, read_block

_OPTIONS = OPTIONS | {"showRewards": False}
_NULL = msgspec.Raw(b"null")


class _Value(msgspec.Struct):
    slot: int
    block: msgspec.Raw = _NULL
    err: object = None


class _Result(msgspec.Struct):
    value: _Value


class _Params(msgspec.Struct):
    result: _Result


class _Notification(msgspec.Struct):
    params: _Params


async def subscribe(url: str, node: Node | None) -> Stream:
    async with subscription(url, "blockSubscribe", ["all", _OPTIONS]) as socket:
        tip = None
        with suppress(SourceError):  # else the next block's parent shows what was missed
            tip = await node.tip() if node else None
        yield None
        if tip is not None:
            yield Missing(tip)
        while True:
            value = parse(await socket.recv(decode=False), _Notification).params.result.value
            if value.block == _NULL:
                yield Missing(value.slot, f"the node sent no block: {str(value.err)[:200]}")
            else:
                yield read_block(value.block, value.slot)
