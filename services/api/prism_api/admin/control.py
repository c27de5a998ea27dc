"""The control topic as the API uses it: each call ends by a deadline, and never holds up reads."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Annotated

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from fastapi import Depends, HTTPException, Request

from prism_core import topics
from prism_core.pb.pipeline_pb2 import ControlRecord
from prism_runtime.kafka.clients import DeliveryError, Publisher, reader
from prism_runtime.kafka.failures import Failures
from prism_runtime.kafka.offsets import offsets_in
from prism_runtime.kafka.renewed import Renewed
from prism_runtime.logs import describe
from prism_runtime.settings import Settings

MAX_UNCOPIED_BYTES = 6 * 2**20
READ_SECONDS = 2.0
WRITE_SECONDS = 8.0
_REST_SECONDS = 5.0
_NO_ANSWER = KafkaError(KafkaError._TIMED_OUT, "no answer")

log = logging.getLogger(__name__)


class Unchanged(HTTPException):
    def __init__(self, problem: str) -> None:
        super().__init__(503, f"{problem}; nothing was changed", {"Retry-After": "5"})


class Lagging(Unchanged):
    def __init__(self) -> None:
        super().__init__("the writer is down, or too far behind the control topic")


class Uncertain(HTTPException):
    def __init__(self, problem: str) -> None:
        super().__init__(504, f"{problem}; the change may yet take effect, and is safe to repeat")


@asynccontextmanager
async def _turn(lock: asyncio.Lock, deadline: float) -> AsyncIterator[None]:
    try:
        await asyncio.wait_for(lock.acquire(), _left(deadline))
    except TimeoutError:
        raise Unchanged("earlier requests are still waiting for Kafka or the writer") from None
    try:
        yield
    finally:
        lock.release()


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.1)


class ControlTopic:
    """Connects on first use. A deadline is a time of the monotonic clock."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._failures = settings, Failures()
        self._name = topics.CONTROL.name(settings.topic_prefix)
        self._reading, self._writing = asyncio.Lock(), asyncio.Lock()
        # One for each lock, since a failure closes it.
        self._consumer = Renewed(lambda: reader(settings, self._failures))
        self._confirming = Renewed(lambda: reader(settings))
        self._records: dict[int, bytes] = {}
        """By version, those that the tables lacked when last asked."""
        self._publisher: Publisher | None = None
        self._deadline = 0.0
        self._failed_at: float | None = None

    @property
    def worth_asking(self) -> bool:
        """For a read. A server that never writes leaves Kafka alone."""
        failed = self._failed_at and time.monotonic() < self._failed_at + _REST_SECONDS
        return bool(self._settings.admin_keys and self._settings.kafka_bootstrap_servers) and (
            not failed
        )

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[float]:
        """One change at a time, so that each is checked against the last. Yields its deadline."""
        if not self._settings.kafka_bootstrap_servers:
            raise Unchanged("this API only reads, since its KAFKA_BOOTSTRAP_SERVERS is not set")
        deadline = time.monotonic() + WRITE_SECONDS
        async with _turn(self._writing, deadline):
            yield deadline

    async def after(self, version: int, deadline: float) -> dict[int, ControlRecord]:
        """The records that follow a version, in order and by their own. Raises Unchanged."""
        async with _turn(self._reading, deadline):
            try:
                found = await asyncio.to_thread(self._read, version, deadline)
            except KafkaException as error:
                raise Unchanged(self._trouble(error)) from None
        if self._failed_at:
            log.info("the control topic can be read again")
            self._failed_at = None
        return found

    async def append(self, send: Callable[[Publisher], None]) -> int:
        """Call it while `changing`. `send` also flushes. Returns a version that has the change."""
        self._deadline = time.monotonic() + WRITE_SECONDS
        try:
            return await asyncio.to_thread(self._append, send)
        except DeliveryError as error:
            if "authorization" in str(error).lower():
                raise Unchanged(describe(error)) from None
            raise Uncertain(describe(error)) from None
        except (KafkaException, TimeoutError):
            raise Uncertain(f"Kafka did not confirm within {WRITE_SECONDS:g} s") from None

    def _read(self, version: int, deadline: float) -> dict[int, ControlRecord]:
        return self._consumer.call(lambda consumer: self._read_by(consumer, version, deadline))

    def _end(self, consumer: Consumer, deadline: float) -> int:
        try:
            return offsets_in(consumer, TopicPartition(self._name, 0), _left(deadline)).stop
        except KafkaException:
            consumer.poll(0)  # delivers its log lines, which say why
            raise

    def _read_by(
        self, consumer: Consumer, version: int, deadline: float
    ) -> dict[int, ControlRecord]:
        end = self._end(consumer, deadline)
        if end < version:
            raise Unchanged(f"{self._name} has fewer records than the tables; run `prism migrate`")
        wanted = range(version + 1, end + 1)
        self._records = {v: record for v, record in self._records.items() if v in wanted}
        size = 0
        try:
            for v in wanted:
                if v not in self._records:
                    self._fetch(consumer, v, deadline)
                size += len(self._records[v])
                if size > MAX_UNCOPIED_BYTES:
                    raise Lagging
        finally:
            consumer.unassign()
        return {v: ControlRecord.FromString(self._records[v]) for v in wanted}

    def _fetch(self, consumer: Consumer, version: int, deadline: float) -> None:
        if not consumer.assignment():
            consumer.assign([TopicPartition(self._name, 0, version - 1)])
        while version not in self._records:
            message = consumer.poll(_left(deadline))
            if message is not None and not message.error():
                self._records[(message.offset() or 0) + 1] = message.value() or b""
            elif time.monotonic() > deadline:
                raise KafkaException(message.error() if message else _NO_ANSWER)

    def _append(self, send: Callable[[Publisher], None]) -> int:
        publisher = self._publisher or Publisher(self._settings, self._give_up_in_time)
        self._publisher = None
        try:
            send(publisher)
        except Exception:
            # Sent once Kafka is back, it would undo whatever was changed meanwhile.
            publisher.abandon()
            raise
        self._publisher = publisher
        return self._confirming.call(lambda consumer: self._end(consumer, self._deadline))

    def _give_up_in_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError

    def _trouble(self, error: KafkaException) -> str:
        failure = self._failures.likeliest()
        self._failures.forget()
        cause = failure.text if failure else error.args[0].str()
        trouble = f"Kafka does not give {self._name}: {cause}"
        if not self._failed_at:
            log.warning("%s", trouble)
        self._failed_at = time.monotonic()
        return trouble


async def _of_app(request: Request) -> ControlTopic:
    control: ControlTopic = request.app.state.control
    return control


Control = Annotated[ControlTopic, Depends(_of_app)]
