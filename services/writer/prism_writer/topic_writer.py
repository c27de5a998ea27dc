"""One topic, in its own consumer group: from Kafka's messages to committed rows."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from operator import attrgetter
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message

from prism_core import topics
from prism_core.chain import chain_name
from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import DeadLetter, JournalEntry
from prism_core.topics import Topic
from prism_domain.decoders.store import write_decoded
from prism_domain.journal import report_loss
from prism_domain.ledger.observations import write_observations
from prism_domain.store.journal_rows import write_journal
from prism_domain.store.packed import Packed
from prism_domain.store.partitions import range_size
from prism_domain.store.store import Store
from prism_domain.watchlist.control_topic import ControlTopic
from prism_domain.watchlist.rule_rows import copy_from
from prism_runtime import metrics
from prism_runtime.clock import now_us
from prism_runtime.kafka.clients import Publisher, group_id
from prism_runtime.kafka.consume_loop import Batching, ConsumeLoop, Place
from prism_runtime.logs import describe
from prism_runtime.postgres.connection import Connection
from prism_runtime.postgres.session import Session, require_same_database
from prism_runtime.retry import OUTAGE
from prism_runtime.service import Service
from prism_writer.console import Console
from prism_writer.consumed import read_consumed, save_consumed
from prism_writer.records import UNSTORABLE, decode
from prism_writer.sentinel import Sentinel

_MAX_REFUSED_PER_MINUTE = 100

_COUNTERS = {
    "success": metrics.TX_WRITTEN,
    "failed": metrics.TX_FAILED,
    "memo": metrics.TX_MEMO,
    "transfer": metrics.TX_TRANSFER,
    "account": metrics.ACCOUNTS_WRITTEN,
}

MAX_BATCH = 2000
_SAVE_SECONDS = 2
_MAX_LARGE_MESSAGES = 100  # dead letters, positions and decoded blocks can each be very large
_JOURNAL_MS = 5  # it brings finality, which webhooks wait for
_GATHER_MS = 8  # a block's records come from several partitions, a moment apart
# The client unpacks all that it fetches, to about ten times this.
_CLIENT = {"max.partition.fetch.bytes": 65_536}

log = logging.getLogger(__name__)


def write_records(store: Store, topic: Topic[Any], records: Sequence[Any]) -> dict[int, int]:
    if topic is topics.JOURNAL:
        write_journal(store.connection, records)
        return {}
    if topic is topics.OBSERVATIONS:
        write_observations(store.connection, records)
        return {}
    if topic.kind == "decoded":
        for name, rows in write_decoded(store, records).items():
            metrics.DECODED_ROWS.labels(name).inc(rows)
        return {}
    return store.write(topic, records) if records else {}


class TopicWriter(ConsumeLoop):
    def __init__(
        self, service: Service, topic: Topic[Any], console: Console, on_final: Callable[[], None]
    ) -> None:
        settings = service.settings
        name = topic.name(settings.topic_prefix)
        super().__init__(settings, [name], group_id(settings, topic), starts={})
        self._service, self._health = service, service.health
        self._topic, self._topic_id = topic, service.kafka.topic_ids[name]
        self._session = Session(settings, service.health, topic.label)
        self._store: Store | None = None
        self._console, self._on_final = console, on_final
        self._control, self._rules_copied = ControlTopic(settings), 0
        self._final: dict[int, int] = {}
        self._refused_at: list[float] = []
        self._saved: dict[Place, int] = {}
        self._save_at = 0.0

    def run(self, sentinel: Sentinel) -> None:
        if not sentinel.wait(self._topic):
            return
        self._health.beat(self._topic.label)
        with closing(self.batches(self._batching(), _CLIENT)) as batches:
            for batch in batches:
                self._write(batch)
                del batch  # or an idle topic would hold on to its last one

    def _write(self, messages: list[Message]) -> None:
        topic, began = self._topic, time.monotonic()
        try:
            records = decode(topic, messages)
            if topic.kind in ("blocks", "decoded"):
                self._copy_rules(max((r.rules_version for r in records), default=0))
            written = self._session.run(lambda c: write_records(self._store_on(c), topic, records))
        except UNSTORABLE as error:
            if len(messages) == 1:
                self._refuse(messages[0], error)
            else:
                self._write(messages[: len(messages) // 2])
                self._write(messages[len(messages) // 2 :])
            return
        if topic is topics.JOURNAL:
            self._note_finality(records)
        elif topic.family and records:
            metrics.BATCHES.labels(topic.label).inc()
            metrics.FLUSH_SECONDS.labels(topic.label).observe(time.monotonic() - began)
            times = map(attrgetter("created_at_us"), records)
            oldest = records.oldest_us if isinstance(records, Packed) else min(times)
            metrics.LATENCY_SECONDS.labels(topic.label).observe((now_us() - oldest) / 1e6)
            if counter := _COUNTERS.get(topic.kind):
                for chain_id, count in written.items():
                    counter.labels(chain_name(chain_id)).inc(count)
            self._console.show(topic, records)

    def _store_on(self, connection: Connection) -> Store:
        if self._store is None or self._store.connection is not connection:
            self._store = Store(connection, range_size(self.settings))
        return self._store

    def _note_finality(self, entries: Sequence[JournalEntry]) -> None:
        positions = (entry.position for entry in entries if entry.HasField("position"))
        final = self._final | {each.chain_id: each.final_block.height for each in positions}
        if final != self._final:
            self._final = final
            self._on_final()

    def _copy_rules(self, version: int) -> None:
        """Before the manifests that name them, so that no range is judged by an older list."""
        if version > self._rules_copied:
            self._rules_copied = OUTAGE.call(
                lambda: self._session.run(lambda c: copy_from(c, self._control)),
                on=KafkaException,
                failed=lambda e: self._health.waits_for_kafka(self._topic.label, describe(e)),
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
        publisher = Publisher(
            self.settings, partial(self._health.waits_for_kafka, self._topic.label)
        )
        publisher.send(topics.DLQ, str(letter.offset), letter.SerializeToString())
        publisher.flush()
        metrics.DEAD_LETTERS.inc()

    def finished(self) -> None:
        self._save()

    def resume_at(self, committed: dict[Place, int]) -> dict[Place, int]:
        """A database that went back in time lacks what the group has read since."""
        name, topic_id = self.names[0], self._topic_id
        stored = self._session.run(lambda c: read_consumed(c, name, topic_id))
        return {p: min(offset, stored.get(p[1], offset)) for p, offset in committed.items()}

    def _save(self) -> None:
        if self.positions and self.positions != self._saved:
            self._session.run(self._write_offsets)
            self._saved, self._save_at = dict(self.positions), time.monotonic() + _SAVE_SECONDS

    def _write_offsets(self, connection: Connection) -> None:
        with connection.transaction():
            connection.execute("SET LOCAL synchronous_commit = off")  # an older one is safe
            save_consumed(connection, self.positions, {self.names[0]: self._topic_id})
            require_same_database(connection, self._health)

    def _batching(self) -> Batching:
        settings = self.settings
        small = (self._topic.family and self._topic.table) or self._topic is topics.OBSERVATIONS
        most = max(MAX_BATCH, settings.batch_size) if small else _MAX_LARGE_MESSAGES
        own = {"account": settings.account_batch_timeout_ms, "journal": _JOURNAL_MS}
        timeout_ms = own.get(self._topic.kind, settings.batch_timeout_ms)
        gather = min(_GATHER_MS, timeout_ms) / 1000 if small else 0
        return Batching(min(settings.batch_size, most), timeout_ms / 1000, most, gather)

    def going(self) -> bool:
        if trouble := self.trouble:
            self._health.waits_for_kafka(self._topic.label, trouble)
        else:
            self._health.beat(self._topic.label)
        if time.monotonic() >= self._save_at:
            self._save()
        return not self._service.stopping.is_set()

    def lost(self, place: Place, offset: int, held: range) -> None:
        if offset < held.start and self._topic.kind not in ("journal", "decoded", "observations"):
            group = group_id(self.settings, self._topic)
            report_loss(Publisher(self.settings), group, *place, range(offset, held.start))

    def troubled(self, error: KafkaError) -> None:
        """The service's own watch of Kafka reports an outage or a missing topic, once."""
