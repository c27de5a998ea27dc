"""The one reader of the control topic. A record's version is the offset that follows it."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from google.protobuf.message import DecodeError

from prism_core import topics
from prism_core.errors import FatalError
from prism_core.pb.pipeline_pb2 import ControlRecord
from prism_runtime.kafka.clients import TIMEOUT, Publisher, reader
from prism_runtime.kafka.failures import Failures
from prism_runtime.kafka.offsets import end_of
from prism_runtime.kafka.renewed import Renewed
from prism_runtime.settings import Settings

RESTORE = "`prism migrate` on new topics restores it from the tables; see docs/operations.md"

_BATCH_BYTES = 2**20
_NO_ANSWER = KafkaError(KafkaError._TIMED_OUT, "no answer")

Patience = Callable[[], float]
"""How many seconds the next wait for Kafka may take."""


def append(publisher: Publisher, record: ControlRecord) -> None:
    publisher.send(topics.CONTROL, record.WhichOneof("change") or "", record.SerializeToString())


class ControlTopic:
    """For one thread at a time. Each call asks Kafka, and raises KafkaException if that is away."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.failures = settings, Failures()
        self.name = topics.CONTROL.name(settings.topic_prefix)
        # The broker answers nothing else while a fetch waits, and we only fetch what is there.
        self._consumer = Renewed(partial(reader, settings, self.failures, fetch_wait_ms=1))
        self._end = self._in_force = 0

    def end(self, patience: Patience = lambda: TIMEOUT) -> int:
        """The latest version."""

        def ask(consumer: Consumer) -> int:
            try:
                return end_of(consumer, self.name, patience())
            except KafkaException:
                consumer.poll(0)  # delivers its log lines, which say why
                raise

        return self._consumer.call(ask)

    def version_in_force(self) -> int:
        """For a block that is received now: the latest that is no lookback."""
        if (end := self.end()) != self._end:
            version = end
            while version and self._fetch(version - 1, version)[0].key() == b"lookback":
                version -= 1
            self._end, self._in_force = end, version
        return self._in_force

    def records(
        self, after: int, through: int | None = None, patience: Patience = lambda: TIMEOUT
    ) -> Iterator[ControlRecord]:
        """Those that follow a version, in order. No record can be passed over, so none is."""
        through = self.end(patience) if through is None else through
        while after < through:
            for message in self._fetch(after, through, patience):
                try:
                    yield ControlRecord.FromString(message.value() or b"")
                except DecodeError:
                    raise FatalError(f"{self.name} offset {after} is not a ControlRecord") from None
                after += 1

    def _fetch(self, start: int, stop: int, patience: Patience = lambda: TIMEOUT) -> list[Message]:
        """The first of these offsets, and as many more as make a batch."""

        def ask(consumer: Consumer) -> list[Message]:
            batch, size = list[Message](), 0
            consumer.assign([TopicPartition(self.name, 0, start)])
            for offset in range(start, stop):
                message = _next_message(consumer, patience())
                if message.error() or message.offset() != offset:
                    consumer.unassign()
                    raise FatalError(f"{self.name} has lost offset {offset}; {RESTORE}")
                batch.append(message)
                if (size := size + len(message)) > _BATCH_BYTES:
                    break
            consumer.unassign()
            return batch

        return self._consumer.call(ask)

    def close(self) -> None:
        self._consumer.close()


def _next_message(consumer: Consumer, seconds: float) -> Message:
    """Or the partition's end. Other errors may pass, or concern the group that it does not use."""
    deadline, error = time.monotonic() + seconds, _NO_ANSWER
    while seconds > 0 and (message := consumer.poll(seconds)) is not None:
        if not (found := message.error()) or found.code() == KafkaError._PARTITION_EOF:
            return message
        seconds, error = deadline - time.monotonic(), found
    raise KafkaException(error)


def control_end(settings: Settings) -> int:
    """For a command that asks once."""
    with closing(ControlTopic(settings)) as topic:
        return topic.end()


def control_records(settings: Settings, after: int) -> Iterator[ControlRecord]:
    with closing(ControlTopic(settings)) as topic:
        yield from topic.records(after)
