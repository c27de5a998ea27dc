"""Asks partitions' leaders which offsets they hold."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from prism_runtime.retry import ELECTION

T = TypeVar("T")

EARLIEST, LATEST = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]
_NOT_LEADING_YET = (
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
)


def offsets_in(consumer: Consumer, partition: TopicPartition, timeout: float) -> range:
    """Raises KafkaException unless its leader answers in time."""
    return _past_election(
        lambda left: range(*consumer.get_watermark_offsets(partition, left)), timeout
    )


def end_of(consumer: Consumer, name: str, timeout: float) -> int:
    """Of a topic's first partition, with one request where `offsets_in` takes two."""

    def ask(left: float) -> int:
        (found,) = consumer.offsets_for_times([TopicPartition(name, 0, OFFSET_END)], left)
        if found.error or found.offset < 0:
            raise KafkaException(found.error or KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
        return found.offset

    return _past_election(ask, timeout)


def offsets_at(
    end: OffsetSpec, admin: AdminClient, partitions: Iterable[TopicPartition], timeout: float
) -> dict[TopicPartition, int]:
    """One end of many partitions at once. Raises KafkaException unless every leader answers."""
    asked = dict.fromkeys(partitions, end)

    def ask(left: float) -> dict[TopicPartition, int]:
        replies = admin.list_offsets(asked, request_timeout=left)
        found = {partition: reply.result().offset for partition, reply in replies.items()}
        admin.poll(0)  # empties its queue of log lines
        # Where one broker of several is away, the client gives a negative offset and no error.
        if any(offset < 0 for offset in found.values()):
            raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
        return found

    return _past_election(ask, timeout)


def _past_election(ask: Callable[[float], T], timeout: float) -> T:
    """A broker that has just started is named as the leader a moment before it leads."""
    deadline = time.monotonic() + timeout

    def give_up(error: KafkaException) -> None:
        if error.args[0].code() not in _NOT_LEADING_YET or time.monotonic() > deadline:
            raise error

    return ELECTION.call(
        lambda: ask(max(deadline - time.monotonic(), ELECTION.longest)), KafkaException, give_up
    )
