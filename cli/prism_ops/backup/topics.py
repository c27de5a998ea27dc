"""Compares Kafka with a backup. Blocks name their rules by number, so both must agree on those."""

from collections.abc import Iterator
from typing import Any

from confluent_kafka import TopicCollection, TopicPartition

from prism_core import topics
from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import ControlRecord, Position
from prism_domain.journal import read_journal
from prism_domain.watchlist.control_topic import control_records
from prism_runtime.kafka.clients import TIMEOUT, Cluster
from prism_runtime.kafka.offsets import EARLIEST, offsets_at
from prism_runtime.postgres.connection import Connection
from prism_runtime.settings import Settings
from prism_writer.consumed import save_consumed

_NOTED = "SELECT topic, partition FROM consumed"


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


def rewind_unnoted(connection: Connection, settings: Settings) -> None:
    """Where the tables note no offset, as 0.1.0's do not, the writers read all that Kafka holds.

    Their groups' own offsets would pass over whatever came since the backup.
    """
    cluster = Cluster(settings)
    known, noted = cluster.topics(), set(connection.execute(_NOTED))
    written = {topic.name(settings.topic_prefix) for topic in (*topics.WRITTEN, topics.JOURNAL)}
    places = {(name, n) for name in written & known.keys() for n in known[name].partitions}
    if unnoted := [TopicPartition(*place) for place in places - noted]:
        names = TopicCollection(list({partition.topic for partition in unnoted}))
        replies = cluster.admin.describe_topics(names, request_timeout=TIMEOUT)
        ids = {name: str(reply.result().topic_id) for name, reply in replies.items()}
        first = offsets_at(EARLIEST, cluster.admin, unnoted, TIMEOUT)
        save_consumed(connection, {(p.topic, p.partition): at for p, at in first.items()}, ids)
