"""Brings into the log what would bypass it: warnings, crashes and, for JSON, plain prints."""

import io
import logging
import os
import sys
import threading
from collections.abc import Sequence
from typing import TextIO

from prism_runtime.logs import json_line, start_logging

_ONLY_LOG = {
    *("ingest", "refractor", "writer", "history", "reconciler", "notifier", "api"),
    *("migrate", "up", "demo"),
}
"""Every other command's standard output is its result, and stays as it is."""

log = logging.getLogger(__name__)


class _JsonLines(io.TextIOBase):
    """Stands in for a standard stream, and writes a record for each finished piece of text."""

    encoding, errors = "utf-8", "strict"

    def __init__(self, stream: TextIO, name: str, level: str) -> None:
        self._stream, self._name, self._level = stream, name, level
        self._unfinished = ""
        self._lock = threading.RLock()

    def fileno(self) -> int:
        return self._stream.fileno()

    def write(self, text: str) -> int:
        with self._lock:
            self._unfinished += text
            if text.endswith("\n"):
                message, self._unfinished = self._unfinished.strip(), ""
                if message:
                    self._stream.write(json_line(self._level, self._name, message) + "\n")
                    self._stream.flush()
        return len(text)


def capture_output(arguments: Sequence[str]) -> None:
    command = arguments[0] if arguments else "prism"
    # Not through the settings: the line that names a bad one must be JSON too.
    chosen = {name.upper(): value for name, value in os.environ.items()}.get("LOG_FORMAT", "")
    as_json = chosen.strip().strip("'\"").lower() == "json"
    start_logging(command, as_json)
    logging.captureWarnings(True)
    threading.excepthook = _thread_crashed
    sys.unraisablehook = _ignored
    if as_json:
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its C core writes text past Python
        sys.stderr = _JsonLines(sys.stderr, "stderr", "WARNING")
        if command in _ONLY_LOG and "--help" not in arguments:
            sys.stdout = _JsonLines(sys.stdout, "stdout", "INFO")


def _thread_crashed(crash: threading.ExceptHookArgs) -> None:
    if crash.exc_type is not SystemExit:
        name = crash.thread and crash.thread.name
        log.critical("the thread %s crashed", name, exc_info=crash.exc_value)


def _ignored(error: "sys.UnraisableHookArgs") -> None:
    log.warning("%s", error.err_msg or "Exception ignored", exc_info=error.exc_value)
