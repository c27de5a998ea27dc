"""Keeps readiness and the log true to whether Kafka serves the topics, and notices its losses."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from confluent_kafka import KafkaException

from prism_core.errors import FatalError, PrismError
from prism_runtime.health import KAFKA, Health
from prism_runtime.kafka.clients import Cluster, Unreachable
from prism_runtime.kafka.continuity import Continuity
from prism_runtime.kafka.renewed import Renewed
from prism_runtime.settings import Settings

_RESTORE_SECONDS = 10

log = logging.getLogger(__name__)


class KafkaWatch:
    def __init__(self, settings: Settings, healths: Sequence[Health]) -> None:
        self._healths = healths
        self._cluster = Renewed(lambda: Cluster(settings))
        self._told: set[str] = set()  # in this outage
        self._continuity = Continuity(settings)
        self._looking = threading.Lock()
        self.loss: str | None = None
        """What Kafka has lost. Offsets, rules and links in memory are then void."""

    @property
    def topic_ids(self) -> dict[str, str]:
        return self._continuity.ids

    def check(self, timeout: float = 5) -> bool:
        """Whether Kafka serves the topics."""
        try:
            self._look(timeout)
        except Unreachable as error:
            self._lost(error.failure.text, lasting=error.failure.refusal)
        except PrismError as error:
            self._lost(str(error), lasting=True)
        except KafkaException as error:
            self._lost(f"a partition is not served: {error.args[0].str()}", lasting=False)
        else:
            self._told.clear()
            for health in () if self.loss else self._healths:
                health.found(KAFKA)
        return not self._told

    def explain(self, error: BaseException) -> str | None:
        """The trouble in Kafka that may have made a service fail, if a new start can outlast it."""
        try:
            self._look(5)
        except Unreachable as away:
            # A new start waits for Kafka, and then meets whatever else is wrong again.
            passing = not (away.failure.refusal or isinstance(error, FatalError))
            return str(away) if passing and self.topic_ids else None
        except PrismError as missing:
            return self.loss or (str(missing) if self.topic_ids else None)
        except KafkaException as unserved:
            return None if isinstance(error, FatalError) else unserved.args[0].str()
        return self.loss

    def _look(self, timeout: float) -> None:
        with self._looking:
            try:
                self._cluster.client.require_topics(timeout, led=True)
                if change := self._continuity.broken(self._cluster.client.admin, timeout):
                    for health in self._healths:
                        health.lost(KAFKA, change)
                    self._await_rules()
                    self.loss = change
            except (KafkaException, PrismError):
                self._cluster.renew()  # so that an outage is never its own fault
                raise

    def _await_rules(self) -> None:
        """A refractor that started before they are restored would take a version's place."""
        due = time.monotonic() + _RESTORE_SECONDS
        while not self._continuity.has_all_rules and time.monotonic() < due:
            time.sleep(0.5)
            with suppress(KafkaException):
                self._continuity.broken(self._cluster.client.admin, 5)

    def _lost(self, problem: str, lasting: bool) -> None:
        """A broker that was away may come back and refuse us, or lack the topics, which is news."""
        if lasting and self._told and problem not in self._told:
            log.warning("Kafka is still unavailable: %s", problem)
        for health in self._healths:
            health.lost(KAFKA, problem)
        self._told.add(problem)
