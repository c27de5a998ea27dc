"""`prism writer`: a thread for each consumer group, and one for each job beside them."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import cycle
from typing import Any

from confluent_kafka import KafkaException

from prism_core import native, topics
from prism_core.errors import FatalError
from prism_core.topics import Topic
from prism_domain.coverage.watermark import advance
from prism_domain.decoders.proving import TURNS, settle, tidy
from prism_domain.retention.limits import keep_retention
from prism_domain.store.journal_rows import refill_journal
from prism_domain.watchlist.control_topic import ControlTopic
from prism_domain.watchlist.rule_rows import copy_from
from prism_runtime import metrics
from prism_runtime.benchlog import start_bench_log
from prism_runtime.health import KAFKA
from prism_runtime.kafka.clients import Interrupted, admin_client, group_id
from prism_runtime.kafka.lag import Kept, lags
from prism_runtime.kafka.renewed import Renewed
from prism_runtime.logs import describe
from prism_runtime.postgres.session import Session
from prism_runtime.retry import OUTAGE
from prism_runtime.service import Service, run_together, start_service
from prism_runtime.settings import Settings
from prism_runtime.turns import take_turns
from prism_writer.console import Console
from prism_writer.ledger_topics import LedgerTopics
from prism_writer.recovery import LostBlocks
from prism_writer.reports import Reports
from prism_writer.rounds import Rounds
from prism_writer.topic_writer import TopicWriter

_SETTLE_SECONDS = 0.2
_WAKING_SECONDS, _LEDGER_SECONDS = 0.05, 1
_IDLE_SECONDS = 4  # between looks for work of which nothing has told
_LAG_SECONDS = 10
_TIDY_SECONDS = 5
_QUIET_SECONDS = 2

log = logging.getLogger(__name__)


def run(settings: Settings, names: Sequence[str] = ()) -> None:
    chosen = _choose(settings, names)
    settings.database  # noqa: B018  (a missing URL is reported before anything starts)
    service = start_service(settings)
    log.info(native.which_path())
    start_bench_log(settings)
    console = Console(settings.console_log)
    rows, decoded, rules, checked = (threading.Event() for _ in range(4))
    ledger = LedgerTopics(settings, partial(_ledger_waits, service))
    loops: list[Callable[[], None]] = [Rounds(service, rows, checked.set).run]
    for group in dict.fromkeys(group_id(settings, topic) for topic in chosen):
        own = [topic for topic in chosen if group_id(settings, topic) == group]
        written = decoded if own[0].kind == "decoded" else rows
        loops.append(TopicWriter(service, own, console, written.set).run)
    if any(topic.kind == "decoded" for topic in chosen):
        loops.append(partial(_keep_decoded, service, decoded))
    _catch_up(service)
    threading.Thread(target=_measure_lag, args=(service, chosen), name="lag", daemon=True).start()
    threading.Thread(target=keep_retention, args=(service,), name="retention", daemon=True).start()
    loops.append(Reports(service, chosen, rules.set).run)
    if topics.JOURNAL in chosen:
        loops += [partial(_follow_rules, service, rules), LostBlocks(service).run]
        loops.append(partial(_publish_ledger, service, ledger, checked))
    with closing(console):
        run_together(service, loops)
    _finish(service, ledger if topics.JOURNAL in chosen else None)


def _choose(settings: Settings, names: Sequence[str]) -> list[Topic[Any]]:
    """The journal and the observations go with the manifests, so a released list lacks neither."""
    try:
        chosen = {topics.find_topic(name, settings.topic_prefix) for name in names}
    except LookupError as error:
        raise FatalError(f"--topic: {error}") from None
    if any(topic.kind == "raw" for topic in chosen):
        raise FatalError("--topic: a raw topic has no table; `prism refractor` reads it")
    if topics.CONTROL in chosen:
        raise FatalError("--topic: the control topic is copied with the manifests, as `blocks`")
    if topics.SNAPSHOTS in chosen:
        raise FatalError("--topic: snapshots have no table; `prism refractor` writes them")
    if topics.STATUS in chosen:
        raise FatalError("--topic: every writer reads the status topic")
    if topics.EVENTS in chosen:
        raise FatalError("--topic: `prism notifier` fills the events topic, from the tables")
    if chosen & {topics.ENTRIES, topics.BOOKS}:
        raise FatalError(
            "--topic: the writer of `blocks` fills the ledger's topics, from the tables"
        )
    if any(topic.kind == "blocks" for topic in chosen):
        chosen |= {topics.JOURNAL, topics.OBSERVATIONS}
    written = [t for t in topics.TOPICS if t in topics.WRITTEN or t is topics.JOURNAL]
    return [topic for topic in written if topic in chosen or not names]


def _catch_up(service: Service) -> None:
    """First of all, so that tables which lack some of the ledger judge nothing by the rest."""
    health, loop = service.health, "restoring the ledger"

    def working() -> None:
        if service.stopping.is_set():
            raise SystemExit(0)  # the next start goes on
        health.beat(loop)
        health.started = True  # it may take longer than a start is given

    def failed(error: KafkaException) -> None:
        working()
        health.waits_for_kafka(loop, describe(error))

    ledger = LedgerTopics(service.settings, partial(health.waits_for_kafka, loop), working)
    with closing(Session(service.settings, health, loop)) as session:
        OUTAGE.call(lambda: session.run(ledger.catch_up), on=KafkaException, failed=failed)
    health.beat(loop, rest=math.inf)


def _ledger_waits(service: Service) -> None:
    service.health.waits_for_kafka("ledger")
    if service.stopping.is_set() and service.health.why(KAFKA):
        raise Interrupted("Kafka is away, so the next start publishes the rest of the ledger")


def _publish_ledger(service: Service, ledger: LedgerTopics, checked: threading.Event) -> None:
    """Apart from the watermark, which must never wait for Kafka."""
    session = Session(service.settings, service.health, "ledger")

    def turn() -> None:
        while session.run(ledger.publish) and not service.stopping.is_set():
            service.health.beat("ledger")

    def rest() -> None:
        service.stopping.wait(_LEDGER_SECONDS)  # a round costs the same for one block as for three
        service.stopping.wait_for(checked, _IDLE_SECONDS)

    with closing(session):
        take_turns(service, "ledger", _WAKING_SECONDS, turn, (KafkaException, Interrupted), rest)


def _keep_decoded(service: Service, written: threading.Event) -> None:
    session, turns = Session(service.settings, service.health, "decoded"), cycle(range(TURNS))
    tidy_at = quiet_at = 0.0
    busy_at = written_at = -math.inf
    while not service.stopping.is_set():
        if time.monotonic() >= tidy_at:
            session.run(lambda connection: tidy(connection, next(turns)))
            tidy_at = time.monotonic() + _TIDY_SECONDS
        if quiet_too := time.monotonic() >= quiet_at:
            quiet_at = time.monotonic() + _QUIET_SECONDS
        if session.run(partial(settle, quiet_too=quiet_too)):
            busy_at = time.monotonic()
        service.health.beat("decoded")
        if time.monotonic() < busy_at + 60:
            service.stopping.wait(_SETTLE_SECONDS)
        elif time.monotonic() < written_at + 60:  # a proof also waits for the watermark
            service.stopping.wait(1)
        elif service.stopping.wait_for(written, _TIDY_SECONDS):
            written_at = time.monotonic()


def _follow_rules(service: Service, changed: threading.Event) -> None:
    """So that the tables show a change of the watch list while no block comes."""
    settings, seen = service.settings, -1
    session = Session(settings, service.health, "rules")

    def turn() -> None:
        nonlocal seen
        if (version := control.version_in_force()) != seen:
            if version <= max(seen, 0):  # a new Kafka; ingest waits for the rules
                session.run(lambda connection: refill_journal(connection, settings))
            session.run(lambda connection: copy_from(connection, control))
            seen = version

    with closing(ControlTopic(settings)) as control:
        rest = partial(service.stopping.wait_for, changed, _IDLE_SECONDS)
        take_turns(service, "rules", _WAKING_SECONDS, turn, (KafkaException,), rest)


def _finish(service: Service, ledger: LedgerTopics | None) -> None:
    """Leaves the watermark where the drained batches put it."""
    session = Session(service.settings, service.health, "watermark")
    session.run(partial(advance, every_chain=True))
    session.run(partial(settle, quiet_too=True))
    if ledger and not service.health.why(KAFKA):
        with suppress(KafkaException, Interrupted):
            session.run(partial(ledger.publish, last=True))


def _measure_lag(service: Service, chosen: list[Topic[Any]]) -> None:
    """Asks the broker, so the figure keeps rising while a writer is stuck."""
    admin, kept = Renewed(lambda: admin_client(service.settings)), Kept()
    while True:
        with suppress(KafkaException):
            found = admin.call(lambda client: lags(client, service.settings, chosen, kept))
            for topic, behind in found.items():
                metrics.CONSUMER_LAG.labels(topic.label).set(behind)
        if service.stopping.wait(_LAG_SECONDS):
            return
