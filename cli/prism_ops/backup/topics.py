"""Compares Kafka with a backup. Blocks name their rules by number, so both must agree on those."""

from collections.abc import Iterator
from typing import Any

from prism_core import topics
from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import ControlRecord, Position
from prism_domain.journal import read_journal
from prism_domain.watchlist.control_topic import control_records
from prism_runtime.kafka.clients import Cluster
from prism_runtime.settings import Settings


def _has(settings: Settings, topic: topics.Topic[Any]) -> bool:
    return topic.name(settings.topic_prefix) in Cluster(settings).topics()


def held_rules(settings: Settings, after: int = 0) -> Iterator[ControlRecord]:
    return control_records(settings, after) if _has(settings, topics.CONTROL) else iter(())


def rules_after(settings: Settings, version: int, stored: bytes | None) -> list[ControlRecord]:
    """Those that follow a version, of which the tables hold this record."""
    records = held_rules(settings, max(version - 1, 0))
    if stored is not None and next(records, None) != ControlRecord.FromString(stored):
        raise PrismError(f"Kafka does not have version {version} of the tables' rules")
    return list(records)


def held_positions(settings: Settings) -> list[Position]:
    entries = read_journal(settings).values() if _has(settings, topics.JOURNAL) else ()
    return [entry.position for entry in entries if entry.HasField("position")]
