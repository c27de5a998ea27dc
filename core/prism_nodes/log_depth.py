"""How far down a node's logs reach. One that has pruned them answers with none, and no error."""

import re
from typing import Any

import msgspec

from prism_decode.evm.lenient_fields import read_pair
from prism_decode.records import Undecodable
from prism_nodes.block import Unavailable
from prism_nodes.errors import RpcError
from prism_nodes.evm import EvmNode
from prism_nodes.evm_json import NULL
from prism_nodes.rpc import parse

_EMPTY_BLOOM = re.compile(r"0x0+")


class _Outline(msgspec.Struct, rename="camel"):
    transactions: list[Any] | None = None
    logs_bloom: str | None = None


async def logs_reach(node: EvmNode, first: int, last: int) -> int | None:
    """The lowest height from which they can be trusted, or None if not even at `last`.

    Blocks are tried from `first` up, ever further apart, until the node lists a log of one.
    """
    steps = range((last - first + 1).bit_length())
    doubted = False
    for height in sorted({last, *(first + 2**step - 1 for step in steps)}):
        if (listed := await _lists_logs_of(node, height)) is not None:
            if listed:
                return height if doubted else first
            doubted = True
    return None if doubted else first


async def _lists_logs_of(node: EvmNode, height: int) -> bool | None:
    """None if the block has none to tell by."""
    try:
        raw = await node.rpc.call("eth_getBlockByNumber", [hex(height), False], msgspec.Raw)
    except RpcError as error:
        return None if "null round" in str(error) else False
    if raw == NULL:
        return False
    outline = parse(raw, _Outline)
    if not outline.transactions or _EMPTY_BLOOM.fullmatch(outline.logs_bloom or ""):
        return None
    try:
        block = await node.block(height, ask_finality=False, traced=False)
        receipts = (read_pair(bytes(pair))[0].receipt for _, pair in block.transactions)
        log = next((log for receipt in receipts for log in receipt.logs or ()), None)
    except Unavailable:
        return False
    except Undecodable:
        return None
    if log is None:
        return False if outline.logs_bloom else None
    wanted = {"fromBlock": hex(height), "toBlock": hex(height), "address": log.address}
    try:
        return bool(await node.rpc.call("eth_getLogs", [wanted], list[msgspec.Raw]))
    except RpcError:  # a node that says what it lacks will say so to the search too
        return True
