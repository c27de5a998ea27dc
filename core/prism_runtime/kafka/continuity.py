"""Notices that the topics are no longer those that a service began with."""

from confluent_kafka import TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient

from prism_core.topics import CONTROL, JOURNAL, TOPICS
from prism_runtime.kafka.offsets import LATEST, offsets_at
from prism_runtime.settings import Settings


class Continuity:
    def __init__(self, settings: Settings) -> None:
        self._names = [topic.name(settings.topic_prefix) for topic in TOPICS]
        # What is lost from the others shows as a gap, and is fetched again.
        own = (t for t in TOPICS if t.kind == "raw" or t in (CONTROL, JOURNAL))
        self._remembered = [topic.name(settings.topic_prefix) for topic in own]
        self.ids: dict[str, str] = {}
        """By topic. Empty until they have been seen."""
        self._ends: dict[tuple[str, int], int] = {}
        self._control, self._versions = (CONTROL.name(settings.topic_prefix), 0), 0

    @property
    def has_all_rules(self) -> bool:
        """Whether the control topic is as long again as it has ever been."""
        return self._ends.get(self._control, 0) >= self._versions

    def broken(self, admin: AdminClient, timeout: float) -> str | None:
        """What happened since the last call, if anything. Raises KafkaException if not known."""
        ids, ends = self._read(admin, timeout)
        before, longer = self.ids, self._ends
        self.ids, self._ends = ids, ends
        self._versions = max(self._versions, ends[self._control])
        if name := next((name for name in before if before[name] != ids[name]), None):
            return f"topic {name} was made anew"
        if place := next((p for p in ends if ends[p] < longer.get(p, 0)), None):
            return f"{place[0]}[{place[1]}] has lost its newest records"
        return None

    def _read(
        self, admin: AdminClient, timeout: float
    ) -> tuple[dict[str, str], dict[tuple[str, int], int]]:
        replies = admin.describe_topics(TopicCollection(self._names), request_timeout=timeout)
        found = {name: reply.result() for name, reply in replies.items()}
        wanted = [
            TopicPartition(name, partition.id)
            for name in self._remembered
            for partition in found[name].partitions
        ]
        ends = offsets_at(LATEST, admin, wanted, timeout)
        return (
            {name: str(topic.topic_id) for name, topic in found.items()},
            {(p.topic, p.partition): end for p, end in ends.items()},
        )
