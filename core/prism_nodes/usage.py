"""Counts what each endpoint is asked and what it sends, which is what providers charge for."""

from prism_runtime import metrics
from prism_runtime.logs import public_url


def count_calls(url: str, method: str, calls: int = 1) -> None:
    metrics.ENDPOINT_CALLS.labels(public_url(url), method).inc(calls)


def count_bytes(url: str, size: int) -> None:
    """Of a reply or a stream's message, once it is decompressed."""
    metrics.ENDPOINT_BYTES.labels(public_url(url)).inc(size)
