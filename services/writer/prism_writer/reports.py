"""Copies what the services say of themselves into the tables, where the status reads it.

The writer's own report goes round through Kafka too. Its return proves that Kafka works, and that
what came before it is not an old backlog.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any

from confluent_kafka import OFFSET_END, Consumer, Message, TopicPartition
from google.protobuf.message import DecodeError
from psycopg.rows import dict_row

from prism_core.chain import MAX_CHAIN_ID, SOLANA, chain_name
from prism_core.pb.pipeline_pb2 import Report
from prism_core.topics import CONTROL, STATUS, Topic
from prism_domain.coverage.plans import planned_on
from prism_domain.status.condition import CONDITION_COLUMNS, conditions
from prism_domain.status.invoicing import export_invoicing
from prism_domain.status.problems import RETIRED
from prism_domain.status.reports import save_reports, why_stopped
from prism_runtime import metrics
from prism_runtime.clock import now_us
from prism_runtime.health import KAFKA
from prism_runtime.kafka.clients import consumer_config, reader_group
from prism_runtime.kafka.renewed import discard
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection
from prism_runtime.postgres.session import Session, require_same_database
from prism_runtime.reporting import REPORT_SECONDS, Reporter
from prism_runtime.service import Service

_TURN_SECONDS = 0.5
_ECHO_SECONDS = 6
_DEAF_SECONDS = 15
_EXPORT_SECONDS = 5
_COUNTING_SECONDS = 15  # unfinished invoices are counted to the last

_ADD_CHAIN = """
INSERT INTO chains SELECT %(chain)s WHERE NOT EXISTS (SELECT FROM chains WHERE chain_id = %(chain)s)
ON CONFLICT DO NOTHING
"""
# A stage's last report stays, since it may say why the stage ended.
_FORGET = """
DELETE FROM reports old WHERE EXISTS (
    SELECT FROM reports new WHERE new.chain_id = old.chain_id AND CASE old.stage
        WHEN %s THEN new.stage = 'ingest' AND new.heard_at > old.heard_at
        ELSE new.stage = old.stage AND new.heard_at > old.heard_at + interval '1 min' END)
"""
_CONDITION = sql(
    """SELECT chain_id, indexed AS indexed_slot, complete_through, gaps, dead_letters, {condition}
    FROM chains c JOIN watermarks USING (chain_id)""",
    condition=CONDITION_COLUMNS,
).as_string()


class Reports:
    def __init__(
        self, service: Service, chosen: Sequence[Topic[Any]], new_rules: Callable[[], None]
    ) -> None:
        """Its client also listens to the control topic, which spares asking for its end."""
        self._new_rules = new_rules
        self._service, self._labels = service, [topic.label for topic in chosen]
        self._reporter = Reporter(service.settings, "writer")
        self._echoed_at = self._turned_at = time.monotonic()
        self._hearing_since: float | None = None
        self._count_at = self._export_at = 0.0

    def run(self) -> None:
        settings = self._service.settings
        config = consumer_config(settings, reader_group(settings)) | {"auto.offset.reset": "latest"}
        config["fetch.wait.max.ms"] = 1000
        with closing(Session(settings, self._service.health, "reports")) as session:
            while self._relay(consumer := Consumer(config), session):
                discard(consumer)
            consumer.close()

    def _relay(self, consumer: Consumer, session: Session) -> bool:
        """True if the client has long been deaf, which may be its own fault and not Kafka's."""
        service, began, due, saved = self._service, time.monotonic(), 0.0, None
        status, control = (t.name(service.settings.topic_prefix) for t in (STATUS, CONTROL))
        consumer.assign([TopicPartition(name, 0, OFFSET_END) for name in (status, control)])
        while not service.stopping.is_set():
            if time.monotonic() > max(began, self._echoed_at) + _DEAF_SECONDS:
                return True
            self._reporter.tell([Report()], at_once=self._hearing_since is None)
            messages = [m for m in consumer.consume(100, _TURN_SECONDS) if not m.error()]
            if control in map(Message.topic, messages):
                self._new_rules()
            heard = self._hear([m.value() or b"" for m in messages if m.topic() == status])
            own = self._own()
            regular, news = time.monotonic() >= due, (bool(own.hearing), len(own.problems))
            if regular or news != saved:
                heard.append(own)
                saved = news
            if heard:
                session.run(partial(_save, heard))
            if regular:
                session.run(partial(require_same_database, health=service.health))
                due = time.monotonic() + REPORT_SECONDS
            if time.monotonic() >= self._export_at:
                session.run(_tidy_and_export)
                self._export_at = time.monotonic() + _EXPORT_SECONDS
            if time.monotonic() >= self._count_at:
                session.run(export_invoicing)
                self._count_at = time.monotonic() + _COUNTING_SECONDS
            service.health.beat("reports")
        return False

    def _hear(self, values: list[bytes]) -> list[Report]:
        now, heard = time.monotonic(), []
        if now - self._turned_at > _ECHO_SECONDS / 2:  # it was this process that stood still
            self._hearing_since, self._echoed_at = None, now
        self._turned_at = now
        if now - self._echoed_at > _ECHO_SECONDS:
            self._hearing_since = None
        for value in values:
            with suppress(DecodeError):
                report = Report.FromString(value)
                if report.process == self._reporter.process:
                    if now_us() - report.sent_at_us < _ECHO_SECONDS / 2 * 1e6:
                        self._echoed_at, self._hearing_since = now, self._hearing_since or now
                elif self._hearing_since and _is_of_another_stage(report):
                    heard.append(report)
        return heard

    def _own(self) -> Report:
        since = self._hearing_since
        return Report(
            stage="writer",
            process=self._reporter.process,
            topics=self._labels,
            hearing=0 if since is None else 1 + int(time.monotonic() - since),
            problems=list(self._problems()),
        )

    def _problems(self) -> Iterator[str]:
        health = self._service.health
        if time.monotonic() - self._echoed_at > _ECHO_SECONDS:
            why = health.why(KAFKA) or self._reporter.failure or "it does not answer"
            yield f"Kafka has stopped: {why}"
        elif cause := health.why(KAFKA):
            yield f"Kafka has stopped, at least in part: {cause}"
        else:
            yield from why_stopped("the writer", health)


def _is_of_another_stage(report: Report) -> bool:
    """Each writer stores its own."""
    return report.stage in ("ingest", "refractor", "machine") and report.chain_id <= MAX_CHAIN_ID


def _save(reports: Sequence[Report], connection: Connection) -> None:
    for chain_id in {report.chain_id for report in reports} - {SOLANA}:
        connection.execute(_ADD_CHAIN, {"chain": chain_id})
    save_reports(connection, reports)


def _tidy_and_export(connection: Connection) -> None:
    connection.execute(_FORGET, [RETIRED])
    rows = planned_on(connection.cursor(row_factory=dict_row), _CONDITION, None)
    for chain_id, condition in conditions(rows).items():
        metrics.HEALTHY.labels(chain_name(chain_id)).set(condition["healthy"])
