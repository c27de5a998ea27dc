"""Creates the topics, and measures how far behind their readers are."""

import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec, TopicMetadata  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from prism_core import topics
from prism_core.kafka import TIMEOUT, client_config, consumer_config, group_id
from prism_core.settings import Settings
from prism_core.topics import Topic

_EARLIEST, _LATEST = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]


def create_topics(settings: Settings) -> None:
    """Safe to repeat and to run twice at once."""
    admin = AdminClient(client_config(settings))
    existing = admin.list_topics(timeout=TIMEOUT).topics
    wanted = [t for t in topics.TOPICS if t.name(settings.topic_prefix) not in existing]
    if not wanted:
        return
    for future in admin.create_topics([_new_topic(settings, t) for t in wanted]).values():
        try:
            future.result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise
    _wait_for_leaders(admin, settings, wanted)


def _wait_for_leaders(admin: AdminClient, settings: Settings, new: list[Topic[Any]]) -> None:
    """Creation returns before the brokers serve the partitions."""
    deadline = time.monotonic() + 6 * TIMEOUT
    while True:
        try:
            known = admin.list_topics(timeout=TIMEOUT).topics
            ends = {p: _LATEST for topic in new for p in _partitions(known, settings, topic)}
            for end in admin.list_offsets(ends, request_timeout=TIMEOUT).values():
                end.result()
            return
        except KafkaException:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def _partitions(
    known: Mapping[str, TopicMetadata], settings: Settings, topic: Topic[Any]
) -> list[TopicPartition]:
    name = topic.name(settings.topic_prefix)
    if name not in known or not known[name].partitions:
        raise KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART, f"no topic {name}"))
    return [TopicPartition(name, number) for number in known[name].partitions]


def _new_topic(settings: Settings, topic: Topic[Any]) -> NewTopic:
    config = {"cleanup.policy": "delete"}
    if topic is topics.JOURNAL:
        # Ingest reads the journal whole at start, and compaction skips the open segment.
        config = {"cleanup.policy": "compact", "segment.bytes": str(8 << 20)}
    partitions = settings.kafka_partitions if topic.family else 1
    return NewTopic(topic.name(settings.topic_prefix), partitions, config=config)


def lag(settings: Settings, topic: Topic[Any]) -> int:
    return lags(AdminClient(client_config(settings)), settings, [topic])[topic]


def lags(
    admin: AdminClient, settings: Settings, wanted: Iterable[Topic[Any]]
) -> dict[Topic[Any], int]:
    """How many messages of each topic Prism's own consumer group has not finished."""
    known = admin.list_topics(timeout=TIMEOUT).topics
    partitions = {topic: _partitions(known, settings, topic) for topic in wanted}
    every = [partition for some in partitions.values() for partition in some]
    low, high = (
        {p: reply.result().offset for p, reply in replies.items()}
        for end in (_EARLIEST, _LATEST)
        for replies in [admin.list_offsets(dict.fromkeys(every, end), request_timeout=TIMEOUT)]
    )
    behind = dict.fromkeys(partitions, 0)
    for topic, some in partitions.items():
        if any(high[p] > low[p] for p in some):
            # The admin client's call for this crashes the process while a coordinator is moving.
            with closing(Consumer(consumer_config(settings, group_id(settings, topic)))) as group:
                committed = group.committed(some, TIMEOUT)
            behind[topic] = sum(max(high[p] - max(p.offset, low[p]), 0) for p in committed)
    admin.poll(0)  # empties its queue of log lines
    return behind
