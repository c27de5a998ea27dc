"""`prism backup`: one moment of the tables, while the services go on."""

import logging
from collections.abc import Iterator
from typing import IO

import msgspec
from confluent_kafka import KafkaException
from psycopg.errors import InvalidSchemaName, UndefinedTable

from prism_core import __version__
from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import ControlRecord
from prism_domain.retention.limits import PAUSE_RETENTION
from prism_ops.backup.catalog import Catalog, clusters, read_catalog, rows_of
from prism_ops.backup.file import Writer
from prism_ops.backup.header import Header
from prism_ops.backup.topics import rules_after
from prism_ops.migrate import HOLD_MIGRATIONS
from prism_runtime.logs import describe
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import Connection, connect, scalar
from prism_runtime.progress import progress
from prism_runtime.retry import CONTENTION
from prism_runtime.settings import Settings

# Values are written so that any server reads them back, and a policy may hide no row.
_SESSION = """
SET application_name = 'prism-backup'; SET idle_in_transaction_session_timeout = '10min';
SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 3;
SET row_security = off
"""
_LATEST_RULES = "SELECT version, record FROM rule_versions ORDER BY version DESC LIMIT 1"

log = logging.getLogger(__name__)


def save(settings: Settings, file: IO[bytes]) -> tuple[Header, int]:
    """Also returns the number of rows."""
    with connect(settings) as connection:
        # Either would wait for the tables, and every writer would queue behind it.
        for statement in (_SESSION, HOLD_MIGRATIONS, PAUSE_RETENTION):
            connection.execute(statement)
        catalog = CONTENTION.call(
            lambda: _begin(connection), on=(UndefinedTable, InvalidSchemaName)
        )
        copied, latest = (rows_of(connection, "rule_versions", _LATEST_RULES) or [(0, None)])[0]
        pending = _pending_changes(settings, copied, latest)
        made_at, rules = scalar(connection, "SELECT now()"), copied + len(pending)
        header = Header(__version__, made_at, catalog, clusters(connection), rules, copied)

        writer, rows = Writer(file), 0
        writer.section([msgspec.json.encode(header)])
        for record in _copied(connection) if copied else ():
            writer.section([record])
        for change in pending:
            writer.section([change.SerializeToString()])
        with progress("tables", len(catalog.with_rows)) as show, connection.cursor() as cursor:
            for done, table in enumerate(catalog.with_rows, 1):
                out = sql("COPY {t} ({names}) TO STDOUT", t=table.sql, names=joined(table.copied))
                with cursor.copy(out) as copy:
                    writer.section(copy)
                rows += cursor.rowcount
                show(done)
    return header, rows


def _begin(connection: Connection) -> Catalog:
    """Takes the snapshot, and holds its tables. Raises if a decoder's was dropped in between."""
    connection.rollback()
    connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
    catalog = read_catalog(connection)
    if not catalog.revision:
        raise PrismError("DATABASE_URL: Prism has no tables there, so there is nothing to back up")
    tables = joined(sql("ONLY {table}", table=table.sql) for table in catalog.tables)
    connection.execute(sql("LOCK {tables} IN ACCESS SHARE MODE", tables=tables))
    return catalog


def _copied(connection: Connection) -> Iterator[bytes]:
    with connection.cursor("rules") as cursor:
        cursor.itersize = 16  # a record can have a megabyte
        for (record,) in cursor.execute("SELECT record FROM rule_versions ORDER BY version"):
            yield record


def _pending_changes(settings: Settings, copied: int, latest: bytes | None) -> list[ControlRecord]:
    """The tables are worth saving even while Kafka is away."""
    try:
        return rules_after(settings, copied, latest) if settings.kafka_bootstrap_servers else []
    except (KafkaException, PrismError) as error:
        log.warning(
            "a change of the watch list that no writer has stored yet is not in this backup: %s",
            describe(error),
        )
        return []
