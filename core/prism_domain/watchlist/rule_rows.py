"""Copies the control topic into the tables, where ranges are judged by it, and back if lost."""

import logging

from prism_core.errors import FatalError
from prism_core.pb.pipeline_pb2 import Configuration, ControlRecord, WatchChange
from prism_core.topics import CONTROL
from prism_decode.rules import Rules
from prism_domain.coverage.history_rows import write_request
from prism_domain.decoders.catalogue import save_change
from prism_domain.watchlist.control import append, control_records
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.connection import Connection, column, scalar
from prism_runtime.settings import Settings

# A version takes over what it does not change from the last one that is no lookback.
_VERSION = """
INSERT INTO rule_versions (version, lookback, created_at, record, change, balance_changes, listed,
    large_transfer_lamports, evm_large_transfer_wei)
SELECT %(version)s, %(lookback)s, to_timestamp(%(at)s / 1e6), %(record)s, %(change)s,
    coalesce(%(balances)s, last.balance_changes), coalesce(last.listed, 0),
    nullif(%(lamports)s, '')::numeric, nullif(%(wei)s, '')::numeric
FROM (SELECT) one LEFT JOIN (
    SELECT * FROM rule_versions WHERE NOT lookback ORDER BY version DESC LIMIT 1) last ON true
ON CONFLICT DO NOTHING
"""
_LATEST = "SELECT version, record FROM rule_versions ORDER BY version DESC LIMIT 1"
_EVERY = "SELECT record FROM rule_versions ORDER BY version"
_COUNT = "UPDATE rule_versions SET listed = listed + %s WHERE version = %s"
_PARTS = "SELECT record FROM rule_versions WHERE change = %s ORDER BY version"

_UNCONFIGURE = """
UPDATE watched_addresses SET removed = %(version)s
WHERE removed IS NULL AND source = 'environment'
    AND address NOT IN (SELECT unnest(%(addresses)s::text[]))
"""
_ADD = """
INSERT INTO watched_addresses AS old (address, label, chain_id, source, added)
SELECT *, %(chain)s, %(source)s, %(version)s FROM unnest(%(addresses)s::text[], %(labels)s::text[])
ON CONFLICT (address, chain_id, source) WHERE removed IS NULL
DO UPDATE SET label = excluded.label WHERE excluded.label IS NOT NULL
RETURNING added
"""
_REMOVE = """
UPDATE watched_addresses SET removed = %(version)s
WHERE removed IS NULL AND source = 'watch' AND address = ANY(%(addresses)s)
    AND %(chain)s IN (0, chain_id)
"""

log = logging.getLogger(__name__)


def copy_rules(connection: Connection, settings: Settings) -> int:
    """Returns the latest version. Raises KafkaException while Kafka is away."""
    version, stored = connection.execute(_LATEST).fetchone() or (0, None)
    records = control_records(settings, after=max(version - 1, 0))
    if version and next(records, None) != ControlRecord.FromString(stored):
        restore_rules(connection, settings)
        records = control_records(settings, after=version)
    for record in records:
        version += 1
        write_rule(connection, version, record)
    return int(version)


def restore_rules(connection: Connection, settings: Settings) -> None:
    """Gives the topic the versions that only the tables still have, each under its number."""
    with connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(hashtext('prism.restore'))")
        stored = map(ControlRecord.FromString, column(connection, _EVERY))
        for version, (held, ours) in enumerate(zip(control_records(settings, 0), stored), 1):  # noqa: B905
            held.created_at_us = ours.created_at_us  # a refractor may have announced it again
            if held != ours:
                raise FatalError(
                    f"{CONTROL.name(settings.topic_prefix)} has another version {version} of the "
                    "rules than the tables. If the topics are new, stop the services, delete the "
                    "topics and run `prism migrate`; otherwise check TOPIC_PREFIX and DATABASE_URL"
                )
        if lost := list(stored):
            log.warning("restoring %d versions of the rules from the tables", len(lost))
            publisher = Publisher(settings)
            for record in lost:
                append(publisher, record)
            publisher.flush()


def write_rule(connection: Connection, version: int, record: ControlRecord) -> None:
    kind = record.WhichOneof("change")
    settings = record.lookback.configuration if kind == "lookback" else record.configuration
    row = {
        "version": version,
        "lookback": kind == "lookback",
        "at": record.created_at_us,
        "record": record.SerializeToString(),
        "change": record.watch.id if record.watch.parts > 1 else None,
        "balances": None if kind in ("watch", "decoder") else Rules.of(settings).balance_changes,
        "lamports": record.configuration.large_transfer_lamports,
        "wei": record.configuration.evm_large_transfer_wei,
    }
    with connection.transaction():
        # The insert waits for another writer that has begun this version, and then does nothing.
        if connection.execute(_VERSION, row).rowcount:
            if kind == "configuration":
                connection.execute(_COUNT, [_configure(connection, version, settings), version])
            elif kind == "watch":
                parts = _whole(connection, record.watch)
                grown = sum(_change(connection, version, part) for part in parts)
                connection.execute(_COUNT, [grown, version])
                write_request(connection, version, parts)
            elif kind == "decoder":
                save_change(connection, record, version)


def _whole(connection: Connection, change: WatchChange) -> list[WatchChange]:
    """All of its parts if this is the last to come, and else none."""
    if change.parts <= 1:
        return [change]
    if (
        scalar(connection, "SELECT count(*) FROM rule_versions WHERE change = %s", [change.id])
        < change.parts
    ):
        return []
    return [ControlRecord.FromString(r).watch for r in column(connection, _PARTS, [change.id])]


def _configure(connection: Connection, version: int, configuration: Configuration) -> int:
    """Like _change, returns by how many the list grew."""
    params = {"version": version, "addresses": list(configuration.watch_addresses)}
    removed = connection.execute(_UNCONFIGURE, params).rowcount
    added = params | {"labels": [], "chain": 0, "source": "environment"}
    return connection.execute(_ADD, added).rowcount - removed


def _change(connection: Connection, version: int, change: WatchChange) -> int:
    params = {"version": version, "addresses": list(change.addresses), "chain": change.chain_id}
    if change.remove:
        return -connection.execute(_REMOVE, params).rowcount
    labels = [change.labels.get(place) for place in range(len(change.addresses))]
    return column(connection, _ADD, params | {"labels": labels, "source": "watch"}).count(version)
