"""Waits that give up, with a reason, once what they watch has stood still."""

import asyncio
import time

from prism_core.errors import PrismError

SECONDS = 60
PIPELINE = "are the refractor and the writer running?"


class Patience:
    def __init__(self) -> None:
        self._since = time.monotonic()
        self._seen: object = None

    async def wait(self, seen: object, complaint: str) -> None:
        if seen != self._seen:
            self._seen, self._since = seen, time.monotonic()
        elif time.monotonic() - self._since > SECONDS:
            raise PrismError(complaint)
        await asyncio.sleep(0.1)
