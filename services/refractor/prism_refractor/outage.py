"""Waits for Kafka to come back, and keeps readiness true meanwhile."""

from collections.abc import Callable
from typing import TypeVar

from confluent_kafka import KafkaException

from prism_runtime.health import KAFKA
from prism_runtime.retry import OUTAGE
from prism_runtime.service import Service

T = TypeVar("T")


def patiently(service: Service, ask: Callable[[], T]) -> T:
    def failed(error: KafkaException) -> None:
        if service.stopping.is_set() and not service.health.started:
            raise SystemExit(0)  # there is nothing to drain yet
        service.health.lost(KAFKA, error.args[0].str(), by="refractor")

    answer = OUTAGE.call(ask, KafkaException, failed)
    service.health.found(KAFKA, by="refractor")
    return answer
