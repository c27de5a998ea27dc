"""Marks blocks with the rules under which they are to be decoded."""

from collections.abc import Callable

from confluent_kafka import KafkaException

from prism_core.pb.pipeline_pb2 import ORIGIN_INGEST
from prism_domain.watchlist.control_topic import ControlTopic
from prism_nodes.block import SourceBlock
from prism_runtime.kafka.clients import Forgotten
from prism_runtime.retry import OUTAGE

Stamp = Callable[[list[SourceBlock]], list[SourceBlock]]
"""Runs in a thread, just before publishing. It may change headers, and returns what to publish."""


class CurrentRules:
    """The Stamp of a chain's live blocks."""

    def __init__(self, rules: ControlTopic, waiting: Callable[[str], None]) -> None:
        self._rules, self._waiting, self._version = rules, waiting, 0

    def __call__(self, blocks: list[SourceBlock]) -> list[SourceBlock]:
        """A block that has a version keeps it: it is another copy of one that was published."""
        version = OUTAGE.call(self._rules.version_in_force, KafkaException, self._failed)
        if version < self._version:
            # While the topic is being restored, its latest version lacks the newest wallets.
            raise Forgotten(f"the rules went back from version {self._version} to {version}")
        self._version = version
        for block in blocks:
            block.header.rules_version = block.header.rules_version or version
            block.header.origin = ORIGIN_INGEST
        return blocks

    def _failed(self, error: KafkaException) -> None:
        self._waiting(f"the control topic cannot be read: {error.args[0].str()}")
