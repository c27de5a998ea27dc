"""Keeps the ledger and the topics that never expire equal, whichever of the two has lost something.

The tables note how far they know the books topic. If that is longer, they are new or were restored,
and take it in before anything is settled or published. A topic that was made anew is filled again.
"""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from confluent_kafka import TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient
from psycopg.types.json import Jsonb

from prism_core.pb.ledger_pb2 import Observation
from prism_core.topics import BOOKS, ENTRIES, OBSERVATIONS, Topic
from prism_domain.coverage.plans import planned
from prism_domain.ledger import books, outbox, ranges
from prism_domain.ledger.observations import key_of, stored_observations, write_observations
from prism_domain.ledger.restoring import restore_books
from prism_domain.store.partitions import range_size
from prism_domain.watchlist.rule_rows import copy_rules
from prism_runtime.kafka.clients import TIMEOUT, Publisher, admin_client, scan
from prism_runtime.kafka.offsets import LATEST, offsets_at
from prism_runtime.kafka.renewed import Renewed
from prism_runtime.postgres.connection import Connection, scalar
from prism_runtime.settings import Settings
from prism_writer.consumed import read_consumed, save_consumed
from prism_writer.records import write_readable

_TOPICS: tuple[Topic[Any], ...] = (ENTRIES, BOOKS, OBSERVATIONS)
_RANGE_SECONDS, _RANGE_BYTES_A_SECOND = 2, 1000
_IDLE_RANGE_SECONDS = 30  # each record is synced to disk, and an idle range has little to add
_STILL_RANGE_SECONDS = 60  # retention changes a range that does not grow

# Sessions' locks, since no transaction may stay open while Kafka is away.
_COMPARING, _PUBLISHING = "prism.books.comparing", "prism.books"
_LOCK = "SELECT true FROM pg_advisory_lock(hashtext(%s))"
_TRY_LOCK = "SELECT pg_try_advisory_lock(hashtext(%s))"
_UNLOCK = "SELECT pg_advisory_unlock(hashtext(%s))"

_NOTED = "SELECT next_offset, restoring_from, ids FROM ledger_topics"
_NOTE = """
INSERT INTO ledger_topics (next_offset, restoring_from, ids) VALUES (%s, %s, %s)
ON CONFLICT (single) DO UPDATE SET (next_offset, restoring_from, ids) = (
    excluded.next_offset, excluded.restoring_from, excluded.ids)
"""
_WORK = "SELECT restoring_from IS NOT NULL, EXISTS (TABLE unpublished) FROM ledger_topics"

log = logging.getLogger(__name__)


class _Noted(NamedTuple):
    next_offset: int = 0
    restoring_from: int | None = None
    ids: Mapping[str, str] = {}
    """By label."""


class _Held(NamedTuple):
    id: str
    end: int
    """Of its first partition, which is the only one of those that Prism reads."""


class _Diverged(Exception):
    """The books topic is not where the tables left it, so one of the two has lost something."""


class LedgerTopics:
    def __init__(
        self,
        settings: Settings,
        waiting: Callable[[], None] = lambda: None,
        working: Callable[[], None] = lambda: None,
    ) -> None:
        """`waiting` is a publisher's, and `working` is called after each step of a long job."""
        self._settings, self._working = settings, working
        self._admin = Renewed(lambda: admin_client(settings))
        self._publisher = Renewed(lambda: Publisher(settings, waiting, compress=True))
        self._ranges: dict[int, ranges.WalletsRange] = {}
        self._ranges_at = self._soonest_at = self._still_at = 0.0
        self._busy_at = time.monotonic()

    def catch_up(self, connection: Connection) -> None:
        """Before a writer's first round. Whoever is publishing has done it for this database."""
        with _locked(connection, _COMPARING), _locked(connection, _PUBLISHING, _TRY_LOCK) as ours:
            if ours:
                self._compare(connection, whole=False)

    def restore(self, connection: Connection) -> int:
        """Takes in all that the topics hold. Returns how many entries and rows that changed."""
        with _locked(connection, _COMPARING), _locked(connection, _PUBLISHING):
            return self._compare(connection, whole=True)

    def refill(self, connection: Connection) -> None:
        """Fills the topics that are new. Tables that lack something are left to a writer."""
        with _locked(connection, _COMPARING), _locked(connection, _PUBLISHING, _TRY_LOCK) as ours:
            held, noted = self._admin.call(self._held), _read_noted(connection)
            if ours and _first_unknown(noted, held[BOOKS]) is None:
                self._queue_lost(connection, noted, held)
                connection.execute("ANALYZE unpublished")  # it may hold the whole ledger
                with suppress(_Diverged):
                    while self._publish(connection, with_ranges=True):
                        pass

    def publish(self, connection: Connection, last: bool = False) -> bool:
        """Returns whether more may be waiting. After the `last`, the ranges are up to date too."""
        interrupted, queued = next(iter(planned(connection, _WORK, None)), (False, True))
        if not interrupted:
            if not ((with_ranges := last or self._ranges_are_due(connection)) or queued):
                return False
            with suppress(_Diverged), _locked(connection, _PUBLISHING, _TRY_LOCK) as ours:
                return ours and self._publish(connection, with_ranges)
        self.catch_up(connection)
        return not interrupted

    def _ranges_are_due(self, connection: Connection) -> bool:
        if (now := time.monotonic()) < self._ranges_at:
            return False
        self._ranges_at = now + _RANGE_SECONDS
        return now >= self._still_at or ranges.has_grown(connection)

    def _publish(self, connection: Connection, with_ranges: bool) -> bool:
        if with_ranges:
            ranges.queue_times(connection)
        with connection.transaction():
            connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            if (noted := _read_noted(connection)).restoring_from is not None:
                return False
            due = outbox.due_blocks(connection)
            entries = list(outbox.due_entries(connection, due)) if due else []
            records = list(books.block_records(connection, due))
            with_ranges = with_ranges and not outbox.is_full(due)
            found = ranges.read_ranges(connection, due) if with_ranges else {}
        changed = {c: now for c, now in found.items() if now != self._ranges.get(c)}
        parts = [part for c, now in changed.items() for part in books.records_of(now.text, c)]
        if entries:
            self._busy_at = time.monotonic()
            self._ranges_at = min(self._ranges_at, self._soonest_at)
        if with_ranges:  # a range grows with every block, so a large one goes more seldom
            pause = sum(len(part.document) for part in parts) / _RANGE_BYTES_A_SECOND
            idle = min(time.monotonic() - self._busy_at, _IDLE_RANGE_SECONDS)
            self._soonest_at = time.monotonic() + max(pause, _RANGE_SECONDS)
            self._ranges_at = max(self._soonest_at, time.monotonic() + idle)
            self._still_at = self._ranges_at + _STILL_RANGE_SECONDS
        records += parts
        if not records:
            return False
        if self._books_end(noted) != noted.next_offset:
            raise _Diverged
        publisher = self._publisher.client
        for entry in entries:
            publisher.send(ENTRIES, entry.wallet, entry.SerializeToString())
        publisher.flush()  # first, since tables that are restored from the books do not send them
        for record in records:
            publisher.send(BOOKS, books.key_of(record), record.SerializeToString())
        publisher.flush()
        end = self._books_end(noted)
        with connection.transaction():
            connection.execute("SET LOCAL synchronous_commit = off")  # a repeat is safe
            outbox.mark_published(connection, due)
            for chain_id, now in changed.items():
                ranges.mark_published(connection, chain_id, now)
            _note(connection, noted._replace(next_offset=end))
        self._ranges |= changed
        return bool(due)

    def _books_end(self, noted: _Noted) -> int:
        held = self._admin.call(self._held)
        if noted.ids != {topic.label: each.id for topic, each in held.items()}:
            raise _Diverged
        return held[BOOKS].end

    def _compare(self, connection: Connection, whole: bool) -> int:
        held, noted, changed = self._admin.call(self._held), _read_noted(connection), 0
        unknown = _first_unknown(noted, held[BOOKS])
        if (first := 0 if whole else unknown) is not None:
            _note(connection, noted._replace(restoring_from=first))
            if not whole:
                log.info("the tables lack some of %s; restoring that", self._name(BOOKS))
            copy_rules(connection, self._settings)
            records = self._records(range(first, held[BOOKS].end))
            same = noted.ids.get(BOOKS.label) == held[BOOKS].id
            known = noted.next_offset if same else 0
            for count in restore_books(connection, records, known, range_size(self._settings)):
                changed += count
                self._working()
            self._replay_observations(connection, held[OBSERVATIONS], whole=not first)
        self._queue_lost(connection, noted, held)
        return changed

    def _records(self, offsets: range) -> Iterator[tuple[int, bytes]]:
        for messages in scan(self._settings, self._name(BOOKS), {0: offsets}):
            yield from ((message.offset() or 0, message.value() or b"") for message in messages)
            self._working()

    def _replay_observations(self, connection: Connection, held: _Held, whole: bool) -> None:
        """All at once: with only some of them, entries that are right would seem wrong."""
        name = self._name(OBSERVATIONS)
        first = 0 if whole else read_consumed(connection, {name: held.id}).get((name, 0), 0)
        for messages in scan(self._settings, name, {0: range(first, held.end)}):
            latest = list({message.key(): message for message in messages}.values())
            latest.sort(key=lambda message: message.offset() or 0)
            write_readable(
                latest, OBSERVATIONS, lambda found: write_observations(connection, found)
            )
            self._working()
        save_consumed(connection, {(name, 0): held.end}, {name: held.id})

    def _queue_lost(
        self, connection: Connection, noted: _Noted, held: dict[Topic[Any], _Held]
    ) -> None:
        """For each topic that is not known to have what the tables hold."""
        lost = {topic for topic in _TOPICS if noted.ids.get(topic.label) != held[topic].id}
        if not noted.ids and held[BOOKS].end:  # the tables are what is new
            lost = {topic for topic in lost if not held[topic].end}
        elif BOOKS not in lost and held[BOOKS].end < noted.next_offset:
            lost = set(_TOPICS)  # Kafka has gone back in time
        if OBSERVATIONS in lost:
            self._send_observations(stored_observations(connection))
        ids = {topic.label: held[topic].id for topic in _TOPICS}
        with connection.transaction():
            if lost & {ENTRIES, BOOKS}:
                outbox.queue_everything(connection, entries_too=ENTRIES in lost)
            if BOOKS in lost:
                ranges.queue_blocks(connection, was_filled=bool(noted.ids))
                self._ranges = {}
            _note(connection, _Noted(held[BOOKS].end, None, ids))

    def _send_observations(self, batches: Iterator[list[Observation]]) -> None:
        for batch in batches:
            for each in batch:
                self._publisher.client.send(OBSERVATIONS, key_of(each), each.SerializeToString())
            self._publisher.client.flush()
            self._working()

    def _name(self, topic: Topic[Any]) -> str:
        return topic.name(self._settings.topic_prefix)

    def _held(self, admin: AdminClient) -> dict[Topic[Any], _Held]:
        places = {topic: TopicPartition(self._name(topic), 0) for topic in _TOPICS}
        names = TopicCollection([place.topic for place in places.values()])
        found = admin.describe_topics(names, request_timeout=TIMEOUT)
        ends = offsets_at(LATEST, admin, list(places.values()), TIMEOUT)
        return {t: _Held(str(found[p.topic].result().topic_id), ends[p]) for t, p in places.items()}


def _first_unknown(noted: _Noted, held: _Held) -> int | None:
    """The offset from which the tables must read the books topic, if they must."""
    if noted.ids.get(BOOKS.label) != held.id:
        return 0 if held.end or noted.restoring_from is not None else None
    if noted.restoring_from is not None:
        return noted.restoring_from
    return noted.next_offset if noted.next_offset < held.end else None


def _read_noted(connection: Connection) -> _Noted:
    return _Noted(*connection.execute(_NOTED).fetchone() or ())


def _note(connection: Connection, noted: _Noted) -> None:
    connection.execute(_NOTE, [noted.next_offset, noted.restoring_from, Jsonb(noted.ids)])


@contextmanager
def _locked(connection: Connection, name: str, how: str = _LOCK) -> Iterator[bool]:
    ours = bool(scalar(connection, how, [name]))
    try:
        yield ours
    finally:
        if ours and not connection.broken:
            connection.execute(_UNLOCK, [name])
