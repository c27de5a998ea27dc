"""Follows Solana over JSON-RPC: with blockSubscribe, or by polling getSlot and getBlock."""

import asyncio
from contextlib import aclosing, suppress

import msgspec

from prism_ingest.cluster import Cluster
from prism_ingest.events import Missing, Stream, Tip
from prism_nodes.block import Skipped, SourceBlock
from prism_nodes.errors import SourceError
from prism_nodes.node import Node, fetch_blocks
from prism_nodes.rpc import parse
from prism_nodes.sockets import subscription
from prism_nodes.solana_json import OPTIONS, read_block

_OPTIONS = OPTIONS | {"showRewards": False}
_NULL = msgspec.Raw(b"null")

_ROUNDS = 8  # of requests between looks at the tip, so that falling behind shows soon
PAUSE_SECONDS = 0.3  # 33 getSlot calls in 10 s; the public endpoint allows 40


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


async def poll(node: Node, cluster: Cluster, concurrency: int) -> Stream:
    tracker, tip = cluster.tracker, await cluster.believe_node(await node.tip())
    yield None
    done = tracker.head if tracker.is_near(tip) else tip - 1
    last_hash = None
    while True:
        yield Tip(tip)
        slots = range(done + 1, min(tip, done + _ROUNDS * concurrency) + 1)
        async with aclosing(fetch_blocks(node, slots, concurrency)) as results:
            async for done, result in results:
                if isinstance(result, SourceBlock):
                    if result.header.parent_hash != last_hash:  # HTTP reconnects unseen
                        await cluster.check_node()
                    last_hash = result.header.hash
                    yield result
                elif done == tip or not isinstance(result, Skipped):
                    yield Missing(done, str(result))
        if done >= tip:
            await asyncio.sleep(PAUSE_SECONDS)
        tip = await cluster.believe_node(await node.tip())
