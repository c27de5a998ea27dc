"""Asks again for published blocks that Kafka has lost."""

import logging
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from confluent_kafka import KafkaException

from prism_core import topics
from prism_core.chain import chain_name
from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import Gap, JournalEntry, RefetchRequest
from prism_core.topics import Topic
from prism_domain.coverage.gaps import open_holes
from prism_domain.coverage.spans import Span, common, inside, without
from prism_domain.journal import write_entry
from prism_domain.store.chain_tables import tables_of
from prism_runtime import metrics
from prism_runtime.kafka.clients import Publisher, admin_client
from prism_runtime.kafka.lag import unread
from prism_runtime.kafka.renewed import Renewed
from prism_runtime.postgres.connection import Connection, column, scalar
from prism_runtime.postgres.session import Session
from prism_runtime.retry import Retry
from prism_runtime.service import Service
from prism_runtime.turns import take_turns

_LOOP = "lost blocks"
_LOOK_SECONDS = 2
_PATIENCE = Retry(10, 600)  # it grows while fetching again does not help
_MOST_REVISIONS = 10_000

_POSITION = """
SELECT greatest(start, retained_from), head, source_gaps FROM chains
WHERE chain_id = %s AND saved_at_us > 0 AND start IS NOT NULL AND head IS NOT NULL
"""
_UNCHECKED = "SELECT true FROM changes WHERE chain_id = %s AND height BETWEEN %s AND %s LIMIT 1"
# A copy must outrank a withdrawal, and need only equal any other revision.
_REVISIONS = """
SELECT height, revision + (withdrawal IS NOT DISTINCT FROM revision)::int
FROM revisions, unnest(%s::int8[], %s::int8[]) span (first, last)
WHERE chain_id = %s AND height BETWEEN first AND last ORDER BY height DESC LIMIT %s
"""

log = logging.getLogger(__name__)


def missing_ranges(connection: Connection, chain_id: int) -> list[Span]:
    """The heights that ingest holds for published, and of which the tables lack something."""
    for start, head, source_gaps in connection.execute(_POSITION, [chain_id]).fetchall():
        _, holes = open_holes(connection, chain_id, start, head)
        spans = inside((Span(h.first, h.last) for h in holes if h.lacking), Span(start, head))
        return without(spans, (Span(first, last) for first, last, _ in source_gaps))
    return []


def still_missing(connection: Connection, chain_id: int, before: Sequence[Span]) -> list[Span]:
    return common(missing_ranges(connection, chain_id), before)


class LostBlocks:
    """Asks ingest again for the blocks that it published and that will not come, for any cause.

    Waiting a fixed time would fetch a whole backlog twice. So a block counts as lost only once the
    refractor, and then the writers, have read all that their topics held when it was first missed.
    """

    def __init__(self, service: Service) -> None:
        self._service, self._settings = service, service.settings
        self._session = Session(service.settings, service.health, _LOOP)
        self._waiting = partial(service.health.waits_for_kafka, _LOOP)
        self._admin = Renewed(lambda: admin_client(service.settings))
        self._watches: dict[int, Iterator[None]] = {}

    def run(self) -> None:
        with closing(self._session):
            take_turns(
                self._service, _LOOP, _LOOK_SECONDS, self._turn, (KafkaException, PrismError)
            )

    def _turn(self) -> None:
        for chain_id in self._session.run(lambda c: column(c, "SELECT chain_id FROM chains")):
            watch = self._watches.pop(chain_id, None) or self._watch(chain_id)
            next(watch)  # one that fails is begun anew
            self._watches[chain_id] = watch

    def _watch(self, chain_id: int) -> Iterator[None]:
        """Each yield is a pause, in which the other chains have their turn."""
        asked: list[Span] = []
        repeats = 0
        while True:
            yield
            yield  # while nothing is missed, every other turn is enough
            suspects = self._session.run(lambda c: missing_ranges(c, chain_id))
            repeats = repeats + 1 if without(asked, suspects) != asked else 0
            for _ in (
                self._passage(chain_id, suspects, _PATIENCE.delay(repeats)) if suspects else ()
            ):
                yield
                if not (suspects := self._narrowed(chain_id, suspects)):
                    break
            if asked := suspects:
                self._ask(chain_id, suspects)

    def _narrowed(self, chain_id: int, suspects: list[Span]) -> list[Span]:
        return self._session.run(lambda c: still_missing(c, chain_id, suspects))

    def _passage(self, chain_id: int, suspects: list[Span], seconds: float) -> Iterator[None]:
        """Ends when whatever Kafka holds of them must have reached the watermark."""
        due = time.monotonic() + seconds
        while time.monotonic() < due:
            yield
        yield from self._read_through([topics.raw_topic(chain_id)])
        yield from self._read_through(tables_of(chain_id).topics)
        ends = [chain_id, suspects[0].first, suspects[-1].last]
        while self._session.run(lambda c: scalar(c, _UNCHECKED, ends)):
            yield
        yield

    def _read_through(self, wanted: Sequence[Topic[Any]]) -> Iterator[None]:
        left = self._unread(wanted)
        ends = {(t, p): span.stop for t in left for p, span in left[t].items() if span}
        while ends:
            yield
            left = self._unread({topic for topic, _ in ends})
            ends = {
                (topic, partition): end
                for (topic, partition), end in ends.items()
                if (span := left[topic].get(partition)) and span.start < end
            }

    def _unread(self, wanted: Collection[Topic[Any]]) -> dict[Topic[Any], dict[int, range]]:
        return self._admin.call(lambda admin: unread(admin, self._settings, wanted))

    def _ask(self, chain_id: int, lost: list[Span]) -> None:
        params = [*map(list, zip(*lost, strict=True)), chain_id, _MOST_REVISIONS]
        revisions = self._session.run(lambda c: c.execute(_REVISIONS, params).fetchall())
        gaps = [Gap(first=first, last=last) for first, last in lost]
        entry = JournalEntry(
            lack=RefetchRequest(chain_id=chain_id, gaps=gaps, revisions=dict(revisions))
        )
        chain, count = chain_name(chain_id), sum(last - first + 1 for first, last in lost)
        log.warning(
            "%s: %d heights from %d to %d were published and did not arrive; asking ingest again",
            *(chain, count, lost[0].first, lost[-1].last),
        )
        write_entry(Publisher(self._settings, self._waiting), f"{chain}/lack", entry)
        metrics.BLOCKS_LOST.labels(chain).inc(count)
