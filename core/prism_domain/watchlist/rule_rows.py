"""Copies the control topic into the tables, where ranges are judged by it, and back if lost."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain
from typing import NamedTuple, TypeVar

from prism_core.errors import FatalError
from prism_core.pb.pipeline_pb2 import ControlRecord, WatchChange
from prism_decode.rules import Rules
from prism_domain.coverage.history import write_request
from prism_domain.decoders.catalogue import save_change
from prism_domain.watchlist.control_topic import ControlTopic, append
from prism_domain.watchlist.entries import ENVIRONMENT, WATCH, Entries, addresses_of
from prism_runtime.clock import moment_of
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column, scalar
from prism_runtime.settings import Settings

T = TypeVar("T")

NEW_RULES = "prism_rules"
"""The channel that tells of each copy."""

_RUN_ADDRESSES = 10_000
_READ_ADDRESSES = 100_000  # with the statistics of a shorter list, each read scans the whole

_LOCK = "SELECT pg_advisory_xact_lock(hashtext('prism.rules'))"
_LATEST = "SELECT version, record FROM rule_versions ORDER BY version DESC LIMIT 1"
_STORED = "SELECT version FROM rule_versions WHERE version >= %s AND version < %s"
_IN_FORCE = """
SELECT balance_changes, listed FROM rule_versions WHERE NOT lookback ORDER BY version DESC LIMIT 1
"""
_EVERY = "SELECT record FROM rule_versions ORDER BY version"
_PART_COUNT = "SELECT count(*) FROM rule_versions WHERE change = %s"
_PARTS = "SELECT record FROM rule_versions WHERE change = %s ORDER BY version"
_CONFIGURED = """
SELECT address FROM watched_addresses WHERE removed IS NULL AND source = 'environment'
"""
_NEW_VERSIONS = """
COPY rule_versions (version, lookback, created_at, record, change, balance_changes, listed,
    large_transfer_lamports, evm_large_transfer_wei) FROM STDIN
"""
_NEW_ENTRIES = """
COPY watched_addresses (address, chain_id, source, added, label, merchant, removed) FROM STDIN
"""
_CHANGED_ENTRIES = """
UPDATE watched_addresses w SET label = new.label, removed = new.removed
FROM unnest(%s::int8[], %s::text[], %s::int4[]) new (id, label, removed) WHERE w.id = new.id
"""

log = logging.getLogger(__name__)


class _Edit(NamedTuple):
    version: int
    change: WatchChange
    source: str


def copy_rules(connection: Connection, settings: Settings) -> int:
    """For a command that copies them once."""
    with closing(ControlTopic(settings)) as topic:
        return copy_from(connection, topic)


def copy_from(connection: Connection, topic: ControlTopic) -> int:
    """Returns the latest version. Raises KafkaException while Kafka is away."""
    version, stored = connection.execute(_LATEST).fetchone() or (0, None)
    records = topic.records(after=max(version - 1, 0))
    if version and next(records, None) != ControlRecord.FromString(stored):
        restore_rules(connection, topic.settings)
        records = topic.records(after=version)
    added, analyze_at = 0, 1000
    for run in _runs(records, _weight, _RUN_ADDRESSES):
        write_rule(connection, version + 1, *run)
        version += len(run)
        connection.execute(sql("NOTIFY {channel}", channel=NEW_RULES))
        if (added := added + sum(map(_weight, run))) >= analyze_at:  # autovacuum takes a minute
            connection.execute("ANALYZE (SKIP_LOCKED) watched_addresses")
            analyze_at = 10 * added
    return int(version)


def restore_rules(connection: Connection, settings: Settings) -> None:
    """Gives the topic the versions that only the tables still have, each under its number."""
    with closing(ControlTopic(settings)) as topic, connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(hashtext('prism.restore'))")
        stored = map(ControlRecord.FromString, column(connection, _EVERY))
        for version, (held, ours) in enumerate(zip(topic.records(0), stored), 1):  # noqa: B905
            held.created_at_us = ours.created_at_us  # a refractor may have announced it again
            if held != ours:
                raise FatalError(
                    f"{topic.name} has another version {version} of the rules than the tables. If "
                    "the topics are new, stop the services, delete the topics and run "
                    "`prism migrate`; otherwise check TOPIC_PREFIX and DATABASE_URL"
                )
        if lost := list(stored):
            log.warning("restoring %d versions of the rules from the tables", len(lost))
            publisher = Publisher(settings)
            for record in lost:
                append(publisher, record)
            publisher.flush()


def _runs(items: Iterable[T], weight: Callable[[T], int], most: int) -> Iterator[list[T]]:
    run, total = list[T](), 0
    for item in items:
        run.append(item)
        if (total := total + weight(item)) >= most:
            yield run
            run, total = [], 0
    if run:
        yield run


def _weight(record: ControlRecord) -> int:
    """Any but a plain change of the list reads what those before it wrote, and so ends a run."""
    change = record.watch
    plain = change.parts == 1 and not change.HasField("history_from")
    return len(change.addresses) if plain else _RUN_ADDRESSES


def write_rule(connection: Connection, first: int, *run: ControlRecord) -> None:
    """Stores a version, or one of the `_runs`, less what another process has stored."""
    with connection.transaction():
        connection.execute(_LOCK)
        stored = set(column(connection, _STORED, [first, first + len(run)]))
        records = {v: record for v, record in enumerate(run, first) if v not in stored}
        if not records:
            return
        edits = [edit for each in records.items() for edit in _edits(connection, *each)]
        growth = Counter[int]()
        for some in _runs(edits, lambda edit: len(edit.change.addresses), _READ_ADDRESSES):
            entries = Entries.read(connection, addresses_of(edit.change for edit in some))
            for edit in some:
                growth[edit.version] += entries.apply(*edit)
            _save_entries(connection, entries)
        _save_versions(connection, records, growth)
        last = max(records)
        write_request(connection, last, [edit.change for edit in edits if edit.version == last])
        if records[last].HasField("decoder"):
            save_change(connection, records[last], last)


def _edits(connection: Connection, version: int, record: ControlRecord) -> list[_Edit]:
    if record.HasField("configuration"):
        wanted = record.configuration.watch_addresses
        gone = set(column(connection, _CONFIGURED)).difference(wanted)
        changes = [WatchChange(addresses=gone, remove=True), WatchChange(addresses=wanted)]
        return [_Edit(version, change, ENVIRONMENT) for change in changes]
    parts = _whole(connection, record.watch) if record.HasField("watch") else []
    return [_Edit(version, part, WATCH) for part in parts]


def _whole(connection: Connection, part: WatchChange) -> list[WatchChange]:
    """All parts of its change if this is the last to come, and else none."""
    if part.parts <= 1:
        return [part]
    if scalar(connection, _PART_COUNT, [part.id]) + 1 < part.parts:
        return []
    earlier = map(ControlRecord.FromString, column(connection, _PARTS, [part.id]))
    return [*(record.watch for record in earlier), part]


def _save_entries(connection: Connection, entries: Entries) -> None:
    unsaved = [e for e in chain(entries.ended, *entries.of.values()) if e not in entries.stored]
    if changed := [(e.id, e.label, e.removed) for e in unsaved if e.id is not None]:
        connection.execute(_CHANGED_ENTRIES, list(map(list, zip(*changed, strict=True))))
    with connection.cursor().copy(_NEW_ENTRIES) as copy:
        for entry in sorted(unsaved, key=lambda entry: entry.added):  # ids give the list's order
            if entry.id is None:
                copy.write_row(entry[1:])


def _save_versions(
    connection: Connection, records: Mapping[int, ControlRecord], growth: Counter[int]
) -> None:
    """A version takes over what it does not change from the last one that is no lookback."""
    balances, listed = connection.execute(_IN_FORCE).fetchone() or (None, 0)
    with connection.cursor().copy(_NEW_VERSIONS) as copy:
        for version, record in records.items():
            lookback, own = record.HasField("lookback"), record.configuration
            if lookback or record.HasField("configuration"):
                balances = Rules.of(
                    record.lookback.configuration if lookback else own
                ).balance_changes
            listed += growth[version]
            made = moment_of(record.created_at_us), record.SerializeToString()
            change = record.watch.id if record.watch.parts > 1 else None
            thresholds = own.large_transfer_lamports or None, own.evm_large_transfer_wei or None
            copy.write_row((version, lookback, *made, change, balances, listed, *thresholds))
