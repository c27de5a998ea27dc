"""`decoder add --dry-run --from`: what a history would cost, from a sample of the newest blocks."""

from functools import partial
from math import ceil
from typing import Any, NamedTuple

from prism_core.errors import PrismError
from prism_core.family import EVM_FAMILY
from prism_core.pb.pipeline_pb2 import DecoderChange
from prism_decode.decoders.running import Edition
from prism_history.decoders.from_logs import filters_for
from prism_history.decoders.from_raw import WINDOW
from prism_history.decoders.from_signatures import is_busy
from prism_nodes.block import Unavailable
from prism_nodes.connected import with_node
from prism_nodes.contract_logs import RECENT_BLOCKS, ContractLogs, Crowded
from prism_nodes.errors import HttpError, RpcError
from prism_nodes.evm import EvmNode
from prism_nodes.pool import Pool
from prism_nodes.solana import SolanaNode
from prism_nodes.solana_addresses import SolanaAddresses
from prism_runtime.logs import describe
from prism_runtime.settings import Settings

_SAMPLES = 12
_ENOUGH_LOGS, _FULL_PAGE = 2000, 1000
_OVERHEAD = 20  # who the node is, what it has finalized, and how far down it reaches
_CALLS_FOR_A_BLOCK = 4  # a refused search, `finalized`, the block and its receipts


class _Cost(NamedTuple):
    calls: float
    basis: str


def estimate_history(settings: Settings, change: DecoderChange, chain_id: int, first: int) -> str:
    """A sentence. Blocks that the raw topic still has may cost nothing."""
    sample: Any = partial(
        _logs if EVM_FAMILY.has(chain_id) else _signatures, Edition(change), first
    )

    async def ask(pool: Pool[Any]) -> _Cost:
        cost: _Cost = await pool.ask(sample)
        return cost

    try:
        calls, basis = with_node(settings, chain_id, ask)
    except (PrismError, Unavailable) as error:
        return f"The history's calls cannot be estimated: {describe(error)}"
    return f"The history from {first} takes about {ceil(calls) + _OVERHEAD:,} calls: {basis}"


async def _logs(edition: Edition, first: int, node: EvmNode) -> _Cost:
    if not (final := await node.final_header()):
        raise Unavailable("the node does not tell which blocks are final")
    if first > final.height or not (filters := filters_for(edition)):
        return _Cost(0, "no final block needs a search")
    source, top = ContractLogs(node.rpc), final.height
    windows = logs = headers = 0
    for _ in range(_SAMPLES):
        low = max(top - source.window.blocks + 1, first)
        try:
            blocks = await source.between(filters, low, top, final)
        except Crowded:
            calls = (final.height - first + 1) * _CALLS_FOR_A_BLOCK
            return _Cost(calls, "the node does not list the logs of even one block")
        if blocks is not None:
            top, windows = low - 1, windows + 1
            logs += sum(len(block.logs) for block in blocks)
            headers += sum(block.time is None for block in blocks)
        if top < first or (logs >= _ENOUGH_LOGS and not source.window.growing):
            break
    if not (sampled := final.height - top):
        raise Unavailable("the node has refused every eth_getLogs so far")
    width, scale = source.window.blocks, (final.height - first + 1) / sampled
    windows += ceil((top - first + 1) / width)
    witnesses = min(windows, ceil(RECENT_BLOCKS / width) + _SAMPLES // 2)
    basis = f"the newest {sampled:,} final blocks have {logs:,} logs, and it would ask for "
    basis += f"{min(width, final.height - first + 1):,} blocks at once"
    basis += ", and for the header of each that has a log" * bool(headers)
    basis += ". That counts any contract's logs, as for over 1,000 children" * bool(
        edition.plan.factory
    )
    return _Cost((windows + witnesses) * len(filters) + headers * scale, basis)


async def _signatures(edition: Edition, first: int, node: SolanaNode) -> _Cost:
    final = await node.finalized()
    length = max(final - first + 1, 0)
    every = length * (1 + 2 / WINDOW)
    try:
        page = await SolanaAddresses(node.rpc, final).page(edition.plan.program)
    except (RpcError, HttpError):
        return _Cost(every, "the node has no index of addresses, so every block is fetched")
    slots = [mention.slot for mention in page if first <= mention.slot <= final]
    if length <= WINDOW or is_busy(slots):
        return _Cost(every, "every block is fetched, since most of them would be needed")
    # A short page, or one that passes the start, leaves nothing more to come.
    sampled = final - slots[-1] + 1 if len(slots) >= _FULL_PAGE else length
    blocks = len(set(slots))
    basis = f"{blocks:,} of the newest {sampled:,} final slots list the program"
    return _Cost((blocks + 1) * length / sampled, basis)
