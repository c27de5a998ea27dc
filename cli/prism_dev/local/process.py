"""A child process that cannot outlive this one."""

import atexit
import signal
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from prism_core.errors import PrismError
from prism_dev.local import reaper

START_SECONDS = 600  # recovery after a crash reads whole log segments

FEW_ARENAS = {"MALLOC_ARENA_MAX": "2"}
"""By default glibc keeps free memory apart for most threads."""


@cache
def _reaper() -> "subprocess.Popen[bytes]":
    process = subprocess.Popen(
        [sys.executable, "-I", "-S", reaper.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )
    atexit.register(process.communicate)
    return process


def _tell_reaper(pid: int, number: int) -> None:
    pipe = _reaper().stdin
    assert pipe
    try:
        pipe.write(f"{pid} {number}\n".encode())
    except BrokenPipeError:  # somebody killed it; an orderly stop does not need it
        _reaper.cache_clear()


class Process:
    """Runs in a session of its own, so that Ctrl-C reaches only the parent, which sets the order.

    Output goes to `log` if given, and the previous log is kept beside it.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path | None = None,
        stop_signal: signal.Signals = signal.SIGTERM,
        **options: Any,
    ) -> None:
        self._log, self._stop_signal = log, stop_signal
        if log and log.exists():
            log.replace(log.with_suffix(".previous.log"))
        _reaper()
        output = log.open("wb") if log else None
        try:
            self._popen = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **options,
            )
        finally:
            if output:
                output.close()
        self.pid = self._popen.pid
        _tell_reaper(self.pid, stop_signal)

    @property
    def exit_code(self) -> int | None:
        """None while it runs."""
        if self._popen.returncode is None and self._popen.poll() is not None:
            _tell_reaper(self.pid, 0)  # the id may now be given to a stranger
        return self._popen.returncode

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.exit_code is None and time.monotonic() < deadline:
            time.sleep(0.02)
        return self.exit_code is not None

    def finish(self, what: str) -> None:
        """Waits for a one-off command to succeed."""
        try:
            self.wait(float("inf"))
        finally:
            self.kill()
        if self.exit_code:
            raise self._failure(f"{what} failed")

    def wait_until(self, answers: Callable[[], bool], name: str) -> None:
        """Waits for a server to start."""
        deadline = time.monotonic() + START_SECONDS
        while not answers():
            if self.wait(0.1) or time.monotonic() > deadline:
                self.kill()
                raise self._failure(f"{name} did not start")

    def stop(self, seconds: float) -> None:
        if self.exit_code is None:
            self._popen.send_signal(self._stop_signal)
            if not self.wait(seconds):
                self.kill()

    def kill(self) -> None:
        """With its descendants, which in PostgreSQL leave the process group."""
        if self.exit_code is None:
            family = []
            with suppress(psutil.NoSuchProcess):
                root = psutil.Process(self.pid)
                family = [root, *root.children(recursive=True)]
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            self._popen.wait()
        _tell_reaper(self.pid, 0)

    def keep_log(self) -> None:
        """Renaming needs no room on the disk."""
        if self._log and self._log.exists():
            self._log.replace(self._log.with_suffix(".failure.log"))

    def _failure(self, what: str) -> PrismError:
        lines = self._log.read_text(errors="replace").splitlines() if self._log else []
        causes = [line for line in lines if any(w in line for w in ("ERROR", "FATAL", "Exception"))]
        return PrismError(f"{what} (see {self._log}): {' '.join(causes[:2] or lines[-2:])}")


class Member(ABC):
    """What `prism up` keeps running: a server or a service. A restart replaces its process."""

    name: str
    _process: Process | None = None
    _stop_seconds = 30

    @abstractmethod
    def start(self) -> None: ...

    @property
    def exit_code(self) -> int | None:
        return self._process.exit_code if self._process else None

    @property
    def running(self) -> bool:
        return self._process is not None and self.exit_code is None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process and self.running else None

    def stop(self) -> None:
        if self._process:
            self._process.stop(self._stop_seconds)

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    def keep_log(self) -> None:
        if self._process:
            self._process.keep_log()
