"""How far the tables have taken in each topic, kept in the database itself.

The group's offsets in Kafka stay ahead when PostgreSQL is restored or fails over. These go back
with the rows, so a writer reads again whatever the tables have lost.
"""

from collections.abc import Collection, Mapping
from contextlib import closing

from confluent_kafka import Consumer, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from prism_core import topics
from prism_runtime.kafka.clients import TIMEOUT, Cluster, admin_client, consumer_config
from prism_runtime.kafka.consume_loop import Place, committed
from prism_runtime.kafka.offsets import EARLIEST, LATEST, offsets_at
from prism_runtime.postgres.connection import Connection
from prism_runtime.settings import Settings

_READ = "SELECT topic, partition, topic_id, next_offset FROM consumed WHERE topic = ANY(%s)"
_SAVE = """
INSERT INTO consumed SELECT * FROM unnest(%s::text[], %s::int[], %s::text[], %s::int8[])
ON CONFLICT (topic, partition)
DO UPDATE SET topic_id = excluded.topic_id, next_offset = excluded.next_offset
"""


def read_consumed(connection: Connection, topic_ids: Mapping[str, str]) -> dict[Place, int]:
    """Of a topic that was made anew, nothing has been read."""
    rows = connection.execute(_READ, [list(topic_ids)])
    return {(name, n): offset if id_ == topic_ids[name] else 0 for name, n, id_, offset in rows}


def released_offsets(settings: Settings, places: Collection[Place]) -> dict[Place, int]:
    """How far a release's writers came. They noted nothing, and had a group for each topic."""
    found: dict[Place, int] = {}
    for topic in topics.TOPICS:
        if own := [place for place in places if place[0] == topic.name(settings.topic_prefix)]:
            group = f"{settings.topic_prefix}.writer.{topic.label}"
            with closing(Consumer(consumer_config(settings, group))) as consumer:
                found |= {place: at or 0 for place, at in committed(consumer, own).items()}
    return found


def save_consumed(
    connection: Connection, offsets: Mapping[Place, int], topic_ids: Mapping[str, str]
) -> None:
    """Only after the rows before these offsets have been committed."""
    rows = [(name, n, topic_ids[name], offset) for (name, n), offset in sorted(offsets.items())]
    if rows:
        connection.execute(_SAVE, list(map(list, zip(*rows, strict=True))))


def note_empty_partitions(connection: Connection, settings: Settings) -> None:
    """A backup may precede the first writer."""
    ends, ids = _offsets(LATEST, admin_client(settings), _written(settings))
    save_consumed(connection, {place: 0 for place, end in ends.items() if not end}, ids)


def rewind_unnoted(connection: Connection, settings: Settings) -> None:
    """Where the tables note no offset, as 0.1.0's do not, the writers read all that Kafka holds.

    Their groups' own offsets would pass over whatever came since the backup.
    """
    cluster = Cluster(settings)
    if names := _written(settings) & cluster.topics().keys():
        first, ids = _offsets(EARLIEST, cluster.admin, names)
        noted = set(connection.execute("SELECT topic, partition FROM consumed"))
        save_consumed(connection, {p: at for p, at in first.items() if p not in noted}, ids)


def _written(settings: Settings) -> set[str]:
    return {topic.name(settings.topic_prefix) for topic in (*topics.WRITTEN, topics.JOURNAL)}


def _offsets(
    end: OffsetSpec, admin: AdminClient, names: set[str]
) -> tuple[dict[Place, int], dict[str, str]]:
    """One end of each of these topics' partitions, and the topics' ids."""
    replies = admin.describe_topics(TopicCollection(list(names)), request_timeout=TIMEOUT)
    found = {name: reply.result() for name, reply in replies.items()}
    every = [TopicPartition(name, p.id) for name in found for p in found[name].partitions]
    return (
        {(p.topic, p.partition): at for p, at in offsets_at(end, admin, every, TIMEOUT).items()},
        {name: str(topic.topic_id) for name, topic in found.items()},
    )
