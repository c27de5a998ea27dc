"""Finds EVM wallets' blocks: those of their tokens by logs, and those of their coin by balances."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import aclosing, suppress
from typing import Any

import msgspec

from prism_core.evm_coin import coin_contracts
from prism_core.topics import (
    EVM_FAILED,
    EVM_INTERNAL_TRANSFER,
    EVM_SUCCESS,
    EVM_TOKEN_HINT,
    EVM_TOKEN_TRANSFER,
    EVM_WITHDRAWAL,
)
from prism_decode.evm.lenient_fields import address
from prism_decode.evm.token_logs import NOBODY
from prism_history.job import Batch, Impossible, Job, fetch_and_publish
from prism_nodes.block import Unavailable
from prism_nodes.evm import EvmNode
from prism_nodes.evm_logs import EvmLogs, FoundLog
from prism_nodes.evm_states import CoinMoves, NoState, find_coin_moves, read_states
from prism_nodes.rpc import parse
from prism_runtime.postgres.connection import column, scalar

_FINAL = "SELECT count(*) FROM final_blocks WHERE chain_id = %s AND height = ANY(%s)"
_LOOKED_FOR = (
    "SELECT DISTINCT projections FROM block_checks WHERE chain_id = %s AND height = ANY(%s)"
)
_LAST_WITHOUT = """
SELECT max(last) FROM history_segments WHERE request = %s AND %s <> ALL(projections)
"""
_BY_LOGS = [EVM_TOKEN_TRANSFER.kind, EVM_TOKEN_HINT.kind]
_BY_BALANCES = [EVM_SUCCESS.kind, EVM_FAILED.kind, EVM_INTERNAL_TRANSFER.kind, EVM_WITHDRAWAL.kind]
_SAMPLED_BLOCKS, _SAMPLED_SENDERS = 4, 8
_SEGMENT_SECONDS = 10
_ARCHIVE = "set EVM_RPC_ENDPOINT to an archive, and add the wallet with its start again"


class _Log(msgspec.Struct):
    address: str


class _Receipt(msgspec.Struct):
    logs: list[_Log] | None = None


class _Transaction(msgspec.Struct):
    sender: Any = msgspec.field(name="from", default=None)


class _Pair(msgspec.Struct):
    transaction: _Transaction
    receipt: _Receipt


class EvmSearch:
    def __init__(self, job: Job, node: EvmNode, top: int) -> None:
        self._job, self._node, self._top = job, node, top
        self._logs = EvmLogs(node.rpc)
        self._false_state: str | None = None

    async def lowest(self, floor: int) -> tuple[int, str]:
        """A node that has pruned its receipts, index or state may answer with no error."""
        heights, sampled = range(floor, self._top + 1), False
        for height in heights[:_SAMPLED_BLOCKS]:
            pairs = await self._pairs(height)
            sampled = sampled or await self._check_state(height, pairs)
            if log := next((log for pair in pairs for log in pair.receipt.logs or ()), None):
                if not await self._logs.heights(height, height, address=log.address):
                    raise Impossible(f"the node's logs do not reach block {floor}; {_ARCHIVE}")
                break
        for height in heights[_SAMPLED_BLOCKS:][-_SAMPLED_BLOCKS:]:
            sampled = sampled or await self._check_state(height, await self._pairs(height))
        return floor, ""

    async def _pairs(self, height: int) -> list[_Pair]:
        try:
            block = await self._node.block(height)
        except Unavailable as error:
            raise Impossible(f"cannot fetch block {height}: {error}; {_ARCHIVE}") from error
        return [parse(pair, _Pair) for _, pair in block.transactions]

    async def _check_state(self, height: int, pairs: list[_Pair]) -> bool:
        """The block must change a sender's nonce. Returns whether it has any sender."""
        named = {address(pair.transaction.sender) for pair in pairs} - {NOBODY}
        senders = sorted(filter(None, named))[:_SAMPLED_SENDERS]
        places = [(sender, at) for sender in senders for at in (height - 1, height)]
        with suppress(NoState):  # the search finds out how far down it has some
            nonces = [state.nonce for state in await read_states(self._node.rpc, places)]
            if nonces and nonces[::2] == nonces[1::2]:
                self._false_state = f"the node answers for block {height} with another's state"
        return bool(senders)

    async def search(self, batch: Batch, span: range, show: Callable[[float], None]) -> None:
        cursor, obstacle = span.stop, self._false_state
        while cursor > span.start:
            proven, due = cursor, time.monotonic() + _SEGMENT_SECONDS
            logs: list[FoundLog] = []
            while cursor > span.start and time.monotonic() < due:
                cursor, found = await self._logs.of_tokens(batch.wallets, span.start, cursor - 1)
                logs += found
                await self._fetch({log.height for log in found})
                show((span.stop - cursor) / len(span))
            moves = CoinMoves(proven, set(), obstacle)
            if not obstacle:  # below one, a proof would join no range
                moves = await self._coin_moves(batch, range(cursor, proven), logs)
            if obstacle := moves.obstacle:
                self._job.obstacle = obstacle
            await self._job.publisher.drain(self._job.chain_id)
            await self._fetch(moves.heights)
            await self._job.publisher.drain(self._job.chain_id)
            named = moves.heights.union(log.height for log in logs)
            self._prove(batch, range(moves.first, proven), named, _BY_BALANCES)
            self._prove(batch, range(cursor, moves.first), named, [])

    async def _coin_moves(self, batch: Batch, span: range, logs: list[FoundLog]) -> CoinMoves:
        """Where the coin is also a token, an allowance lets another spend it."""
        spent, coin = defaultdict(set), coin_contracts(self._job.chain_id)
        for log in logs:
            if log.address.lower() in coin and (sender := address(log.topics[1])):
                spent[sender].add(log.height)
        return await find_coin_moves(self._node.rpc, batch.wallets, span, spent)

    async def _fetch(self, heights: set[int]) -> None:
        job = self._job
        lacking = heights - job.publisher.held(job.chain_id, heights, _BY_LOGS)
        async with aclosing(fetch_and_publish(job, self._node, lacking)) as blocks:
            async for _ in blocks:
                pass

    def _prove(self, batch: Batch, span: range, named: set[int], kinds: Collection[str]) -> None:
        """Of `kinds`, those that were looked for in each of the span's blocks."""
        if span:
            job, heights = self._job, [height for height in named if height in span]
            looked_for: list[list[str]] = column(
                job.connection, _LOOKED_FOR, [job.chain_id, heights]
            )
            final = scalar(job.connection, _FINAL, [job.chain_id, heights]) == len(heights)
            job.prove(
                batch, span, heights, [*_BY_LOGS, *set(kinds).intersection(*looked_for)], final
            )


def what_is_unproven(job: Job) -> str:
    """Of a request that is done: the payments for which its range does not count."""

    def last_without(kind: str) -> int | None:
        last: int | None = scalar(job.connection, _LAST_WITHOUT, [job.request, kind])
        return last

    if (last := last_without(EVM_SUCCESS.kind)) is not None:
        return f"tokens only through block {last}" + f", since {job.obstacle}" * bool(job.obstacle)
    if (last := last_without(EVM_INTERNAL_TRANSFER.kind)) is not None:
        return f"coin that contracts sent may be missing through block {last}, for want of traces"
    return ""
