"""Records as Kafka takes them."""

from collections.abc import Sequence
from typing import Any

from prism_core.topic import Topic


class Packed:
    """Made as soon as a rule has run, so that a block's messages never fill the CPU's cache."""

    def __init__(self, key: bytes, value: bytes) -> None:
        self.key, self.value = key, value


def pack(topic: Topic[Any], message: Any) -> Any:
    return Packed(str(getattr(message, topic.key)).encode(), message.SerializeToString())


def in_rounds(records: Sequence[tuple[Topic[Any], Any]]) -> list[dict[Topic[Any], list[Packed]]]:
    """The manifests come second, so that none counts a record that Kafka may yet refuse."""
    rows: dict[Topic[Any], list[Packed]] = {}
    for topic, message in records:
        if topic not in rows:
            rows[topic] = []
        rows[topic].append(message if isinstance(message, Packed) else pack(topic, message))
    return [rows, {topic: rows.pop(topic) for topic in list(rows) if topic.kind == "blocks"}]
