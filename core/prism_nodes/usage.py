"""Counts what each endpoint is asked and what it sends, which is what providers charge for."""

from collections import Counter

from prism_runtime import metrics
from prism_runtime.logs import public_url

# By whole URL, so that `prism doctor` can tell two keys of one provider apart. Never shown.
calls_to: Counter[str] = Counter()
bytes_from: Counter[str] = Counter()


def count_calls(url: str, method: str, calls: int = 1) -> None:
    calls_to[url] += calls
    metrics.ENDPOINT_CALLS.labels(public_url(url), method).inc(calls)


def count_bytes(url: str, size: int) -> None:
    """Of a reply or a stream's message, once it is decompressed."""
    bytes_from[url] += size
    metrics.ENDPOINT_BYTES.labels(public_url(url)).inc(size)
