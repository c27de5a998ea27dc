"""JSON-RPC that keeps to the endpoint's limits on rate and batches, whatever carries it."""

import re
import time
from abc import ABC, abstractmethod
from typing import Any, TypeVar

import msgspec

from prism_nodes.errors import HttpError, RateLimited, RpcError, SourceError
from prism_nodes.pace import Pace
from prism_runtime.logs import public_url

T = TypeVar("T")

LARGEST_BATCH = 50
TRY_AGAIN_SECONDS = 300
"""How long a refusal is remembered: one backend of a provider may differ from the next."""

_TOO_FAST = re.compile(r"rate.?limit|too many requests|request limit|quota", re.IGNORECASE)
_EVM_LIMIT = -32005  # on Solana it means that the node is behind


class _Error(msgspec.Struct):
    code: int = 0
    message: str = ""


class Reply(msgspec.Struct):
    id: int | str | None = None
    result: msgspec.Raw = msgspec.Raw(b"null")
    error: _Error | None = None

    def unwrap(self, shape: type[T]) -> T:
        if self.error:
            raise RpcError(self.error.code, self.error.message)
        return parse(self.result, shape)

    def limit(self, method: str) -> RateLimited | None:
        """For eth_getLogs, -32005 more often means too many results."""
        if not (error := self.error):
            return None
        evm = method.startswith(("eth_", "debug_")) and method != "eth_getLogs"
        if (
            error.code == 429
            or (evm and error.code == _EVM_LIMIT)
            or _TOO_FAST.search(error.message)
        ):
            return RateLimited(f"{error.code}: {error.message}")
        return None


def parse(data: bytes | msgspec.Raw, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise SourceError(f"unexpected JSON: {error}") from error


def request(method: str, params: list[Any], number: int = 1) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


class Rpc(ABC):
    def __init__(self, url: str, per_second: float = 0) -> None:
        self.url, self.server = url, public_url(url)
        self.pace = Pace(self.server, per_second)
        self._batch_size, self._shrunk_at = LARGEST_BATCH, 0.0

    @abstractmethod
    async def _exchange(self, method: str, each: list[list[Any]]) -> list[Reply]:
        """A reply for each list of parameters, in order, all from one node."""

    @abstractmethod
    async def close(self) -> None: ...

    async def call(self, method: str, params: list[Any], shape: type[T]) -> T:
        return (await self._ask(method, [params]))[0].unwrap(shape)

    async def together(self, method: str, each: list[list[Any]]) -> list[msgspec.Raw]:
        """In one batch, or not at all."""
        return [reply.unwrap(msgspec.Raw) for reply in await self._ask(method, each)]

    async def batch(self, method: str, each: list[list[Any]]) -> list[msgspec.Raw]:
        """In batches as large as the endpoint takes. Limits are worded too variously to parse."""
        if time.monotonic() > self._shrunk_at + TRY_AGAIN_SECONDS:
            self._batch_size = LARGEST_BATCH
        size = min(self._batch_size, max(int(self.pace.per_second or LARGEST_BATCH), 1))
        results: list[msgspec.Raw] = []
        shrunk = False
        while part := each[len(results) : len(results) + size]:
            try:
                results += await self.together(method, part)
            except (RpcError, HttpError):
                if len(part) == 1:
                    raise
                size, shrunk = len(part) // 2, True
        if shrunk:
            self._batch_size, self._shrunk_at = size, time.monotonic()
        return results

    async def _ask(self, method: str, each: list[list[Any]]) -> list[Reply]:
        async def attempt() -> list[Reply]:
            try:
                replies = await self._exchange(method, each)
                if limit := next(filter(None, (reply.limit(method) for reply in replies)), None):
                    raise limit
            except RateLimited as limit:
                if len(each) == 1:
                    raise
                # The batch itself may be more than a second's allowance, so it must shrink.
                self.pace.pause(limit)
                raise RpcError(429, str(limit)) from limit
            return replies

        return await self.pace.run(len(each), attempt)
