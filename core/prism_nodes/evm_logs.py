"""eth_getLogs, in windows as wide as the provider will answer."""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec

from prism_decode.evm.token_logs import DEPOSIT, TRANSFER, WITHDRAWAL
from prism_nodes.errors import METHOD_NOT_FOUND, RateLimited, RpcError, SourceError
from prism_nodes.evm_json import Quantity
from prism_nodes.rpc import Rpc
from prism_runtime.retry import Retry

_FIRST_WINDOW, _WIDEST_WINDOW = 2000, 100_000
_PERHAPS_CUT = 1000  # some providers cut a longer answer off without saying so
_GROW_AFTER = 8
_ATTEMPTS, _REFUSED = 5, Retry(0.5, 8)


class FoundLog(msgspec.Struct, rename="camel"):
    block_number: Quantity
    address: str
    topics: list[str | None]

    @property
    def height(self) -> int:
        return int(self.block_number, 16)


class EvmLogs:
    """Providers word their limits on range, results and rate in many ways, so none is parsed."""

    def __init__(self, rpc: Rpc) -> None:
        self._rpc, self._window, self._answered = rpc, _FIRST_WINDOW, 0

    async def heights(self, first: int, last: int, **wanted: Any) -> list[int]:
        """Of each log that matches."""
        return [log.height for log in await self._get(first, last, **wanted)]

    async def _get(self, first: int, last: int, **wanted: Any) -> list[FoundLog]:
        span = {"fromBlock": hex(first), "toBlock": hex(last)}
        return await self._rpc.call("eth_getLogs", [span | wanted], list[FoundLog])

    async def of_tokens(
        self, wallets: Sequence[str], floor: int, last: int
    ) -> tuple[int, list[FoundLog]]:
        """One window down from `last`: its start, and the wallets' transfers and wrapping."""
        topics, failures = [f"0x{wallet[2:]:0>64}" for wallet in wallets], 0
        while True:
            first = max(last - self._window + 1, floor)
            try:
                sent = await self._get(
                    first, last, topics=[[TRANSFER, DEPOSIT, WITHDRAWAL], topics]
                )
                received = await self._get(first, last, topics=[TRANSFER, None, topics])
            except RateLimited:
                raise
            except SourceError as error:
                failures += first == last
                absent = isinstance(error, RpcError) and error.code == METHOD_NOT_FOUND
                if absent or failures >= _ATTEMPTS:
                    raise
                await asyncio.sleep(_REFUSED.delay(failures - 1) if failures else 0)
            else:
                if first == last or max(len(sent), len(received)) < _PERHAPS_CUT:
                    self._widen()
                    return first, [log for log in sent + received if first <= log.height <= last]
            self._window, self._answered = max((last - first + 1) // 2, 1), 0

    def _widen(self) -> None:
        self._answered += 1
        if self._answered >= _GROW_AFTER:
            self._window = min(self._window * 2, _WIDEST_WINDOW)
