"""eth_getLogs, in windows as wide as the provider will answer."""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec

from prism_decode.evm.token_logs import DEPOSIT, TRANSFER, WITHDRAWAL
from prism_nodes.errors import METHOD_NOT_FOUND, RateLimited, RpcError, SourceError
from prism_nodes.evm_json import Quantity
from prism_nodes.log_window import LogWindow
from prism_nodes.rpc import Rpc
from prism_runtime.retry import Retry

_FIRST_WINDOW = 2000
PERHAPS_CUT = 1000
"""Some providers cut an answer off at this many logs, or more, without saying so."""
ATTEMPTS, REFUSED = 5, Retry(0.5, 8)


class FoundLog(msgspec.Struct, rename="camel"):
    block_number: Quantity
    address: str
    topics: list[str | None]

    @property
    def height(self) -> int:
        return int(self.block_number, 16)


class EvmLogs:
    def __init__(self, rpc: Rpc) -> None:
        self._rpc, self._window = rpc, LogWindow(_FIRST_WINDOW, PERHAPS_CUT // 2)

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
            first = max(last - self._window.blocks + 1, floor)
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
                if absent or failures >= ATTEMPTS:
                    raise
                await asyncio.sleep(REFUSED.delay(failures - 1) if failures else 0)
                self._window.refused(last - first + 1, str(error))
            else:
                if (most := max(len(sent), len(received))) < PERHAPS_CUT or first == last:
                    self._window.answered(last - first + 1, most)
                    return first, [log for log in sent + received if first <= log.height <= last]
                self._window.refused(last - first + 1)
