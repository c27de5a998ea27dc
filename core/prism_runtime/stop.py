"""The order to stop, which ends every kind of wait."""

import asyncio
import os
import threading


class Stop(threading.Event):
    """It is never cleared."""

    def __init__(self) -> None:
        super().__init__()
        self._followers: set[threading.Event] = set()
        self._read, self._write = os.pipe()

    def set(self) -> None:
        if not self.is_set():
            super().set()
            os.write(self._write, b"!")
        for follower in list(self._followers):
            follower.set()

    def fileno(self) -> int:
        """Readable once it is set."""
        return self._read

    def future(self) -> asyncio.Future[None]:
        """Each has a descriptor of its own, since a loop keeps one reader for each."""
        loop, own = asyncio.get_running_loop(), os.dup(self._read)
        future: asyncio.Future[None] = loop.create_future()

        def stopped() -> None:
            loop.remove_reader(own)
            os.close(own)
            if not future.done():
                future.set_result(None)

        loop.add_reader(own, stopped)
        return future

    def wait_for(self, woken: threading.Event, seconds: float | None = None) -> bool:
        """Returns whether that was set, and not for stopping. It can then be set again."""
        self._followers.add(woken)
        was_set = not self.is_set() and woken.wait(seconds)
        woken.clear()
        return was_set and not self.is_set()
