"""Makes one signed request, to an address that is allowed, in bounded time and memory."""

import asyncio
import socket
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from prism_core import __version__
from prism_domain.events.webhooks.listing import Attempt
from prism_domain.events.webhooks.signing import signed_headers
from prism_notifier.delivery.policy import PATIENCE
from prism_runtime.logs import describe
from prism_runtime.retry import retry_after
from prism_runtime.settings.reach import Reach

REPLY_SECONDS = 15
CONNECTIONS = 32
_BODY_SECONDS, _BODY_BYTES = 1, 2**16  # a short body is read, only to keep the connection
_HEADERS = {"content-type": "application/json", "user-agent": f"prism/{__version__}"}


class Outcome(NamedTuple):
    attempt: Attempt
    retry_after: float


class _Refused(OSError):
    pass


class Endpoint:
    """Its connections are its own, so it takes none from another."""

    connections = CONNECTIONS

    def __init__(self, url: str, reach: Reach) -> None:
        self._url, self._reach = URL(url, encoded=True), reach
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=CONNECTIONS, socket_factory=self._socket),
            timeout=aiohttp.ClientTimeout(),
            headers=_HEADERS,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )

    def _socket(self, target: tuple[Any, Any, int, str, tuple[Any, ...]]) -> socket.socket:
        """Here, since a name can resolve to something else a moment after any earlier check."""
        family, kind, protocol, _, (address, *_) = target
        if refusal := self._reach.refusal(str(self._url.raw_host), address):
            raise _Refused(0, refusal)
        return socket.socket(family, kind, protocol)

    async def post(self, secrets: list[str], event_id: str, body: bytes) -> Outcome:
        at, began = datetime.now(UTC), time.monotonic()
        headers = signed_headers(secrets, event_id, int(at.timestamp()), body)
        status, error, wait = None, None, 0.0
        try:
            async with asyncio.timeout(REPLY_SECONDS):
                reply = await self._session.post(
                    self._url, data=body, headers=headers, allow_redirects=False
                )
        except TimeoutError:
            error = f"no reply within {REPLY_SECONDS} s"
        except (aiohttp.ClientError, OSError, ValueError) as failure:
            error = _explained(failure)
        else:
            status = reply.status
            if status >= 300:
                wait = retry_after(reply.headers.get("retry-after", ""), PATIENCE.total_seconds())
            await _let_go(reply)
        took = round((time.monotonic() - began) * 1000)
        return Outcome(Attempt(at=at, status=status, error=error, duration_ms=took), wait)

    async def close(self) -> None:
        await self._session.close()


async def _let_go(reply: aiohttp.ClientResponse) -> None:
    if not reply.content.is_eof():
        with suppress(TimeoutError, EOFError, aiohttp.ClientError):
            async with asyncio.timeout(_BODY_SECONDS):
                await reply.content.readexactly(_BODY_BYTES)
    reply.close()


def _explained(failure: Exception) -> str:
    """Never the URL, which can hold a key, nor what a server that speaks no HTTP has said."""
    if isinstance(failure, aiohttp.ClientConnectorCertificateError):
        return describe(failure.certificate_error)
    if isinstance(failure, aiohttp.ClientConnectorError):
        cause = failure.os_error
        return describe(OSError(cause.strerror) if cause.strerror else cause)
    if isinstance(failure, aiohttp.InvalidURL):
        return "the URL's host is no valid name, and no address in its usual form"
    if isinstance(failure, aiohttp.ClientResponseError):
        return "the reply is not HTTP"
    if isinstance(failure, aiohttp.ServerDisconnectedError | OSError):
        return "the connection was closed before a reply"
    return type(failure).__name__
