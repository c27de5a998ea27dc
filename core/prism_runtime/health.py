"""Liveness (no loop is stuck) and readiness (nothing that the service needs is away)."""

import logging
import math
import threading
import time

KAFKA = "Kafka"
SILENT_SECONDS = 10
"""After this long with no report, or no progress, a stage counts as stopped."""

log = logging.getLogger(__name__)

_CALL_SECONDS = 15
"""A call to a server that is away may wait this long for its time-out."""


class Health:
    def __init__(self, liveness_seconds: float) -> None:
        self._limit = liveness_seconds
        self._beats: dict[str, float] = {}
        self._causes: dict[str, str] = {}
        self._tolerated: set[str] = set()
        self._away: dict[str, dict[str, str]] = {}
        self._lock = threading.Lock()
        self.started = False
        self.database: object = None
        """The run of PostgreSQL that this process first met, and whose contents it remembers."""
        self.database_replaced = False

    def beat(self, loop: str, rest: float = 0) -> None:
        """A loop calls this whenever it makes progress. It may then be silent for `rest` s."""
        self._beats[loop] = time.monotonic() + rest
        self._causes.pop(loop, None)
        self._tolerated.discard(loop)

    def failed(self, loop: str, cause: str, restart: bool = True) -> None:
        """A loop calls this in place of `beat` when its turn achieved nothing.

        Without `restart` it shows in the status alone, and liveness holds.
        """
        now = time.monotonic()
        self._beats[loop] = min(self._beats.get(loop, now), now)
        self._causes[loop] = cause
        if not restart:
            self._tolerated.add(loop)

    def ended(self, service: str, cause: str) -> None:
        """It is never ready again, but is no reason to restart the others in its process."""
        self._limit = math.inf
        with self._lock:
            self._away[service] = {"": cause}

    def waits_for_kafka(self, loop: str, cause: object = "Kafka does not confirm") -> None:
        """That is a sign of life only while the service's own watch cannot reach Kafka either."""
        if self.why(KAFKA):
            self.beat(loop)
        else:
            self.failed(loop, str(cause))

    def stuck(self, seconds: float | None = None) -> list[str]:
        """By default, those that fail liveness."""
        limit = seconds or self._limit + (_CALL_SECONDS if self._away else 0)
        oldest = time.monotonic() - limit
        late = [loop for loop, beat in list(self._beats.items()) if beat < oldest]
        return late if seconds else [loop for loop in late if loop not in self._tolerated]

    def standstill(self) -> str | None:
        """For the status and the log: the loops that have made no progress lately, and why."""
        causes = {loop: self._causes.get(loop) for loop in self.stuck(SILENT_SECONDS)}
        named = (f"{loop} ({cause})" if cause else loop for loop, cause in causes.items())
        return f"it is stuck at {', '.join(named)}" if causes else None

    def lost(self, dependency: str, reason: str, by: str = "") -> None:
        """Says so once, however many loops (`by`) notice and however often they retry."""
        with self._lock:
            if dependency not in self._away:
                log.warning("%s is unavailable, retrying until it is back: %s", dependency, reason)
            self._away.setdefault(dependency, {})[by] = reason

    def found(self, dependency: str, by: str = "") -> None:
        with self._lock:
            if dependency in self._away:
                self._away[dependency].pop(by, None)
                if not self._away[dependency]:
                    del self._away[dependency]
                    log.info("%s is available", dependency)

    def why(self, dependency: str, by: str | None = "") -> str | None:
        """With None, as any loop found it."""
        with self._lock:
            reasons = self._away.get(dependency, {})
            return next(iter(reasons.values()), None) if by is None else reasons.get(by)

    def unready(self) -> list[str]:
        return [f"{dependency} is unavailable" for dependency in self.away()]

    def away(self) -> list[str]:
        with self._lock:
            return sorted(self._away)
