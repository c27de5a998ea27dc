"""Announces this refractor's rules once, and from then on follows the control topic."""

import logging
import os

from prism_core.pb.pipeline_pb2 import RawBlock
from prism_decode.rules import Rules
from prism_domain.watchlist.control import ControlLog, rules_from
from prism_refractor.outage import patiently
from prism_runtime import metrics
from prism_runtime.kafka.clients import Publisher
from prism_runtime.service import Service

_ANNOUNCED = "PRISM_ANNOUNCED_RULES"
"""In the environment, which a process that starts over after a loss in Kafka keeps."""

log = logging.getLogger(__name__)


class RulesInForce:
    def __init__(self, service: Service) -> None:
        """Only here, or two replicas with different settings would take turns for ever."""
        self._service, self._own = service, rules_from(service.settings)
        self._control = ControlLog(service.settings, saves_snapshots=True)
        self._version, self._last = 0, self._own
        patiently(service, self._announce)
        self._report()

    def _announce(self) -> None:
        """Starting over is no restart: it must not undo what another replica has put in force."""
        if not 0 < int(os.environ.get(_ANNOUNCED, 0)) <= len(self._control.read()):
            self._control.announce(Publisher(self._service.settings))
            os.environ[_ANNOUNCED] = str(len(self._control.book))

    def of(self, block: RawBlock) -> Rules:
        rules = patiently(self._service, lambda: self._control.rules_for(block))
        self._report()
        return rules

    def _report(self) -> None:
        rules = self._control.in_force()
        if rules.version == self._version:
            return
        before, self._version, self._last = self._last, rules.version, rules
        metrics.RULES_VERSION.set(rules.version)
        metrics.RULES_DIFFER.set(rules != self._own)
        if rules not in (self._own, before):
            log.warning(
                "the rules in force, version %d, differ from this refractor's settings; "
                "it follows them, and a restart would put its own in force",
                rules.version,
            )
