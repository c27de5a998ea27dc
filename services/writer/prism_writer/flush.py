"""One batch, from Kafka's messages to committed rows."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import psycopg
from confluent_kafka import KafkaException, Message
from google.protobuf.message import DecodeError

from prism_core import topics
from prism_core.chain import chain_name
from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import DeadLetter, JournalEntry
from prism_core.topics import Topic
from prism_domain.decoders.store import write_decoded
from prism_domain.store.journal_rows import write_journal
from prism_domain.store.packed import Packed, pack
from prism_domain.store.rows import Unstorable
from prism_domain.store.session import StoreSession
from prism_domain.store.store import Store
from prism_domain.watchlist.control_topic import ControlTopic
from prism_domain.watchlist.rule_rows import copy_from
from prism_runtime import metrics
from prism_runtime.clock import now_us
from prism_runtime.kafka.clients import Publisher
from prism_runtime.logs import describe
from prism_runtime.retry import OUTAGE
from prism_runtime.service import Service
from prism_writer.console import Console

# Something else wrote to the topic: bytes that are no record, or values that no column can hold.
UNSTORABLE = (DecodeError, Unstorable, psycopg.DataError, psycopg.errors.ProgramLimitExceeded)
_MAX_REFUSED_PER_MINUTE = 100

_COUNTERS = {
    "success": metrics.TX_WRITTEN,
    "failed": metrics.TX_FAILED,
    "memo": metrics.TX_MEMO,
    "transfer": metrics.TX_TRANSFER,
    "account": metrics.ACCOUNTS_WRITTEN,
}

log = logging.getLogger(__name__)


def decode(topic: Topic[Any], messages: list[Message]) -> Sequence[Any]:
    values = list(filter(None, map(Message.value, messages)))
    return pack(topic, values) or list(map(topic.message.FromString, values))


def write_records(store: Store, topic: Topic[Any], records: Sequence[Any]) -> dict[int, int]:
    if topic is topics.JOURNAL:
        write_journal(store, records)
        return {}
    if topic.kind == "decoded":
        for name, rows in write_decoded(store, records).items():
            metrics.DECODED_ROWS.labels(name).inc(rows)
        return {}
    return store.write(topic, records) if records else {}


class Flusher:
    def __init__(
        self,
        service: Service,
        topic: Topic[Any],
        session: StoreSession,
        console: Console,
        on_final: Callable[[], None],
    ) -> None:
        self._settings, self._health = service.settings, service.health
        self._topic = topic
        self._console = console
        self._session = session
        self._refused_at: list[float] = []
        self._control, self._rules_copied = ControlTopic(service.settings), 0
        self._on_final = on_final
        self._final: dict[int, int] = {}

    def __call__(self, messages: list[Message]) -> None:
        topic, began = self._topic, time.monotonic()
        try:
            records = decode(topic, messages)
            if topic.kind in ("blocks", "decoded"):
                self._copy_rules(max((r.rules_version for r in records), default=0))
            written = self._session.run(lambda store: write_records(store, topic, records))
        except UNSTORABLE as error:
            if len(messages) == 1:
                self._refuse(messages[0], error)
            else:
                self(messages[: len(messages) // 2])
                self(messages[len(messages) // 2 :])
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
                lambda: self._session.run(lambda s: copy_from(s.connection, self._control)),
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
            self._settings, partial(self._health.waits_for_kafka, self._topic.label)
        )
        publisher.send(topics.DLQ, str(letter.offset), letter.SerializeToString())
        publisher.flush()
        metrics.DEAD_LETTERS.inc()
