"""Creates the topics, and measures how far behind their readers are."""

from collections.abc import Iterable
from typing import Any

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from prism_core import topics
from prism_core.kafka import TIMEOUT, client_config, group_id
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
    return lags(AdminClient(client_config(settings)), settings, [topic])[topic]


def lags(
    admin: AdminClient, settings: Settings, wanted: Iterable[Topic[Any]]
) -> dict[Topic[Any], int]:
    """How many messages of each topic Prism's own consumer group has not finished."""
    known = admin.list_topics(timeout=TIMEOUT).topics
    behind = {}
    for topic in wanted:
        name = topic.name(settings.topic_prefix)
        if name not in known:
            raise KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART, f"no topic {name}"))
        partitions = [TopicPartition(name, number) for number in known[name].partitions]
        group = ConsumerGroupTopicPartitions(group_id(settings, topic), partitions)
        (reply,) = admin.list_consumer_group_offsets([group], request_timeout=TIMEOUT).values()
        committed = {p.partition: p.offset for p in reply.result().topic_partitions}
        low, high = (
            admin.list_offsets(dict.fromkeys(partitions, end), request_timeout=TIMEOUT)
            for end in (OffsetSpec.earliest(), OffsetSpec.latest())  # type: ignore[no-untyped-call]
        )
        behind[topic] = sum(
            high[p].result().offset - max(committed[p.partition], low[p].result().offset)
            for p in partitions
        )
    admin.poll(0)  # empties its queue of log lines
    return behind
