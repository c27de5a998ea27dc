"""How fast one endpoint is asked: within the user's cap, and not at all while it says to wait."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from prism_nodes.errors import RateLimited
from prism_runtime.logs import describe
from prism_runtime.retry import Retry

T = TypeVar("T")

PATIENCE_SECONDS = 15
_PAUSES = Retry(1, 30)
_WARN_EVERY = 60

log = logging.getLogger(__name__)


class Pace:
    def __init__(self, server: str, per_second: float = 0) -> None:
        self._server, self.per_second = server, per_second
        self._next_turn = self._not_before = 0.0
        self._warned_at = float(-_WARN_EVERY)
        self._pauses, self._reason = 0, ""
        self.budget: Pace | None = None
        """A cap that it shares with other endpoints."""
        self.can_leave: Callable[[], bool] = lambda: False
        """Whether another provider could answer, so that waiting out a pause is not worth it."""

    @property
    def problem(self) -> str | None:
        """From a second refusal in a row, or a long pause, until a request gets through."""
        lasting = self._pauses > 1 or self._not_before - time.monotonic() > PATIENCE_SECONDS
        return self._reason if lasting else None

    @property
    def backlog(self) -> float:
        """Seconds that a call would wait for its turn under the cap."""
        return max(self._next_turn - time.monotonic(), 0)

    async def run(self, calls: int, attempt: Callable[[], Awaitable[T]]) -> T:
        """Tries again after each pause, and raises RateLimited once that has taken too long."""
        deadline = 0.0
        while True:
            while (wait := self._not_before - time.monotonic()) > 0:
                deadline = deadline or time.monotonic() + PATIENCE_SECONDS
                if self.can_leave() or self._not_before > deadline:
                    raise RateLimited(self._reason, wait)
                await asyncio.sleep(wait)
            for cap in filter(None, (self.budget, self)):
                await cap.take_turn(calls)
            try:
                result = await attempt()
            except RateLimited as limit:
                self.pause(limit)
            else:
                self._pauses = 0
                return result

    async def take_turn(self, calls: int) -> None:
        if self.per_second:
            now = time.monotonic()
            turn = max(self._next_turn, now)
            self._next_turn = turn + calls / self.per_second
            await asyncio.sleep(turn - now)

    def pause(self, limit: RateLimited) -> None:
        """Requests that were under way together share one pause."""
        now = time.monotonic()
        seconds = limit.seconds
        if now >= self._not_before:
            seconds, self._pauses = seconds or _PAUSES.delay(self._pauses), self._pauses + 1
        self._not_before = max(self._not_before, now + seconds)
        self._reason = f"{self._server} limits our rate ({describe(limit)})"
        if now - self._warned_at >= _WARN_EVERY:
            self._warned_at = now
            log.warning("%s; waiting %.4g s", self._reason, seconds)
