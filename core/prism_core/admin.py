"""Creates the topics, and measures how far behind their readers are."""

from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from prism_core import topics
from prism_core.kafka import TIMEOUT, client_config, consumer_config, group_id, held_offsets
from prism_core.settings import Settings
from prism_core.topics import Topic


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


def _new_topic(settings: Settings, topic: Topic[Any]) -> NewTopic:
    config = {"cleanup.policy": "delete"}
    if topic is topics.JOURNAL:
        # Ingest reads the journal whole at start, and compaction skips the open segment.
        config = {"cleanup.policy": "compact", "segment.bytes": str(8 << 20)}
    partitions = settings.kafka_partitions if topic.family else 1
    return NewTopic(topic.name(settings.topic_prefix), partitions, config=config)


def lag(settings: Settings, topic: Topic[Any]) -> int:
    """Messages of a topic that Prism's own consumer group has not finished."""
    name = topic.name(settings.topic_prefix)
    with closing(Consumer(consumer_config(settings, group_id(settings, topic)))) as consumer:
        held = held_offsets(consumer, name)
        committed = consumer.committed([TopicPartition(name, p) for p in held], TIMEOUT)
    return sum(held[c.partition].stop - max(c.offset, held[c.partition].start) for c in committed)
