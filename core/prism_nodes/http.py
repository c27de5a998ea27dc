"""JSON-RPC over HTTP."""

import sys
from importlib.util import find_spec
from typing import Any

import httpx

from prism_nodes.errors import HttpError, RateLimited, SourceError
from prism_nodes.rpc import Reply, Rpc, parse, request
from prism_runtime.logs import describe
from prism_runtime.retry import retry_after

# httpcore imports this optional package four times a request, and each failure searches the disk.
if "sniffio" not in sys.modules and not find_spec("sniffio"):
    sys.modules["sniffio"] = None  # type: ignore[assignment]


class HttpRpc(Rpc):
    def __init__(self, url: str, per_second: float = 0, hint: str = "") -> None:
        """`hint` is added to an error that says that the URL may be wrong."""
        super().__init__(url, per_second)
        self._client = httpx.AsyncClient(timeout=httpx.Timeout(60, connect=15))
        self._named = self.server + hint

    async def _exchange(self, method: str, each: list[list[Any]]) -> list[Reply]:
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
        if response.status_code == httpx.codes.TOO_MANY_REQUESTS:
            raise RateLimited("429", retry_after(response.headers.get("Retry-After", "")))
        # Some providers send a JSON-RPC error, which says more, under an HTTP error status.
        if not response.is_success and b'"jsonrpc"' not in response.content:
            raise HttpError(self._named, response.status_code)
        return response.content

    async def close(self) -> None:
        await self._client.aclose()
