"""The version of the rules that is in force, read without the rules themselves."""

from confluent_kafka import TopicPartition

from prism_core import topics
from prism_runtime.kafka.clients import TIMEOUT, reader, scan
from prism_runtime.kafka.offsets import offsets_in
from prism_runtime.kafka.renewed import Renewed
from prism_runtime.settings import Settings

LOOKBACK_KEY = "lookback"


class RulesStamp:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._name = topics.CONTROL.name(settings.topic_prefix)
        self._consumer = Renewed(lambda: reader(settings))
        self._end = self._version = 0

    def read(self) -> int:
        """Asks Kafka each time, so that a block received after a change is decoded with it.

        Raises KafkaException while Kafka is away.
        """
        only = TopicPartition(self._name, 0)
        end = self._consumer.call(lambda consumer: offsets_in(consumer, only, TIMEOUT)).stop
        if end != self._end:
            self._version, self._end = self._in_force(end), end
        return self._version

    def _in_force(self, end: int) -> int:
        for version in range(end, 0, -1):
            for batch in scan(self._settings, self._name, {0: range(version - 1, version)}):
                if batch[0].key() != LOOKBACK_KEY.encode():
                    return version
        return 0

    def close(self) -> None:
        self._consumer.close()
