"""What ingest, the refractor and the writer all do around their own work."""

import gc
import logging
import os
import signal
import threading
import time
from dataclasses import dataclass, field

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from prism_core import topics
from prism_core.health import Health
from prism_core.kafka import client_config
from prism_core.probes import serve_probes
from prism_core.settings import Settings

DRAIN_SECONDS = 20
KAFKA = "Kafka"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    settings: Settings
    health: Health
    stopping: threading.Event = field(default_factory=threading.Event)


def start_service(settings: Settings) -> Service:
    """Serves the probes, handles SIGTERM and Ctrl-C, and returns once Kafka has the topics.

    The caller sets `health.started` when it is at work, and drains when `stopping` is set.
    """
    # Batches hold many small objects and few cycles; by default the collector walks them often.
    gc.freeze()
    gc.set_threshold(10_000)
    service = Service(settings, Health(settings.liveness_seconds))
    admin = AdminClient(client_config(settings))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: service.stopping.set())
    serve_probes(settings, service.health)
    while not _check_kafka(service, admin):
        if service.stopping.wait(0.5):
            raise SystemExit(0)
    threading.Thread(target=_watch_kafka, args=(service, admin), daemon=True).start()
    threading.Thread(target=_limit_drain, args=(service,), daemon=True).start()
    return service


def _check_kafka(service: Service, admin: AdminClient) -> bool:
    names = [topic.name(service.settings.topic_prefix) for topic in topics.TOPICS]
    try:
        found = admin.list_topics(timeout=5).topics
        missing = [name for name in names if name not in found]
        problem = f"topic {missing[0]} does not exist; run `prism migrate`" if missing else None
    except KafkaException as error:
        problem = error.args[0].str()
    admin.poll(0)  # empties its queue of log lines
    if problem:
        service.health.lost(KAFKA, problem)
    else:
        service.health.found(KAFKA)
    return problem is None


def _watch_kafka(service: Service, admin: AdminClient) -> None:
    while not service.stopping.wait(2):
        _check_kafka(service, admin)


def _limit_drain(service: Service) -> None:
    """Giving up is safe: no offset or position has moved past unfinished work."""
    service.stopping.wait()
    time.sleep(DRAIN_SECONDS)
    log.error("could not drain in %d s; the next start replays what is left", DRAIN_SECONDS)
    os._exit(1)
