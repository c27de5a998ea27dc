"""Finds EVM wallets' blocks by their Transfer logs, which proves token transfers and no more."""

import time
from collections.abc import Callable
from contextlib import aclosing

import msgspec

from prism_core.topics import EVM_TOKEN_TRANSFER
from prism_history.job import Batch, Impossible, Job, fetch_and_publish
from prism_nodes.block import Unavailable
from prism_nodes.evm import EvmNode
from prism_nodes.evm_logs import EvmLogs
from prism_nodes.rpc import parse
from prism_runtime.postgres.connection import scalar

_FINAL = "SELECT count(*) FROM final_blocks WHERE chain_id = %s AND height = ANY(%s)"
_PROVEN = [EVM_TOKEN_TRANSFER.kind]
_SAMPLED_BLOCKS = 4
_SEGMENT_SECONDS = 10
_ARCHIVE = "set EVM_RPC_ENDPOINT to an archive, and add the wallet with its start again"


class _Log(msgspec.Struct):
    address: str


class _Receipt(msgspec.Struct):
    logs: list[_Log] = []


class _Pair(msgspec.Struct):
    receipt: _Receipt


class EvmSearch:
    def __init__(self, job: Job, node: EvmNode, top: int) -> None:
        self._job, self._node, self._top = job, node, top
        self._logs = EvmLogs(node.rpc)

    async def lowest(self, floor: int) -> tuple[int, str]:
        """A node that has pruned its receipts or its index may answer with no logs and no error."""
        for height in range(floor, self._top + 1)[:_SAMPLED_BLOCKS]:
            try:
                block = await self._node.block(height)
            except Unavailable as error:
                raise Impossible(f"cannot fetch block {height}: {error}; {_ARCHIVE}") from error
            logs = (
                log for _, pair in block.transactions for log in parse(pair, _Pair).receipt.logs
            )
            if log := next(logs, None):
                if not await self._logs.heights(height, height, address=log.address):
                    raise Impossible(f"the node's logs do not reach block {floor}; {_ARCHIVE}")
                break
        return floor, ""

    async def search(self, batch: Batch, span: range, show: Callable[[float], None]) -> None:
        job, cursor = self._job, span.stop
        while cursor > span.start:
            proven, due = cursor, time.monotonic() + _SEGMENT_SECONDS
            named: set[int] = set()
            while cursor > span.start and time.monotonic() < due:
                cursor, heights = await self._logs.transfers(batch.wallets, span.start, cursor - 1)
                named |= heights
                lacking = heights - job.publisher.held(job.chain_id, heights, _PROVEN)
                async with aclosing(fetch_and_publish(job, self._node, lacking)) as blocks:
                    async for block in blocks:
                        show((span.stop - block.header.height) / len(span))
                show((span.stop - cursor) / len(span))
            await job.publisher.drain(job.chain_id)
            final = scalar(job.connection, _FINAL, [job.chain_id, list(named)]) == len(named)
            job.prove(batch, range(cursor, proven), named, _PROVEN, final)
