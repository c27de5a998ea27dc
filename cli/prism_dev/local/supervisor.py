"""Restarts what dies or hangs."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from prism_core.errors import FatalError, PrismError
from prism_dev.local.child import Child
from prism_dev.local.process import Member
from prism_runtime.health import SILENT_SECONDS
from prism_runtime.logs import describe
from prism_runtime.retry import Retry

_PROBE_SECONDS = 5

RESTART = Retry(0.5, 30)
STABLE_SECONDS = 60
"""A run this long resets the delay. A fatal error of ingest sooner than this ends `prism up`."""

log = logging.getLogger(__name__)


@dataclass
class _Watch:
    member: Member
    started: float
    failures: int = 0
    restart_at: float | None = None
    answered: float | None = None
    silent: bool = False


class Supervisor:
    """Watches members that have been started. The caller calls `check` again and again."""

    def __init__(self, members: Sequence[Member], liveness_seconds: float) -> None:
        self._began, self._liveness = time.monotonic(), liveness_seconds
        self._watches = [_Watch(member, self._began) for member in members]

    def check(self) -> None:
        for watch in list(self._watches):
            if watch.restart_at is not None:
                if time.monotonic() >= watch.restart_at:
                    self._restart(watch)
            elif not watch.member.running:
                self._died(watch)
            elif isinstance(watch.member, Child) and self._hangs(watch, watch.member):
                watch.member.kill()
                self._schedule(watch, "is stuck")

    def hold(self, members: Sequence[Member]) -> None:
        """Stops them until they are released."""
        for member in members:
            member.stop()
        for watch in (watch for watch in self._watches if watch.member in members):
            watch.restart_at = math.inf

    def release(self, members: Sequence[Member]) -> None:
        for watch in (watch for watch in self._watches if watch.member in members):
            watch.restart_at = 0

    def _hangs(self, watch: _Watch, child: Child) -> bool:
        """It says so itself, or it used to answer and has long been silent."""
        if watch.answered and time.monotonic() < watch.answered + min(
            _PROBE_SECONDS, self._liveness / 4
        ):
            return False
        status, now = child.probe("/health"), time.monotonic()
        if status is None:
            silence = now - (watch.answered or now)
            if silence > SILENT_SECONDS and not watch.silent:
                log.warning("%s has not answered for %.0f s", child.name, silence)
                watch.silent = True
            return silence > self._liveness
        watch.answered, watch.silent = now, False
        return status == 503

    def _died(self, watch: _Watch) -> None:
        member = watch.member
        if not isinstance(member, Child):
            if not watch.failures or time.monotonic() - watch.started >= STABLE_SECONDS:
                member.keep_log()  # failed starts would rotate it away
            self._schedule(watch, "ended")
        elif member.exit_code != FatalError.EXIT_CODE:
            self._schedule(watch, f"ended with code {member.exit_code}")
        elif member.feeds and time.monotonic() - self._began < STABLE_SECONDS:
            raise FatalError(f"{member.name} cannot run; its own message above says why")
        else:
            log.error("%s ended with an error that a restart cannot help; see above", member.name)
            self._watches.remove(watch)

    def _schedule(self, watch: _Watch, what: str) -> None:
        now = time.monotonic()
        if now - watch.started >= STABLE_SECONDS:
            watch.failures = 0
        delay = RESTART.delay(watch.failures)
        log.warning("%s %s; restarting it in %.1f s", watch.member.name, what, delay)
        watch.restart_at, watch.failures = now + delay, watch.failures + 1

    def _restart(self, watch: _Watch) -> None:
        watch.started, watch.restart_at, watch.answered = time.monotonic(), None, None
        try:
            watch.member.start()
        except (PrismError, OSError) as error:
            self._schedule(watch, f"could not start ({describe(error)})")
