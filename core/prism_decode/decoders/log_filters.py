"""The eth_getLogs filters that find every log from which decoders could make a row."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from prism_decode.abi.read import Abi
from prism_decode.decoders.running import Decoders, Edition

MAX_CHOICES = 1000
"""Geth's limit on a filter's addresses, and on its topics in one place."""


class LogFilter(NamedTuple):
    addresses: tuple[str, ...]
    topics: tuple[str, ...]
    """First topics. With none, as with no addresses, any will do."""

    @property
    def params(self) -> dict[str, Any]:
        """As eth_getLogs takes them, beside the blocks."""
        wanted: dict[str, Any] = {"address": list(self.addresses)} if self.addresses else {}
        return wanted | ({"topics": [list(self.topics)]} if self.topics else {})


def log_filters(decoders: Decoders, chain_id: int) -> list[LogFilter]:
    """A log can match several. A factory's children change with any block, so go by topic alone."""
    anywhere, by_topics = set[str](), defaultdict[frozenset[str], set[str]](set)
    for edition in own.editions if (own := decoders.on(chain_id)) else ():
        if (topics := first_topics(edition)) is None:
            continue
        if edition.plan.addresses:
            by_topics[topics].update(edition.plan.addresses)
        else:
            anywhere |= topics
    filters = list(filters_of((), anywhere)) if anywhere else []
    for topics, addresses in by_topics.items():
        if not topics or topics - anywhere:
            filters += filters_of(addresses, topics - anywhere)
    return filters


def first_topics(edition: Edition) -> frozenset[str] | None:
    """Empty if a log with any can give a row, as for an anonymous event. None if no log can."""
    if not isinstance(abi := edition.interface, Abi):
        return None
    if edition.plan.addresses and not abi.anonymous.isdisjoint(edition.tables):
        return frozenset()
    named = edition.tables.keys() - abi.anonymous
    return frozenset(abi.readers[layout].topic0 for layout in named) or None


def filters_of(addresses: Iterable[str], topics: Iterable[str]) -> Iterator[LogFilter]:
    """As few as a node takes. No log matches two of them."""
    choices = _in_parts(sorted(topics))
    return (LogFilter(some, first) for some in _in_parts(sorted(addresses)) for first in choices)


def _in_parts(choices: Sequence[str]) -> list[tuple[str, ...]]:
    starts = range(0, len(choices) or 1, MAX_CHOICES)
    return [tuple(choices[start : start + MAX_CHOICES]) for start in starts]
