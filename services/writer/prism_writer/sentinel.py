"""One quiet consumer waits on all topics that never had a record, such as an idle chain's."""

import math
import threading
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from prism_core.topics import Topic
from prism_runtime.kafka.clients import TIMEOUT, admin_client, consumer_config, reader_group
from prism_runtime.kafka.offsets import LATEST, offsets_at
from prism_runtime.kafka.renewed import Renewed
from prism_runtime.kafka.topic_setup import partitions_of
from prism_runtime.logs import describe
from prism_runtime.retry import OUTAGE
from prism_runtime.service import Service

_LOOP = "empty topics"
_TURN_SECONDS = 0.25
_RECOUNT_TURNS = 40  # for a partition that was added, and a fetch that went astray


class Sentinel:
    def __init__(self, service: Service, chosen: Sequence[Topic[Any]]) -> None:
        self._service, prefix = service, service.settings.topic_prefix
        self._woken = {topic.name(prefix): threading.Event() for topic in chosen}

    def wait(self, topic: Topic[Any]) -> bool:
        """False if the service stops first."""
        self._woken[topic.name(self._service.settings.topic_prefix)].wait()
        return not self._service.stopping.is_set()

    def run(self) -> None:
        settings, stopping = self._service.settings, self._service.stopping
        admin, health = Renewed(lambda: admin_client(settings)), self._service.health
        config = consumer_config(settings, reader_group(settings))
        config |= {"fetch.wait.max.ms": 1000, "max.partition.fetch.bytes": 1024}
        try:
            with closing(Consumer(config)) as consumer:
                while not stopping.is_set() and not all(e.is_set() for e in self._woken.values()):
                    try:
                        empty = admin.call(self._still_empty)
                        health.beat(_LOOP, rest=_TURN_SECONDS * _RECOUNT_TURNS)
                        self._listen(consumer, empty)
                    except KafkaException as error:
                        health.waits_for_kafka(_LOOP, describe(error))
                        stopping.wait(OUTAGE.longest)
            health.beat(_LOOP, rest=math.inf)
            stopping.wait()
        finally:
            for event in self._woken.values():
                event.set()

    def _still_empty(self, admin: AdminClient) -> list[TopicPartition]:
        known = admin.list_topics(timeout=TIMEOUT).topics
        asleep = [name for name, event in self._woken.items() if not event.is_set()]
        partitions = [partition for name in asleep for partition in partitions_of(known, name)]
        for partition, end in offsets_at(LATEST, admin, partitions, TIMEOUT).items():
            if end:
                self._woken[partition.topic].set()
        admin.poll(0)  # empties its queue of log lines
        empty = (p for p in partitions if not self._woken[p.topic].is_set())
        return [TopicPartition(p.topic, p.partition, OFFSET_BEGINNING) for p in empty]

    def _listen(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.assign(partitions)
        for _ in range(_RECOUNT_TURNS):
            if self._service.stopping.is_set() or not partitions:
                return
            messages = consumer.consume(1, _TURN_SECONDS)
            if messages and not messages[0].error():
                name = messages[0].topic() or ""
                self._woken[name].set()
                consumer.pause([p for p in partitions if p.topic == name])
