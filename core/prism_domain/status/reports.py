"""Stores what services say of themselves, where the status reads it."""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress

import psycopg
from google.protobuf.json_format import MessageToDict
from psycopg.types.json import Jsonb

from prism_core.pb.pipeline_pb2 import Report
from prism_domain.coverage.plans import planned
from prism_domain.status.problems import NO_CHAIN, stage_name
from prism_runtime.health import KAFKA, SILENT_SECONDS, Health
from prism_runtime.postgres.connection import POSTGRESQL, Connection, connect
from prism_runtime.postgres.session import Session, require_same_database
from prism_runtime.reporting import REPORT_SECONDS
from prism_runtime.service import Service

# No crash makes a report worth the wait for the disk.
_SAVE = """
INSERT INTO reports (stage, chain_id, process, report)
SELECT %s, %s, %s, %s FROM set_config('synchronous_commit', 'off', true)
ON CONFLICT (stage, chain_id, process) DO UPDATE SET heard_at = now(), report = excluded.report
"""
# With the reports of those that were killed, which it had replaced.
_WITHDRAW = """
DELETE FROM reports WHERE stage = %(stage)s AND (process = %(process)s OR (
    heard_at < now() - %(ran)s * interval '1 s'
    AND chain_id IN (SELECT chain_id FROM reports WHERE process = %(process)s)))
"""
_DISOWN = "DELETE FROM reports WHERE stage = %s AND process = %s AND chain_id <> ALL(%s::int8[])"


def save_reports(connection: Connection, reports: Iterable[Report]) -> None:
    latest = {
        (r.stage, r.chain_id if r.HasField("chain_id") else NO_CHAIN, r.process): r for r in reports
    }
    for key, report in latest.items():
        planned(connection, _SAVE, [*key, Jsonb(MessageToDict(report))])


def report_to_tables(
    service: Service, stage: str, chains: Callable[[Connection], Iterable[int]]
) -> None:
    """The loop of a service that has a database, and so needs no writer to pass its word on.

    `chains` gives those that it serves, perhaps as a mapping to each one's own problems.
    """
    process, health, began = secrets.token_hex(6), service.health, time.monotonic()

    def report(connection: Connection) -> None:
        require_same_database(connection, health)
        served, problems = chains(connection), list(_problems(stage_name(stage), health))
        own = served if isinstance(served, Mapping) else dict.fromkeys(served, ())
        reports = [
            Report(
                stage=stage,
                process=process,
                chain_id=None if chain_id == NO_CHAIN else chain_id,
                problems=[*problems, *more],
            )
            for chain_id, more in own.items()
        ]
        save_reports(connection, reports)
        planned(connection, _DISOWN, [stage, process, list(own)])

    with closing(Session(service.settings, health, "reports")) as session:
        while not service.stopping.is_set():
            session.run(report)
            health.beat("reports")
            service.stopping.wait(REPORT_SECONDS)
    if service.told_to_stop:
        with suppress(psycopg.Error), connect(service.settings) as connection:
            ran = min(time.monotonic() - began, SILENT_SECONDS)
            connection.execute(_WITHDRAW, {"stage": stage, "process": process, "ran": ran})


def _problems(name: str, health: Health) -> Iterator[str]:
    if cause := health.why(KAFKA):
        yield f"{name} cannot reach Kafka: {cause}"
    else:
        yield from why_stopped(name, health)


def why_stopped(name: str, health: Health) -> Iterator[str]:
    """For a service that reaches Kafka."""
    if refusal := health.why(POSTGRESQL, None):
        yield f"{name} has stopped, since PostgreSQL refuses its work: {refusal}"
    elif standstill := health.standstill():
        yield f"{name} has stopped: {standstill}"
