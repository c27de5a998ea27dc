"""The first step of every command that uses Kafka or PostgreSQL."""

import signal
import sys

from prism_runtime.logs import configure_logging
from prism_runtime.settings import Settings, find_settings


def begin(command: str) -> Settings:
    settings = find_settings()
    configure_logging(settings, command)
    return settings


def exit_on_signals() -> None:
    """By an exception, so that a file's draft is removed."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, lambda received, _: sys.exit(128 + received))
