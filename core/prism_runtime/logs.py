"""Logging, as text or JSON, that keeps secrets out and other people's text inert."""

import json
import logging
import re
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote, urlsplit

from prism_runtime.settings import Settings

_PACKAGES = (
    *("api", "cli", "core", "dev", "domain", "history", "ingest", "nodes"),
    *("notifier", "ops", "reconciler", "refractor", "runtime", "writer"),
)
_SHORTEST_SECRET = 6  # hiding anything shorter would garble ordinary words
_secrets: set[str] = set()
_json_service: str | None = None
"""The service's name, while logs are JSON."""


def inert(text: str) -> str:
    """Spells out whatever a terminal would act on: escapes, line breaks, direction marks."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def public_url(url: str) -> str:
    """Scheme, host and port alone: providers put keys in the path and in the query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def redact(text: str) -> str:
    text = re.sub(r"(://[^/\s:@]*):[^\s/]+@", r"\1:***@", text)
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def describe(error: BaseException) -> str:
    """An error as one short line that is safe to log, store and serve."""
    text = " ".join(redact(str(error)).split()) or type(error).__name__
    return inert(text)[:500]


def _secrets_in(settings: Settings) -> Iterator[str]:
    for name, value in settings:
        if not isinstance(value, str):
            continue
        if name.endswith(("_token", "_password")):
            yield from (value, *re.split(r"[,\s]+", value))
        elif name.endswith("_keys"):
            yield from value.split(",")
        elif name.endswith("_url"):
            yield from re.findall(r"://[^/:@]*:(.+)@", value)
            yield from re.findall(r"password=([^&]+)", value)
        elif name.endswith("_endpoint"):
            for parts in map(urlsplit, value.split()):
                yield from (parts.username or "", parts.password or "", parts.query)
                yield from (item for _, item in parse_qsl(parts.query))
                yield from (segment for segment in parts.path.split("/") if len(segment) >= 12)


def _spellings(secret: str) -> set[str]:
    """A message may quote a value with `repr` or as JSON, which escape some characters."""
    plain = {secret, unquote(secret)}
    return plain | {quote(text)[1:-1] for text in plain for quote in (repr, json.dumps)}


def _safe_lines(text: str) -> str:
    return "\n".join(map(inert, redact(text).split("\n")))


def _speaker(service: str, logger: str) -> str:
    """Of services that share a process, such as `writer+notifier`, the one that logs, if known."""
    own = (name for name in service.split("+") if logger.startswith(f"prism_{name}"))
    return next(own, service)


def logs_are_json() -> bool:
    return _json_service is not None


def json_line(level: str, logger: str, message: str, exception: str | None = None) -> str:
    """Made safe before it is encoded, so that it is also safe once a reader has decoded it."""
    fields = {
        "time": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "level": level,
        "service": _speaker(_json_service or "", logger),
        "logger": logger,
        "message": inert(redact(message)),
        "exception": exception and _safe_lines(exception),
    }
    return json.dumps(fields)


class _Formatter(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage().rstrip("\n")
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if logs_are_json():
            return json_line(record.levelname, record.name, message, trace)
        speaker = _speaker(self._service, record.name)
        start = f"{self.formatTime(record, '%X')} {record.levelname} {speaker}"
        line = f"{start}: {inert(redact(message))}"
        return f"{line}\n{_safe_lines(trace)}" if trace else line


def start_logging(service: str, as_json: bool) -> None:
    """Needs no settings, so that a bad one can be reported too."""
    global _json_service
    _json_service = service if as_json else None
    # With JSON, the command has put a stream in sys.stderr that would encode each line again.
    handler = logging.StreamHandler(sys.__stderr__ if as_json else sys.stderr)
    handler.setFormatter(_Formatter(service))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in _PACKAGES:
        logging.getLogger(f"prism_{package}").setLevel(logging.INFO)


def configure_logging(settings: Settings, service: str) -> None:
    for secret in _secrets_in(settings):
        _secrets.update(text for text in _spellings(secret) if len(text) >= _SHORTEST_SECRET)
    start_logging(service, settings.log_format == "json")
