"""Logging that keeps secrets out and other people's text inert."""

import logging
import re
from collections.abc import Iterator
from urllib.parse import parse_qsl, unquote, urlsplit

from prism_core.settings import Settings

_SHORTEST_SECRET = 6  # hiding anything shorter would garble ordinary words
_secrets: set[str] = set()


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
            yield value
        elif name.endswith("_url"):
            yield from re.findall(r"://[^/:@]*:(.+)@", value)
            yield from re.findall(r"password=([^&]+)", value)
        elif name.endswith("_endpoint"):
            parts = urlsplit(value)
            yield from (parts.username or "", parts.password or "", parts.query)
            yield from (item for _, item in parse_qsl(parts.query))
            yield from (segment for segment in parts.path.split("/") if len(segment) >= 12)


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return inert(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


def configure_logging(settings: Settings, service: str) -> None:
    for secret in _secrets_in(settings):
        _secrets.update(s for s in (secret, unquote(secret)) if len(s) >= _SHORTEST_SECRET)
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(f"%(asctime)s %(levelname)s {service}: %(message)s", "%X"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("api", "cli", "core", "ingest", "refractor", "writer"):
        logging.getLogger(f"prism_{package}").setLevel(logging.INFO)
