"""Tells the status topic that this process is at work, and what troubles it."""

import secrets
import time
from collections.abc import Sequence
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from prism_core.pb.pipeline_pb2 import Report
from prism_core.topics import STATUS
from prism_runtime.clock import now_us
from prism_runtime.kafka.clients import client_config
from prism_runtime.kafka.renewed import Renewed
from prism_runtime.settings import Settings

REPORT_SECONDS = 3
_RENEW_SECONDS = 10


class Reporter:
    """Never waits for Kafka: a report that is late is worth nothing."""

    def __init__(self, settings: Settings, stage: str) -> None:
        self.process, self._stage = secrets.token_hex(6), stage
        self._name = STATUS.name(settings.topic_prefix)
        own = {"message.timeout.ms": 4000, "on_delivery": self._delivered}
        self._producer = Renewed(lambda: Producer(client_config(settings) | own))
        self._due = self._renew_at = 0.0
        self._told: object = None
        self.failure: str | None = None
        """Why the latest report did not reach Kafka."""

    def _delivered(self, error: KafkaError | None, _: Message) -> None:
        self.failure = error.str() if error else None

    def tell(self, reports: Sequence[Report], at_once: bool = False) -> None:
        """Call it often. It sends them when that is due, or they hold news."""
        news = [(r.starting, [s.state for s in r.sources], len(r.problems)) for r in reports]
        if time.monotonic() < self._due and news == self._told and not at_once:
            return
        self._due, self._told = time.monotonic() + REPORT_SECONDS, news
        producer = self._producer.client
        for report in reports:
            report.stage, report.process, report.sent_at_us = self._stage, self.process, now_us()
            with suppress(KafkaException, BufferError):  # the service's own watch reports it
                producer.produce(self._name, report.SerializeToString(), self.process, 0)
        producer.poll(0)
        if not self.failure:
            self._renew_at = time.monotonic() + _RENEW_SECONDS
        elif time.monotonic() > self._renew_at:
            self._producer.renew()
            self._renew_at = time.monotonic() + _RENEW_SECONDS

    def last_word(self, reports: Sequence[Report]) -> None:
        self.tell(reports, at_once=True)
        self._producer.client.flush(1)
