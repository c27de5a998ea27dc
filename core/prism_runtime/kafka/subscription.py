"""What stands behind `prism_core.consumer`: decoded records, and errors that the caller hears."""

import logging
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from typing import Generic

from confluent_kafka import KafkaError, KafkaException, Message
from google.protobuf.message import DecodeError

from prism_core.topics import M, Topic
from prism_runtime.kafka.batcher import Batching
from prism_runtime.kafka.clients import Cluster, Unreachable, held_offsets, reader
from prism_runtime.kafka.consume_loop import ConsumeError, ConsumeLoop, Place
from prism_runtime.settings import Settings

_MOST_AT_ONCE = 1_000_000  # the client's limit
_GONE = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_PARTITION, KafkaError._UNKNOWN_TOPIC)
_AWAY = (KafkaError._ALL_BROKERS_DOWN, KafkaError._AUTHENTICATION, KafkaError._SSL)

log = logging.getLogger("prism_core.consumer")


class OffsetsLost(ConsumeError):
    """Kafka no longer holds the records that come next."""


class UndecodableRecord(ConsumeError):
    """A message is not of its topic's type."""


class Subscription(ConsumeLoop, Generic[M]):
    def __init__(
        self,
        settings: Settings,
        topics: Iterable[Topic[M]],
        group: str | None,
        from_now: bool,
        follow: bool,
        on_error: Callable[[ConsumeError], object] | None,
    ) -> None:
        self._types = {topic.name(settings.topic_prefix): topic.message for topic in topics}
        try:
            Cluster(settings).topics()
            held = _held(settings, self._types)
        except Unreachable as error:
            raise ConsumeError(str(error)) from error
        except KafkaException as error:
            cause = error.args[0].str()
            raise ConsumeError(f"cannot read from Kafka at {settings.brokers}: {cause}") from error
        self._ends = {place: span.stop for place, span in held.items()}
        starts = self._ends if from_now else {place: span.start for place, span in held.items()}
        super().__init__(settings, list(self._types), group, starts)
        self._follow, self._on_error = follow, on_error
        self._away = False

    def records(self, size: int) -> Generator[list[M], None, None]:
        client = {"fetch.wait.max.ms": 100, "error_cb": self._on_client_error}
        with closing(self.batches(Batching(1, 0, min(size, _MOST_AT_ONCE)), client)) as batches:
            for batch in batches:
                self._away = False
                yield from self._decoded(batch)

    def _decoded(self, batch: list[Message]) -> Generator[list[M], None, None]:
        """A message that is no record is reported once all before it are done."""
        records: list[M] = []
        for index, message in enumerate(batch):
            name, value = message.topic() or "", message.value()
            if value is not None:
                try:
                    records.append(self._types[name].FromString(value))
                    continue
                except DecodeError:
                    pass
            if records:
                yield records
                self.done(batch[index - len(records) : index])
                records = []
            where = f"{name}[{message.partition()}] offset {message.offset()}"
            kind = self._types[name].DESCRIPTOR.full_name
            self._report(UndecodableRecord(f"{where} is not a {kind}"))
            self.done([message])
        if records:
            yield records

    def going(self) -> bool:
        if self._follow or self.owned is None:
            return True
        return any(self.positions.get(p, -1) < self._ends.get(p, 0) for p in self.owned)

    def lost(self, place: Place, offset: int, held: range) -> None:
        cause = (
            f"retention removed offsets {offset} to {held.start - 1} before they were read"
            if offset < held.start
            else f"offset {offset} is past the end, so it was truncated or made anew"
        )
        self._report(OffsetsLost(f"{place[0]}[{place[1]}]: {cause}"))

    def troubled(self, error: KafkaError) -> None:
        if error.code() in _GONE:
            with suppress(KafkaException):
                _held(self.settings, self.names)  # raises if the topic is really gone
        elif error.code() == KafkaError._MAX_POLL_EXCEEDED:
            log.warning("Kafka: %s", error.str())
        else:
            self._note_outage(error)

    def _report(self, error: ConsumeError) -> None:
        if self._on_error is None:
            raise type(error)(f"{error}; pass on_error to go on past it")
        self._on_error(error)

    def _on_client_error(self, error: KafkaError) -> None:
        if error.code() in _AWAY:
            self._note_outage(error)

    def _note_outage(self, error: KafkaError) -> None:
        if not self._away:
            log.warning("waiting for Kafka at %s: %s", self.settings.brokers, error.str())
        self._away = True


def _held(settings: Settings, names: Iterable[str]) -> dict[Place, range]:
    held: dict[Place, range] = {}
    with closing(reader(settings)) as probe:
        for name in names:
            try:
                held |= {(name, n): span for n, span in held_offsets(probe, name).items()}
            except KafkaException as error:
                if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise
                advice = "check TOPIC_PREFIX, or run `prism migrate`"
                raise ConsumeError(f"topic {name} does not exist; {advice}") from None
    return held
