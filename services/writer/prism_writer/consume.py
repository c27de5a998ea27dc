"""Hands one topic's batches to its table's writer, in the topic's own consumer group."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from confluent_kafka import KafkaError, Message

from prism_core.topics import Topic
from prism_domain.journal import report_loss
from prism_domain.store.session import StoreSession
from prism_domain.store.store import Store
from prism_runtime.kafka.clients import Publisher, group_id
from prism_runtime.kafka.consume_loop import Batching, ConsumeLoop, Place
from prism_runtime.postgres.session import require_same_database
from prism_runtime.service import Service
from prism_writer.consumed import read_consumed, save_consumed
from prism_writer.sentinel import Sentinel

MAX_BATCH = 2000
_SAVE_SECONDS = 2
_MAX_LARGE_MESSAGES = 100  # dead letters, positions and decoded blocks can each be very large
_JOURNAL_MS = 5  # it brings finality, which webhooks wait for
_GATHER_MS = 8  # a block's records come from several partitions, a moment apart
# The client unpacks all that it fetches, to about ten times this.
_CLIENT = {"max.partition.fetch.bytes": 65_536}


class TopicReader(ConsumeLoop):
    def __init__(
        self,
        service: Service,
        topic: Topic[Any],
        session: StoreSession,
        write: Callable[[list[Message]], None],
    ) -> None:
        settings = service.settings
        name = topic.name(settings.topic_prefix)
        super().__init__(settings, [name], group_id(settings, topic), starts={})
        self._service, self._topic, self._write = service, topic, write
        self._session, self._topic_id = session, service.kafka.topic_ids[name]
        self._saved: dict[Place, int] = {}
        self._save_at = 0.0

    def run(self, sentinel: Sentinel) -> None:
        if not sentinel.wait(self._topic):
            return
        self._service.health.beat(self._topic.label)
        with closing(self.batches(self._batching(), _CLIENT)) as batches:
            for batch in batches:
                self._write(batch)
                del batch  # or an idle topic would hold on to its last one

    def finished(self) -> None:
        self._save()

    def resume_at(self, committed: dict[Place, int]) -> dict[Place, int]:
        """A database that went back in time lacks what the group has read since."""
        name, topic_id = self.names[0], self._topic_id
        stored = self._session.run(lambda store: read_consumed(store.connection, name, topic_id))
        return {p: min(offset, stored.get(p[1], offset)) for p, offset in committed.items()}

    def _save(self) -> None:
        if self.positions and self.positions != self._saved:
            self._session.run(self._write_offsets)
            self._saved, self._save_at = dict(self.positions), time.monotonic() + _SAVE_SECONDS

    def _write_offsets(self, store: Store) -> None:
        with store.connection.transaction():
            store.connection.execute("SET LOCAL synchronous_commit = off")  # an older one is safe
            save_consumed(store.connection, self.positions, {self.names[0]: self._topic_id})
            require_same_database(store.connection, self._service.health)

    def _batching(self) -> Batching:
        settings = self.settings
        small = self._topic.family and self._topic.table
        most = max(MAX_BATCH, settings.batch_size) if small else _MAX_LARGE_MESSAGES
        own = {"account": settings.account_batch_timeout_ms, "journal": _JOURNAL_MS}
        timeout_ms = own.get(self._topic.kind, settings.batch_timeout_ms)
        gather = min(_GATHER_MS, timeout_ms) / 1000 if small else 0
        return Batching(min(settings.batch_size, most), timeout_ms / 1000, most, gather)

    def going(self) -> bool:
        health = self._service.health
        if trouble := self.trouble:
            health.waits_for_kafka(self._topic.label, trouble)
        else:
            health.beat(self._topic.label)
        if time.monotonic() >= self._save_at:
            self._save()
        return not self._service.stopping.is_set()

    def lost(self, place: Place, offset: int, held: range) -> None:
        if offset < held.start and self._topic.kind not in ("journal", "decoded"):
            group = group_id(self.settings, self._topic)
            report_loss(Publisher(self.settings), group, *place, range(offset, held.start))

    def troubled(self, error: KafkaError) -> None:
        """The service's own watch of Kafka reports an outage or a missing topic, once."""
