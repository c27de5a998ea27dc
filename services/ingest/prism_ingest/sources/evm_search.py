"""Finds the blocks of an EVM stride: the wallets' tokens by logs, and their coin by balances."""

import logging
import time
from collections.abc import Collection, Sequence
from contextlib import aclosing
from copy import copy

from prism_core.pb.pipeline_pb2 import RawBlock
from prism_decode.decoders.log_filters import LogFilter
from prism_ingest.wanted import Wanted
from prism_nodes.block import Skipped, SourceBlock, Unavailable
from prism_nodes.errors import RpcError, SourceError, is_refusal
from prism_nodes.evm import EvmNode
from prism_nodes.evm_balances import Asked, EvmBalances
from prism_nodes.evm_json import read_header
from prism_nodes.evm_logs import PERHAPS_CUT, EvmLogs
from prism_nodes.following import WALLETS_IN_A_LOG_FILTER
from prism_nodes.node import fetch_blocks
from prism_nodes.rpc import TRY_AGAIN_SECONDS
from prism_runtime.logs import describe

LATEST = -1
FEW = 3  # blocks, which take no more calls to fetch than to search
LONGEST_SECONDS = 30  # of a stride, since coin that comes and goes within one leaves no trace

Balances = dict[str, int | None]

log = logging.getLogger(__name__)


class _Unsearchable(Exception):
    """So every block of the stride is fetched."""


class EvmSearch:
    def __init__(self, concurrency: int) -> None:
        self._concurrency, self._live = concurrency, True
        self._has_code: dict[str, bool] = {}
        self._logs_due: dict[EvmNode, tuple[float, str]] = {}
        self._warned: set[str] = set()
        self._readers: dict[EvmNode, tuple[EvmLogs, EvmBalances]] = {}
        self._known: tuple[str, Balances] = "", {}
        """A block's hash, and the balances after it."""
        self.whole: RawBlock | None = None
        """The last that was fetched, which tells whether a moving block would come traced."""

    def for_gap(self) -> "EvmSearch":
        """It shares what is known of nodes and wallets."""
        search = copy(self)
        search._live = False
        return search

    async def headers(self, node: EvmNode, heights: Sequence[int]) -> list[RawBlock | None]:
        *earlier, last = heights
        asked = [[hex(height + 1), False] for height in earlier]
        asked.append(["latest" if last == LATEST else hex(last), False])
        try:
            found = await node.rpc.batch("eth_getBlockByNumber", asked)
        except RpcError as error:
            raise Unavailable(str(error)) from error
        *children, top = (read_header(node.chain_id, each) for each in found)
        named = [
            RawBlock(height=height, hash=child.parent_hash, block_time=child.block_time)
            if child
            else (top if top and top.height == height else None)
            for height, child in zip(earlier, children, strict=True)
        ]
        return [*named, top]

    async def find(
        self, node: EvmNode, wanted: Wanted, base: RawBlock, top: RawBlock
    ) -> list[SourceBlock]:
        heights: Collection[int] = range(base.height + 1, top.height + 1)
        if top.block_time <= base.block_time + LONGEST_SECONDS or len(heights) == 1:
            try:
                heights = await self._coin_moves(node, wanted, base, top) | await self._logged(
                    node, wanted, base.height + 1, top.height
                )
            except (RpcError, _Unsearchable) as error:  # in a gap, pruned state is to be expected
                if self._live and (reason := describe(error)) not in self._warned:
                    self._warned = {reason}
                    log.warning("%s: fetching every block, since %s", node.rpc.server, reason)
        elif self._live and len(heights) > FEW:
            raise Unavailable("the stride is too long")
        blocks = []
        async with aclosing(fetch_blocks(node, sorted(heights), self._concurrency)) as results:
            async for _, result in results:
                if isinstance(result, SourceBlock):
                    blocks.append(result)
                    self.whole = result.header
                elif not isinstance(result, Skipped):
                    raise result
        if blocks and blocks[-1].header.height == top.height:
            return blocks
        if self.whole:
            top.traced, top.coin_logged = self.whole.traced, self.whole.coin_logged
        return [*blocks, SourceBlock(top, [])]

    async def _logged(self, node: EvmNode, wanted: Wanted, first: int, last: int) -> set[int]:
        due, refusal = self._logs_due.get(node, (0, ""))
        if time.monotonic() < due:
            raise _Unsearchable(refusal)
        logs, wallets, heights = self._readers[node][0], sorted(wanted.wallets), set[int]()
        try:
            for start in range(0, len(wallets), WALLETS_IN_A_LOG_FILTER):
                some, cursor = wallets[start : start + WALLETS_IN_A_LOG_FILTER], last + 1
                while cursor > first:
                    cursor, found = await logs.of_tokens(some, first, cursor - 1)
                    heights.update(each.height for each in found)
            for each in wanted.logs:
                heights |= await _matching(logs, each, first, last)
        except SourceError as error:
            if not (isinstance(error, RpcError) or is_refusal(error)):
                raise
            refusal = f"it refuses eth_getLogs: {error}"
            self._logs_due[node] = time.monotonic() + TRY_AGAIN_SECONDS, refusal
            raise _Unsearchable(refusal) from error
        return heights

    async def _coin_moves(
        self, node: EvmNode, wanted: Wanted, base: RawBlock, top: RawBlock
    ) -> set[int]:
        self._readers.setdefault(node, (EvmLogs(node.rpc), EvmBalances(node.rpc)))
        wallets = sorted(wanted.wallets)
        before = self._known[1] if self._known[0] == base.hash else {}
        before = before | await self._read(node, base.hash, [w for w in wallets if w not in before])
        after = await self._read(node, top.hash, wallets)
        self._known = top.hash, after
        # An address can get its code when it is first swept.
        new = [w for w in wallets if before[w] != after[w] or w not in self._has_code]
        codes = await node.rpc.batch("eth_getCode", [[wallet, "latest"] for wallet in new])
        self._has_code |= {w: len(code) > len('"0x"') for w, code in zip(new, codes, strict=True)}
        if contract := next(filter(self._has_code.get, wallets), None):
            raise _Unsearchable(f"{contract} is a contract, and may pass deposits on")
        return await self._changes(node, base.height, before, top.height, after)

    async def _changes(
        self, node: EvmNode, low: int, before: Balances, high: int, after: Balances
    ) -> set[int]:
        """Halves the heights until each change of a balance has its block."""
        moved = [wallet for wallet in before.keys() & after if before[wallet] != after[wallet]]
        if not moved or high == low + 1:
            return {high} if moved else set()
        then = await self._read(node, middle := (low + high) // 2, moved)
        lower = await self._changes(node, low, before, middle, then)
        return lower | await self._changes(node, middle, then, high, after)

    async def _read(self, node: EvmNode, block: str | int, wallets: Sequence[str]) -> Balances:
        asked, found = [Asked(wallet, None) for wallet in wallets], list[int | None]()
        while len(found) < len(asked):
            found += await self._readers[node][1].after(block, asked[len(found) :])
        return dict(zip(wallets, found, strict=True))


async def _matching(logs: EvmLogs, wanted: LogFilter, first: int, last: int) -> set[int]:
    """In halves, if the provider takes fewer blocks at once or may have cut its answer short."""
    try:
        found = await logs.heights(first, last, **wanted.params)
        if len(found) < PERHAPS_CUT or first == last:
            return set(found)
    except RpcError:
        if first == last:
            raise
    middle = (first + last) // 2
    lower = await _matching(logs, wanted, first, middle)
    return lower | await _matching(logs, wanted, middle + 1, last)
