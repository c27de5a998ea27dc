"""The topics of one consumer group: from Kafka's messages to committed rows.

They share one client, so a block costs a few fetches and one transaction for all its tables.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message

from prism_core import topics
from prism_core.chain import chain_name
from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import DeadLetter
from prism_core.topics import Topic
from prism_domain.journal import report_loss
from prism_domain.store.packed import Packed
from prism_domain.store.partitions import range_size
from prism_domain.store.store import Batches, Store
from prism_domain.watchlist.control_topic import ControlTopic
from prism_domain.watchlist.rule_rows import copy_from
from prism_runtime import metrics
from prism_runtime.clock import now_us
from prism_runtime.kafka.batcher import Batching
from prism_runtime.kafka.clients import TIMEOUT, Publisher, group_id
from prism_runtime.kafka.consume_loop import ConsumeLoop, Place
from prism_runtime.kafka.offsets import LATEST
from prism_runtime.logs import describe
from prism_runtime.postgres.connection import Connection
from prism_runtime.postgres.session import Session, require_same_database
from prism_runtime.retry import OUTAGE
from prism_runtime.service import Service
from prism_writer.console import Console
from prism_writer.consumed import read_consumed, released_offsets, save_consumed
from prism_writer.records import UNSTORABLE, Written, decode, write_records

_MAX_REFUSED_PER_MINUTE = 100

_COUNTERS = {
    "success": metrics.TX_WRITTEN,
    "failed": metrics.TX_FAILED,
    "memo": metrics.TX_MEMO,
    "transfer": metrics.TX_TRANSFER,
    "account": metrics.ACCOUNTS_WRITTEN,
}

MAX_BATCH = 10_000
_OWN_COMMIT = 1000  # so many rows of a table are worth a connection, and perhaps a core
_SAVE_SECONDS = 2
_MAX_DECODED_BLOCKS = 100  # each can be very large
_GATHER_MS = 25  # for the manifest, which follows a block's records
_CLIENT = {
    # The client unpacks all that it fetches, to a few times this.
    "max.partition.fetch.bytes": 65_536,
    "fetch.max.bytes": 1 << 20,
    "queued.max.messages.kbytes": 3072,
    "queued.min.messages": MAX_BATCH,
    "fetch.wait.max.ms": 3000,  # a record ends the wait
}

log = logging.getLogger(__name__)


class _Stores(threading.local):
    """A connection for each thread that writes."""

    def __init__(self, service: Service, loop: str) -> None:
        self.session = Session(service.settings, service.health, loop)
        self._span = range_size(service.settings)
        self._store: Store | None = None

    def write(self, batches: Batches) -> Written:
        def work(connection: Connection) -> Written:
            if self._store is None or self._store.connection is not connection:
                self._store = Store(connection, self._span)
            return write_records(self._store, batches)

        return self.session.run(work)


class TopicWriter(ConsumeLoop):
    def __init__(
        self,
        service: Service,
        chosen: Sequence[Topic[Any]],
        console: Console,
        written: Callable[[], None],
    ) -> None:
        """`written` is called after each batch."""
        settings, self._decoded = service.settings, chosen[0].kind == "decoded"
        self._topics = {topic.name(settings.topic_prefix): topic for topic in chosen}
        super().__init__(settings, list(self._topics), group_id(settings, chosen[0]), starts={})
        self._service, self._health = service, service.health
        self._loop = (self.group or "").removeprefix(f"{settings.topic_prefix}.")
        self._topic_ids = {name: service.kafka.topic_ids[name] for name in self._topics}
        self._manifests = {name for name, topic in self._topics.items() if topic.kind == "blocks"}
        self._stores = _Stores(service, self._loop)
        self._helpers = ThreadPoolExecutor(3, "tables")
        self._console, self._written = console, written
        self._control, self._rules_copied = ControlTopic(settings), 0
        self._refused_at: list[float] = []
        self._saved: dict[Place, int] = {}
        self._save_at = 0.0

    def run(self) -> None:
        self._health.beat(self._loop)
        with self._helpers, closing(self.batches(self._batching(), _CLIENT)) as batches:
            for batch in batches:
                self._write(batch)
                self._written()
                del batch  # or an idle writer would hold on to its last one

    def completes(self, messages: Sequence[Message]) -> bool:
        return not self._manifests.isdisjoint(map(Message.topic, messages))

    def _write(self, messages: list[Message]) -> None:
        began, by_topic = time.monotonic(), defaultdict[Topic[Any], list[Message]](list)
        for name, run in groupby(messages, Message.topic):
            by_topic[self._topics[name or ""]] += run
        try:
            batches = {topic: decode(topic, own) for topic, own in by_topic.items()}
            ruled = (batches[topic] for topic in batches if topic.kind in ("blocks", "decoded"))
            self._copy_rules(max((r.rules_version for own in ruled for r in own), default=0))
            written = self._store(batches)
        except UNSTORABLE as error:
            if len(messages) == 1:
                self._refuse(messages[0], error)
            else:
                self._write(messages[: len(messages) // 2])
                self._write(messages[len(messages) // 2 :])
            return
        for topic, records in batches.items():
            if topic.family and records:
                _count(topic, records, written.get(topic, {}), time.monotonic() - began)
                self._console.show(topic, records)

    def _store(self, batches: Batches) -> Written:
        """On a backlog the large tables go side by side, and then the rest."""
        large = [t for t, own in batches.items() if len(own) >= _OWN_COMMIT and t.kind != "blocks"]
        apart = [self._helpers.submit(self._stores.write, {t: batches[t]}) for t in large]
        wait(apart)
        written = {topic: rows for each in apart for topic, rows in each.result().items()}
        return written | self._stores.write({t: batches[t] for t in batches if t not in large})

    def _copy_rules(self, version: int) -> None:
        """Before the manifests that name them, so that no range is judged by an older list."""
        if version > self._rules_copied:
            self._rules_copied = OUTAGE.call(
                lambda: self._stores.session.run(lambda c: copy_from(c, self._control)),
                on=KafkaException,
                failed=lambda e: self._health.waits_for_kafka(self._loop, describe(e)),
            )

    def _refuse(self, message: Message, error: Exception) -> None:
        now, reason = time.monotonic(), f"cannot be stored: {describe(error)}"
        self._refused_at = [at for at in self._refused_at if at > now - 60] + [now]
        if len(self._refused_at) > _MAX_REFUSED_PER_MINUTE:
            raise PrismError(f"too many records of {message.topic()} in a minute {reason}")
        letter = DeadLetter(
            topic=message.topic(),
            partition=message.partition(),
            offset=message.offset(),
            tx_index=-1,
            reason=reason,
            payload=(message.value() or b"")[: 256 << 10],
            created_at_us=max(message.timestamp()[1], 0) * 1000,
        )
        log.warning("%s[%d] offset %d %s", letter.topic, letter.partition, letter.offset, reason)
        publisher = Publisher(self.settings, partial(self._health.waits_for_kafka, self._loop))
        publisher.send(topics.DLQ, str(letter.offset), letter.SerializeToString())
        publisher.flush()
        metrics.DEAD_LETTERS.inc()

    def finished(self) -> None:
        self._save()

    def resume_at(self, committed: dict[Place, int | None]) -> dict[Place, int]:
        """A database that went back in time lacks what the group has read since."""
        stored = self._stores.session.run(lambda c: read_consumed(c, self._topic_ids))
        self._saved = dict(stored)
        unknown = [place for place, at in committed.items() if at is None and place not in stored]
        ends = self._ask(LATEST, unknown, TIMEOUT)
        stored |= released_offsets(self.settings, [place for place in unknown if ends[place]])
        return {
            place: stored.get(place, 0) if at is None else min(at, stored.get(place, at))
            for place, at in committed.items()
        }

    def _save(self) -> None:
        if self.positions.items() - self._saved.items():
            self._stores.session.run(self._write_offsets)
            self._saved, self._save_at = dict(self.positions), time.monotonic() + _SAVE_SECONDS

    def _write_offsets(self, connection: Connection) -> None:
        moved = {place: at for place, at in self.positions.items() if self._saved.get(place) != at}
        with connection.transaction():
            connection.execute("SET LOCAL synchronous_commit = off")  # an older one is safe
            save_consumed(connection, moved, self._topic_ids)
            require_same_database(connection, self._health)

    def _batching(self) -> Batching:
        settings = self.settings
        most = _MAX_DECODED_BLOCKS if self._decoded else max(MAX_BATCH, settings.batch_size)
        timeout_ms = min(
            settings.account_batch_timeout_ms
            if topic.kind == "account"
            else settings.batch_timeout_ms
            for topic in self._topics.values()
        )
        gather = min(_GATHER_MS, timeout_ms) / 1000
        return Batching(min(settings.batch_size, most), timeout_ms / 1000, most, gather)

    def going(self) -> bool:
        if trouble := self.trouble:
            self._health.waits_for_kafka(self._loop, trouble)
        else:
            self._health.beat(self._loop)
        if time.monotonic() >= self._save_at:
            self._save()
        return not self._service.stopping.is_set()

    def lost(self, place: Place, offset: int, held: range) -> None:
        if offset < held.start and self._topics[place[0]].table:
            missed = range(offset, held.start)
            report_loss(Publisher(self.settings), self.group or "", *place, missed)

    def troubled(self, error: KafkaError) -> None:
        """The service's own watch of Kafka reports an outage or a missing topic, once."""


def _count(
    topic: Topic[Any], records: Sequence[Any], written: Mapping[int, int], seconds: float
) -> None:
    metrics.BATCHES.labels(topic.label).inc()
    metrics.FLUSH_SECONDS.labels(topic.label).observe(seconds)
    times = map(attrgetter("created_at_us"), records)
    oldest = records.oldest_us if isinstance(records, Packed) else min(times)
    metrics.LATENCY_SECONDS.labels(topic.label).observe((now_us() - oldest) / 1e6)
    if counter := _COUNTERS.get(topic.kind):
        for chain_id, count in written.items():
            counter.labels(chain_name(chain_id)).inc(count)
