"""Sends a round of records with one request to each broker.

librdkafka sends one for each partition, and a request costs the broker more than its records do.
One that is cut off is sent again, so a record may come twice, as after a crash.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aiokafka import codec, errors  # type: ignore[import-untyped]
from aiokafka.client import AIOKafkaClient  # type: ignore[import-untyped]
from aiokafka.protocol.produce import ProduceRequest  # type: ignore[import-untyped]
from aiokafka.record.default_records import (  # type: ignore[import-untyped]
    DefaultRecordBatchBuilder,
)
from aiokafka.structs import TopicPartition  # type: ignore[import-untyped]
from confluent_kafka import murmur2

from prism_core.topics import Topic
from prism_decode.packed import Packed
from prism_runtime.kafka.clients import DeliveryError
from prism_runtime.retry import OUTAGE
from prism_runtime.settings import Settings
from prism_runtime.settings.kafka_security import ssl_context

_BATCH_BYTES = 900_000  # before compression, which can add a little
_CODECS = ("none", "gzip", "snappy", "lz4", "zstd")  # in the order of their numbers
_ALL_REPLICAS, _TIMEOUT_MS = -1, 30_000

# Its default level takes ten times as long, and it has no setting.
codec.lz4_encode.__defaults__ = (1,)

Batches = dict[TopicPartition, deque[bytes]]


class Producer:
    def __init__(self, settings: Settings, waiting: Callable[[str], None]) -> None:
        """`waiting` hears why, for as long as Kafka keeps it waiting."""
        self._waiting = waiting
        self._settings, self._codec = settings, _CODECS.index(settings.kafka_compression)
        self._client: AIOKafkaClient = None

    async def send(self, records: Mapping[Topic[Any], Sequence[Packed]]) -> None:
        """Returns once every replica has them, however long Kafka is away."""
        named = {topic.name(self._settings.topic_prefix): some for topic, some in records.items()}
        waiting, delays = Batches(), OUTAGE.delays()
        while named or waiting:
            try:
                self._client = self._client or await self._connect()
                while named:
                    name = next(iter(named))
                    waiting |= self._batches(name, named[name])
                    del named[name]
                await self._send_first(waiting)
            except errors.KafkaError as error:
                if not error.retriable:
                    raise DeliveryError(f"Kafka refused the producer: {error}") from error
                self._waiting(str(error))
                await self.close()  # a new client asks who leads now
                await asyncio.sleep(next(delays))

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

    async def _connect(self) -> AIOKafkaClient:
        """It names no topic, since a broker may create those that it is asked about."""
        settings = self._settings
        self._client = AIOKafkaClient(
            bootstrap_servers=settings.brokers.split(","),
            client_id="prism",
            security_protocol=settings.kafka_security_protocol,
            ssl_context=ssl_context(settings) if settings.kafka_uses_tls else None,
            sasl_mechanism=settings.kafka_sasl_mechanism or "PLAIN",
            sasl_plain_username=settings.kafka_sasl_username,
            sasl_plain_password=settings.kafka_sasl_password,
        )
        await self._client.bootstrap()
        await self._client.force_metadata_update()
        return self._client

    def _batches(self, name: str, records: Sequence[Packed]) -> Batches:
        if not (count := len(self._client.cluster.partitions_for_topic(name) or ())):
            raise errors.UnknownTopicOrPartitionError(name)
        now, none = int(time.time() * 1000), list[Any]()
        shares: list[list[Packed]] = [[] for _ in range(count)]
        for record in records:
            shares[murmur2(record.key, count)].append(record)
        batches = Batches()
        for partition, share in enumerate(shares):
            while share:
                batch = DefaultRecordBatchBuilder(2, self._codec, 0, -1, -1, -1, _BATCH_BYTES)
                taken, append = 0, batch.append
                for record in share:
                    if append(taken, now, record.key, record.value, none) is None:
                        break
                    taken += 1
                own = batches.setdefault(TopicPartition(name, partition), deque())
                own.append(bytes(batch.build()))
                share = share[taken:]
        return batches

    async def _send_first(self, waiting: Batches) -> None:
        """Each partition's first batch, so that their order holds. Removes those that arrived."""
        asked: dict[int, dict[str, list[tuple[int, bytes]]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for place, batches in waiting.items():
            if (leader := self._client.cluster.leader_for_partition(place)) in (None, -1):
                raise errors.LeaderNotAvailableError(place)
            asked[leader][place.topic].append((place.partition, batches[0]))
        requests = (
            self._client.send(
                leader, ProduceRequest(None, _ALL_REPLICAS, _TIMEOUT_MS, [*own.items()])
            )
            for leader, own in asked.items()
        )
        failures: list[BaseException] = []
        for reply in await asyncio.gather(*requests, return_exceptions=True):
            if isinstance(reply, BaseException):
                failures.append(reply)
            else:
                failures += _settle(reply, waiting)
        if failures:
            raise failures[0]


def _settle(reply: Any, waiting: Batches) -> list[BaseException]:
    """Returns the errors that may pass, and raises any other."""
    passing = []
    for name, partitions in reply.topics:
        for partition, code, *_ in partitions:
            place, error = TopicPartition(name, partition), errors.for_code(code)
            if not code:
                waiting[place].popleft()
                if not waiting[place]:
                    del waiting[place]
            elif error.retriable:
                passing.append(error(place))
            else:
                cause = error.message.replace("_", " ").lower()
                hint = "; allow this user Write on the topics" if "authorization" in cause else ""
                raise DeliveryError(f"Kafka refused a record for {name}: {cause}{hint}")
    return passing
