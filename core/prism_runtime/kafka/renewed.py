"""A Kafka client that is kept for long, and replaced when it may have gone deaf.

A client that has once seen a partition with no leader, as after a broker stood still, can fail
every later call at once without asking the broker. Only a new client is sure to ask.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from confluent_kafka import Consumer, KafkaException

C = TypeVar("C")
T = TypeVar("T")


def discard(client: object) -> None:
    """Does not wait, since a consumer that is stuck may never finish closing."""

    def close(consumer: Consumer) -> None:
        with suppress(KafkaException, RuntimeError):
            consumer.close()

    if isinstance(client, Consumer):
        threading.Thread(target=close, args=(client,), name="closing a client", daemon=True).start()


class Renewed(Generic[C]):
    def __init__(self, make: Callable[[], C]) -> None:
        self._make = make
        self._client: C | None = None

    @property
    def client(self) -> C:
        """It is made on first use."""
        if self._client is None:
            self._client = self._make()
        return self._client

    def holds(self, client: C) -> bool:
        """False for one that was replaced, whose callbacks still run while it closes."""
        return client is self._client

    def renew(self) -> None:
        stuck, self._client = self._client, None
        discard(stuck)

    def call(self, ask: Callable[[C], T]) -> T:
        """`ask` must be safe to repeat. Raises KafkaException only if a new client fails too."""
        if self._client is not None:
            with suppress(KafkaException):
                return ask(self._client)
            self.renew()
        try:
            return ask(self.client)
        except KafkaException:
            self.close()
            raise

    def close(self) -> None:
        if isinstance(self._client, Consumer):
            self._client.close()
        self._client = None
