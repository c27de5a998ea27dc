"""Holds a chain that gives too many dead letters, so that the others can go on.

Its messages are still read, since a partition may carry another chain's too. They are dropped,
and no commit passes the first of them, so the next start finds them all in Kafka.
"""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from google.protobuf.message import DecodeError

from prism_core import topics
from prism_core.chain import SOLANA, chain_name
from prism_core.errors import FatalError
from prism_core.pb.pipeline_pb2 import RawChunk
from prism_decode.chunks import Origin
from prism_domain.journal import read_journal
from prism_refractor.outage import patiently
from prism_runtime import metrics
from prism_runtime.service import Service

NAMELESS = "evm-unknown"
"""Stands for the chain of a message in the EVM topic that names none."""

_WINDOW_SECONDS = 60
_TOLERATED = 100

log = logging.getLogger(__name__)


class _Batch(NamedTuple):
    at: float
    transactions: int
    dead: int


class DeadLetterRate:
    """Notices a broken decoder before it drains a whole chain into dead letters."""

    def __init__(self, max_ratio: float) -> None:
        self._max_ratio, self._batches = max_ratio, deque[_Batch]()

    def excess(self, now: float, decoded: int, dead: int) -> str | None:
        """Counts a batch in, and says so if the last minute then has too many dead letters."""
        self._batches.append(_Batch(now, decoded + dead, dead))
        while self._batches[0].at <= now - _WINDOW_SECONDS:
            self._batches.popleft()
        if not dead:
            return None
        transactions = sum(batch.transactions for batch in self._batches)
        letters = sum(batch.dead for batch in self._batches)
        if letters <= _TOLERATED or letters <= transactions * self._max_ratio:
            return None
        return (
            f"{letters} of the last minute's {transactions} transactions could not be "
            f"decoded, which is above DLQ_MAX_RATIO={self._max_ratio:g}"
        )


class Holds:
    def __init__(self, service: Service) -> None:
        settings = service.settings
        self._service = service
        self._solana_topic = topics.RAW.name(settings.topic_prefix)
        self._rates = defaultdict[str, DeadLetterRate](
            lambda: DeadLetterRate(settings.dlq_max_ratio)
        )
        self._seen: set[str] = set()
        self.chains: set[str] = set()
        self.first_offsets: dict[tuple[str, int], int] = {}
        """By topic and partition, the first message that was left."""

    def chain_of(self, origin: Origin, value: bytes) -> str:
        chain = chain_name(SOLANA) if origin.topic == self._solana_topic else NAMELESS
        with suppress(DecodeError):
            if (chunk := RawChunk.FromString(value)).HasField("block"):
                chain = chain_name(chunk.block.chain_id)
        self._seen.add(chain)
        return chain

    def excess(self, chain: str, decoded: int, dead: int) -> str | None:
        return self._rates[chain].excess(time.monotonic(), decoded, dead)

    def hold(self, chain: str, reason: str) -> None:
        """Until the process ends. With no other chain to work for, that is now."""
        if not self._known() - {chain, NAMELESS}:
            raise FatalError(reason)
        self.chains.add(chain)
        log.error("%s is held, and its messages wait in Kafka: %s", chain, reason)
        self._service.health.lost(f"decoding {chain}", "it is held until the refractor restarts")
        metrics.HELD_CHAINS.set(len(self.chains))

    def leave(self, origins: Iterable[Origin]) -> None:
        for origin in origins:
            place = origin.topic, origin.partition
            first = self.first_offsets.get(place, origin.offset)
            self.first_offsets[place] = min(first, origin.offset)

    def _known(self) -> set[str]:
        """The journal too: after a restart, the bad messages may be the first to arrive."""
        journal = patiently(self._service, lambda: read_journal(self._service.settings))
        kinds = ((entry, entry.WhichOneof("entry")) for entry in journal.values())
        positions = [getattr(e, kind) for e, kind in kinds if kind in ("position", "backfill")]
        return self._seen | {chain_name(position.chain_id) for position in positions}
