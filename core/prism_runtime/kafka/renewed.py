"""A Kafka client that is kept between calls, and replaced when one fails.

A client that has once seen a partition with no leader, as after a broker stood still, can fail
every later call at once without asking the broker. Only a new client is sure to ask.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from confluent_kafka import Consumer, KafkaException
from confluent_kafka.admin import AdminClient

C = TypeVar("C", Consumer, AdminClient)
T = TypeVar("T")


def discard(client: Consumer | AdminClient) -> None:
    """Does not wait, since a consumer that is stuck may never finish closing."""

    def close(consumer: Consumer) -> None:
        with suppress(KafkaException, RuntimeError):
            consumer.close()

    if isinstance(client, Consumer):
        threading.Thread(target=close, args=(client,), name="closing a client", daemon=True).start()


class Renewed(Generic[C]):
    def __init__(self, make: Callable[[], C]) -> None:
        self._make: Callable[[], C] = make
        self._client: C | None = None

    def call(self, ask: Callable[[C], T]) -> T:
        """`ask` must be safe to repeat. Raises KafkaException only if a new client fails too."""
        if self._client is not None:
            with suppress(KafkaException):
                return ask(self._client)
            discard(self._client)
        self._client = self._make()
        try:
            return ask(self._client)
        except KafkaException:
            self.close()
            raise

    def close(self) -> None:
        client, self._client = self._client, None
        if isinstance(client, Consumer):
            client.close()
