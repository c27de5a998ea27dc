"""JSON-RPC that keeps to the endpoint's limits on rate and batches, and its form over HTTP."""

import re
import sys
import time
from abc import ABC, abstractmethod
from importlib.util import find_spec
from typing import Any, TypeVar

import httpx
import msgspec

from prism_nodes.errors import HttpError, RateLimited, RpcError, SourceError
from prism_nodes.pace import Pace
from prism_nodes.usage import count_bytes, count_calls
from prism_runtime.logs import describe, public_url
from prism_runtime.retry import retry_after

T = TypeVar("T")

LARGEST_BATCH = 50
TRY_AGAIN_SECONDS = 300
"""How long a refusal is remembered: one backend of a provider may differ from the next."""

_TOO_FAST = re.compile(r"rate.?limit|too many requests|request limit|quota", re.IGNORECASE)
_EVM_LIMIT = -32005  # on Solana it means that the node is behind

# httpcore imports this optional package four times a request, and each failure searches the disk.
if "sniffio" not in sys.modules and not find_spec("sniffio"):
    sys.modules["sniffio"] = None  # type: ignore[assignment]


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
        if not (error := self.error) or "revert" in error.message.lower():  # a contract's words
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


class HttpRpc(Rpc):
    def __init__(self, url: str, per_second: float = 0, hint: str = "") -> None:
        """`hint` is added to an error that says that the URL may be wrong."""
        super().__init__(url, per_second)
        self._client = httpx.AsyncClient(timeout=httpx.Timeout(60, connect=15))
        self._named = self.server + hint

    async def _exchange(self, method: str, each: list[list[Any]]) -> list[Reply]:
        count_calls(self.url, method, len(each))
        if len(each) == 1:
            return [parse(await self._post(request(method, each[0])), Reply)]
        body = await self._post([request(method, params, i) for i, params in enumerate(each)])
        listed = parse(body, list[Reply]) if body.lstrip()[:1] == b"[" else [parse(body, Reply)]
        by_id = {str(reply.id): reply for reply in listed}
        # One error stands for a batch that is refused as a whole.
        otherwise = next((reply for reply in listed if reply.error), Reply())
        return [by_id.get(str(i), otherwise) for i in range(len(each))]

    async def _post(self, body: Any) -> bytes:
        try:
            response = await self._client.post(self.url, json=body)
        except httpx.HTTPError as error:
            raise SourceError(f"{self._named}: {describe(error)}") from error
        count_bytes(self.url, len(response.content))
        if response.status_code == httpx.codes.TOO_MANY_REQUESTS:
            raise RateLimited("429", retry_after(response.headers.get("Retry-After", "")))
        # Some providers send a JSON-RPC error, which says more, under an HTTP error status.
        if not response.is_success and b'"jsonrpc"' not in response.content:
            raise HttpError(self._named, response.status_code)
        return response.content

    async def close(self) -> None:
        await self._client.aclose()
