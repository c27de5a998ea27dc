"""The one consume loop: no offset moves past work that is not done, or past a loss untold."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from prism_core.errors import PrismError
from prism_runtime.kafka.batcher import Batcher, Batching
from prism_runtime.kafka.clients import TIMEOUT, admin_client, consumer_config, reader_group
from prism_runtime.kafka.offsets import EARLIEST, LATEST, offsets_at
from prism_runtime.kafka.renewed import Renewed
from prism_runtime.retry import OUTAGE
from prism_runtime.settings import Settings

Place = tuple[str, int]
"""A topic's name and a partition."""

_IDLE_SECONDS = 0.25
_QUIET_SECONDS, _DOUBT_SECONDS, _ASK_SECONDS = 10, 3, 2

log = logging.getLogger(__name__)


class ConsumeError(PrismError):
    """A topic cannot be read."""


class ConsumeLoop(ABC):
    """A partition for which the group has no offset begins at `starts`, or else at 0.

    With no group, it reads the partitions in `starts` and commits nothing.
    """

    def __init__(
        self,
        settings: Settings,
        names: Sequence[str],
        group: str | None,
        starts: Mapping[Place, int],
    ) -> None:
        self.settings, self.names, self.group, self._starts = settings, names, group, starts
        self.owned: list[Place] | None = None if group else list(starts)
        """None while the group shares out partitions."""
        self.positions: dict[Place, int] = {} if group else dict(starts)
        """The first offset that is not done, for each owned partition. Empty until looked up."""
        self._adrift = not group
        self._failures = 0
        self._doubt: str | None = None
        self._renewals = 0
        self._admin = Renewed(lambda: admin_client(settings))

    @property
    def trouble(self) -> str | None:
        """Why it is not reading, if it is not."""
        if self.owned is None:
            return "its group has yet to share out the partitions"
        return self._doubt or ("it has yet to find its offsets" if self._adrift else None)

    @abstractmethod
    def going(self) -> bool:
        """Asked on every turn, busy or idle. After False, the waiting batch is the last."""

    @abstractmethod
    def lost(self, place: Place, offset: int, held: range) -> None:
        """Kafka does not hold the next offset. Unless this raises, reading goes on at its first."""

    @abstractmethod
    def troubled(self, error: KafkaError) -> None:
        """Hears of an error that may pass. Unless this raises, the loop tries on."""

    def resume_at(self, committed: dict[Place, int | None]) -> dict[Place, int]:
        """Where to read from, in the partitions that the group has just given."""
        return {p: self._starts.get(p, 0) if at is None else at for p, at in committed.items()}

    def completes(self, messages: Sequence[Message]) -> bool:
        """Whether their batch has nothing more to wait for."""
        return False

    def finished(self) -> None:  # noqa: B027
        """Called after the last batch, while `positions` still holds."""

    def batches(
        self, batching: Batching, client: Mapping[str, Any]
    ) -> Generator[list[Message], None, None]:
        """A batch counts as done when the next is asked for."""
        config = consumer_config(self.settings, self.group or reader_group(self.settings)) | {
            # The client commits in the background and at close, but only what has been stored.
            "enable.auto.commit": self.group is not None,
            "enable.auto.offset.store": False,
            "auto.commit.interval.ms": 1000,
            "auto.offset.reset": "error",
            **client,
        }
        self._renewed = Renewed(lambda: Consumer(config))
        try:
            while cause := (yield from self._read(batching)):
                log.warning("reading %s with a new client: %s", ", ".join(self.names), cause)
                self._renewed.renew()
            self.finished()
        finally:
            self._renewed.close()

    @property
    def _consumer(self) -> Consumer:
        return self._renewed.client

    def _read(self, batching: Batching) -> Generator[list[Message], None, str | None]:
        """With one client. Returns why, if that has to be replaced."""
        due: list[list[Message]] = []
        batcher = Batcher(due.append, batching)
        if self.group:
            self._on_revoke(self._consumer)
            self._consumer.subscribe(
                list(self.names), on_assign=self._on_assign, on_revoke=self._on_revoke
            )
        else:
            self._adrift = True
        going, quiet_since = True, time.monotonic()
        while going:
            going = self.going()
            errors = self._take(batcher) if going else []
            if errors or self._adrift or not going:
                batcher.drain()
            busy = bool(due) or batcher.patience is not None
            while due:
                yield due[0]
                self.done(due.pop(0))
            for error in errors:
                self._deal_with(error)
            if self._adrift and going:
                self._find_positions()
            if busy:
                quiet_since, self._doubt, self._renewals = time.monotonic(), None, 0
            elif going and time.monotonic() > quiet_since + self._patience:
                if cause := self._stall():
                    return cause
                quiet_since = time.monotonic()
        return None

    @property
    def _patience(self) -> float:
        """A group may wait out a lost member's session, or another member's long batch."""
        if not self._doubt:
            return _QUIET_SECONDS
        rebalance = self.settings.kafka_session_seconds * (1 + self._renewals)
        return _DOUBT_SECONDS + (rebalance if self.owned is None else 0)

    def _stall(self) -> str | None:
        """After a broker stood still, a client can stay idle for good beside one that works.

        It takes two looks, since a record, or Kafka itself, may have only just come.
        """
        doubted, self._doubt = self._doubt, None
        try:
            ends = self._ask(LATEST, self.positions or [(self.names[0], 0)], _ASK_SECONDS)
        except KafkaException:
            return None
        unfetched = any(ends[place] > offset for place, offset in self.positions.items())
        if not (cause := self.trouble or (unfetched and "records wait, and do not come")):
            self._renewals = 0
            return None
        if not doubted:
            self._doubt = cause
            return None
        self._renewals += 1
        return cause

    def _ask(self, end: OffsetSpec, places: Iterable[Place], seconds: float) -> dict[Place, int]:
        """By a client of its own, since the broker answers nothing else while a fetch waits."""
        asked = [TopicPartition(*place) for place in places]
        found = self._admin.call(lambda a: offsets_at(end, a, asked, seconds)) if asked else {}
        return {(p.topic, p.partition): offset for p, offset in found.items()}

    def done(self, messages: Sequence[Message]) -> None:
        """Stores their offsets. A reader may call it early, for the first part of a batch."""
        lasts: list[Message] = []
        for _, run in groupby(messages, Message.topic):
            own = list(run)
            lasts += dict(zip(map(Message.partition, own), own, strict=True)).values()
        for last in lasts:
            place = last.topic() or "", last.partition() or 0
            if place in self.positions:  # else it has moved on, and its new owner repeats these
                self.positions[place] = (last.offset() or 0) + 1
                if self.group:
                    with suppress(KafkaException):  # or it is moving now
                        self._consumer.store_offsets(last)

    def _take(self, batcher: Batcher[Message]) -> list[KafkaError]:
        """Gives the batcher what has arrived, and returns the errors among it."""
        patience = 0 if self._adrift else batcher.patience
        seconds = _IDLE_SECONDS if patience is None else min(patience, _IDLE_SECONDS)
        messages = self._consumer.consume(1, seconds)
        if messages and batcher.room > 1:
            messages += self._consumer.consume(batcher.room - 1, 0)
        errors = list(filter(None, map(Message.error, messages)))
        batcher.add([m for m in messages if not m.error()] if errors else messages)
        if messages and self.completes(messages):
            batcher.drain()
        return errors

    def _deal_with(self, error: KafkaError) -> None:
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._adrift = self.owned is not None
        elif error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED and self.group is None:
            pass  # the client looks up a group even though it uses none
        elif error.fatal() or "AUTHORIZATION" in error.name():
            raise ConsumeError(f"cannot read {', '.join(self.names)}: {error.str()}")
        else:
            self.troubled(error)

    def _find_positions(self) -> None:
        """Reads on from where the work is done, and tells of each offset that is not there."""
        try:
            wanted = self.positions or self.resume_at(committed(self._consumer, self.owned or ()))
            first, ends = (self._ask(end, wanted, TIMEOUT) for end in (EARLIEST, LATEST))
        except KafkaException as failure:
            self._deal_with(failure.args[0])
            time.sleep(OUTAGE.delay(self._failures))
            self._failures += 1
            return
        positions = dict(wanted)
        for place, offset in wanted.items():
            if not first[place] <= offset <= ends[place]:
                self.lost(place, offset, range(first[place], ends[place]))
                positions[place] = first[place]
        partitions = [TopicPartition(*place, offset) for place, offset in positions.items()]
        self._consumer.assign(partitions)  # the client refuses to seek in a stopped partition
        self.positions, self._adrift, self._failures, self._doubt = positions, False, 0, None
        if self.group and partitions:
            # At once, so that a new group that stops early still misses nothing from here on.
            with suppress(KafkaException):
                self._consumer.store_offsets(offsets=partitions)

    def _on_assign(self, consumer: Consumer, assigned: list[TopicPartition]) -> None:
        consumer.assign([])  # until the positions are found, which can take an outage's time
        if self._renewed.holds(consumer):
            self.owned = [(p.topic, p.partition) for p in assigned]
            self.positions, self._adrift = {}, True

    def _on_revoke(self, consumer: Consumer, *_: object) -> None:
        if self._renewed.holds(consumer):
            self.owned, self.positions, self._adrift = None, {}, False


def committed(consumer: Consumer, places: Iterable[Place]) -> dict[Place, int | None]:
    """The offsets of its group."""
    asked, found = [TopicPartition(*place) for place in places], {}
    for p in consumer.committed(asked, TIMEOUT) if asked else ():
        if p.error:
            raise KafkaException(p.error)
        found[p.topic, p.partition] = p.offset if p.offset >= 0 else None
    return found
