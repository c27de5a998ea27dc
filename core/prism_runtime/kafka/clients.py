"""Kafka clients, configured the same way everywhere."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, ClassVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, TopicMetadata  # type: ignore[attr-defined]

from prism_core.errors import PrismError
from prism_core.topics import CONTROL, TOPICS, Topic
from prism_decode.packed import in_rounds
from prism_decode.records import Record
from prism_runtime.kafka.failures import Failure, Failures
from prism_runtime.kafka.offsets import offsets_in
from prism_runtime.settings import Settings
from prism_runtime.settings.kafka_security import librdkafka_security

TIMEOUT = 10.0
# So that they always fit in a producer's queue, which takes 32 MiB and 100,000 records.
_MOST_UNCONFIRMED, _RECORD_WEIGHT = 28_000_000, 300
_LARGE_RECORDS = ("raw", "decoded", "control", "snapshots", "dlq")  # by kind of topic

# librdkafka reports every failed connection; services report an outage once instead.
_client_log = logging.getLogger("librdkafka")
_client_log.setLevel(logging.CRITICAL)


class DeliveryError(PrismError):
    """The broker refused a record, so nothing that led to it may be acknowledged."""


class Forgotten(DeliveryError):
    """Kafka has lost records, or it is not known which it has. A service starts over."""


def _refusal(what: str) -> DeliveryError:
    return (Forgotten if "sequence" in what else DeliveryError)(f"Kafka refused {what}")


class Interrupted(PrismError):
    """A client gave up on trouble that passes, such as a broker that went in mid-request."""


class Unreachable(PrismError):
    def __init__(self, settings: Settings, failure: Failure) -> None:
        self.failure = failure
        trouble = "cannot connect to Kafka" if failure.refusal else "Kafka does not answer"
        super().__init__(f"{trouble} at {settings.brokers}: {failure.text}")


def client_config(settings: Settings) -> dict[str, Any]:
    return librdkafka_security(settings) | {
        "bootstrap.servers": settings.brokers,
        "client.id": "prism",
        "logger": _client_log,
        "reconnect.backoff.max.ms": 1000,
        "socket.keepalive.enable": True,
        "allow.auto.create.topics": False,
    }


def heartbeat_ms(settings: Settings) -> int:
    """It is also how long a rebalance waits for the other members to hear of it."""
    session_ms = int(settings.kafka_session_seconds * 1000)
    return min(max(1000, session_ms - 7000), session_ms // 3)


def consumer_config(settings: Settings, group: str) -> dict[str, Any]:
    session_ms = int(settings.kafka_session_seconds * 1000)
    return client_config(settings) | {
        "group.id": group,
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        "session.timeout.ms": session_ms,
        "heartbeat.interval.ms": heartbeat_ms(settings),
        # A small prefetch bounds memory; the default pause after it fills is a whole second.
        "queued.max.messages.kbytes": 1024,
        "queued.min.messages": 2000,
        "fetch.queue.backoff.ms": 10,
    }


def group_id(settings: Settings, topic: Topic[Any]) -> str:
    """The consumer group in which Prism itself reads a topic."""
    if topic.kind == "raw":
        return f"{settings.topic_prefix}.refractor"
    # Users can lock their own tables, and one family's backlog must not hold up the other.
    apart = ".decoded" if topic.kind == "decoded" else ".evm" if topic.family == "evm" else ""
    return f"{settings.topic_prefix}.writer{apart}"


def reader_group(settings: Settings) -> str:
    """The client needs a group's name even when it joins none."""
    return f"{settings.topic_prefix}.reader"


class Publisher:
    """An idempotent producer whose flush proves that the broker has every record.

    No producer outlives its connections. A cluster that replaces a lost one gives the same producer
    ids out again, and would take a new client's first records for repeats of an old one's.
    """

    def __init__(
        self, settings: Settings, waiting: Callable[[], None] = lambda: None, compress: bool = False
    ) -> None:
        """`waiting` is called every second for as long as Kafka keeps the publisher waiting."""
        self._names = {topic: topic.name(settings.topic_prefix) for topic in TOPICS}
        self._waiting = waiting
        self._config = client_config(settings) | {
            "enable.idempotence": True,
            "acks": "all",
            "partitioner": "murmur2_random",
            "compression.type": settings.kafka_compression if compress else "none",
            "linger.ms": 100,  # flush() does not wait for it
            "message.timeout.ms": 0,  # an outage delays records and never drops them
            "queue.buffering.max.kbytes": 32_768,
            "on_delivery": self._on_delivery,  # for successes too, which wake a flush
            "error_cb": self._on_error,
        }
        self._refused: list[str] = []
        self._forget()
        self._connect()

    def _forget(self) -> None:
        self._unconfirmed: list[tuple[str, bytes, str]] = []
        self._weight = 0

    def _connect(self) -> None:
        self._failures, self._cut_off = Failures(), False
        self._producer = Producer(self._config | {"logger": self._failures})

    def _on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error:
            self._refused.append(f"{message.topic()}: {error.str()}")

    def _on_error(self, error: KafkaError) -> None:
        self._cut_off |= error.code() == KafkaError._ALL_BROKERS_DOWN

    def send(self, topic: Topic[Any], key: str, value: bytes) -> None:
        record = self._names[topic], value, key
        if self._weight > _MOST_UNCONFIRMED:
            self.flush()
        try:
            if not self._unconfirmed:
                self._producer.poll(0)
                self._renew_if_cut_off()
            self._producer.produce(*record)
        except KafkaException as error:
            raise _refusal(f"a record for {topic.label}: {error}") from error
        self._unconfirmed.append(record)
        self._weight += len(value) + _RECORD_WEIGHT

    def _renew_if_cut_off(self) -> None:
        if not self._cut_off:
            return
        self._producer.purge()
        self._connect()
        if any(name == self._names[CONTROL] for name, _, _ in self._unconfirmed):
            self._forget()  # a repeat would be another version of the rules
            raise Forgotten("Kafka went away before it confirmed the change; repeat it")
        for record in self._unconfirmed:
            self._producer.produce(*record)

    def deliver(self, records: Sequence[Record]) -> None:
        for by_topic in in_rounds(records):
            for topic, some in by_topic.items():
                for packed in some:
                    self.send(topic, packed.key.decode(), packed.value)
            self.flush()

    def flush(self) -> None:
        try:
            while self._producer.flush(1.0):
                self._waiting()
                self._renew_if_cut_off()
        except (KafkaException, SystemError) as error:  # the binding garbles a fatal error
            cause = self._failures.fatal_error or str(error)
            hint = "; allow this user Write on the topics" if "authorization" in cause else ""
            raise _refusal(f"the producer: {cause}{hint}") from error
        if self._refused:
            raise _refusal(f"a record for {self._refused[0]}")
        self._forget()

    def abandon(self) -> None:
        """Sends nothing more. What is on its way may still arrive."""
        self._producer.purge()
        self._producer.flush(0)
        self._forget()


def reader(
    settings: Settings, log: logging.Logger = _client_log, fetch_wait_ms: int = 50
) -> Consumer:
    """A consumer that is given its partitions and commits nothing."""
    config = consumer_config(settings, reader_group(settings)) | {"logger": log}
    return Consumer(config | {"enable.partition.eof": True, "fetch.wait.max.ms": fetch_wait_ms})


class _Admin(AdminClient):
    """Its answers come on a thread of librdkafka's, where the garbage collector may run too.
    librdkafka aborts the process if a client is destroyed there, so it waits for the next one."""

    _dropped: ClassVar[list["_Admin"]] = []

    def __init__(self, config: dict[str, Any], **options: Any) -> None:
        self._maker = threading.get_ident()
        self._dropped.clear()
        super().__init__(config, **options)

    def __del__(self) -> None:
        if threading.get_ident() != self._maker:
            self._dropped.append(self)


def admin_client(settings: Settings) -> AdminClient:
    return _Admin(client_config(settings))


class Cluster:
    """An admin client that says why it cannot connect."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._failures = settings, Failures()
        self.admin = _Admin(client_config(settings), logger=self._failures)

    def topics(self, timeout: float = TIMEOUT) -> dict[str, TopicMetadata]:
        """Those that this user may see. A refusal ends the wait after its first second."""
        for seconds in (1, timeout - 1):
            try:
                found: dict[str, TopicMetadata] = self.admin.list_topics(timeout=seconds).topics
            except KafkaException as error:
                self.admin.poll(0)  # delivers its log lines
                failure = self._failures.likeliest() or Failure(error.args[0].str(), False)
                if failure.refusal:
                    break
            else:
                self.admin.poll(0)
                self._failures.forget()
                return found
        raise Unreachable(self._settings, failure)

    def require_topics(self, timeout: float = TIMEOUT, led: bool = False) -> None:
        """With `led`, a partition that has no leader raises KafkaException."""
        found = self.topics(timeout)
        anonymous = self._settings.kafka_security_protocol == "PLAINTEXT"
        hidden = "" if anonymous else ", or let this user describe it"
        for name in (topic.name(self._settings.topic_prefix) for topic in TOPICS):
            if name not in found:
                raise PrismError(f"topic {name} does not exist; run `prism migrate`{hidden}")
            if led and any(partition.leader < 0 for partition in found[name].partitions.values()):
                raise KafkaException(
                    KafkaError(KafkaError.LEADER_NOT_AVAILABLE, f"{name} lacks a leader")
                )


def require_topics(settings: Settings) -> None:
    """Raises unless Kafka answers and has the topics."""
    Cluster(settings).require_topics()


def held_offsets(consumer: Consumer, name: str) -> dict[int, range]:
    """The offsets that each partition of a topic holds now."""
    found = consumer.list_topics(name, timeout=TIMEOUT).topics[name]
    if found.error is not None:
        raise KafkaException(found.error)
    return {
        partition: offsets_in(consumer, TopicPartition(name, partition), TIMEOUT)
        for partition in found.partitions
    }


def scan(
    settings: Settings, name: str, offsets: Mapping[int, range] | None = None
) -> Iterator[list[Message]]:
    """Reads the given offsets of a topic in batches; by default, all that it holds now."""
    most = 16 if any(f".{kind}." in name for kind in _LARGE_RECORDS) else 5000
    with closing(reader(settings)) as consumer:
        wanted = held_offsets(consumer, name) if offsets is None else offsets
        for partition, span in wanted.items():
            consumer.assign([TopicPartition(name, partition, span.start)])
            done = not span
            while not done:
                messages = consumer.consume(most, 0.05)
                if not messages:
                    consumer.list_topics(name, timeout=TIMEOUT)  # raises when Kafka is away
                batch = [m for m in messages if not m.error() and m.offset() in span]
                done = any(_ends(m, span) for m in messages)
                if batch:
                    yield batch


def _ends(message: Message, span: range) -> bool:
    error = message.error()
    if error is None:
        return (message.offset() or 0) >= span.stop - 1
    if error.code() != KafkaError._PARTITION_EOF:
        raise KafkaException(error)
    return True
