"""Adds and removes decoders, for the command and for the API. A change is whole, or is not made."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from psycopg.errors import DependentObjectsStillExist, LockNotAvailable, OutOfMemory

from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import ControlRecord, DecoderChange
from prism_decode.abi.read import Abi
from prism_decode.decoders.interface import read_interface
from prism_decode.decoders.layout import BadInterface
from prism_decode.decoders.plan import Plan, read_plan
from prism_decode.decoders.planning import changes, ended, plan_edition
from prism_domain.coverage.history import EVM_CHAINS, SEVERAL_CHAINS
from prism_domain.coverage.spans import without
from prism_domain.decoders.catalogue import (
    Decoder,
    NoDecoder,
    by_id,
    every_decoder,
    named,
    save_change,
)
from prism_domain.decoders.coverage import read_coverage
from prism_domain.decoders.factories import require_no_orphans, with_factory
from prism_domain.decoders.request import Request, read_name, wishes_of
from prism_domain.decoders.schema import make_tables, require_free
from prism_domain.watchlist.control_topic import append, control_records
from prism_runtime.clock import now_us
from prism_runtime.kafka.clients import Publisher
from prism_runtime.logs import describe
from prism_runtime.postgres.connection import Connection, column, scalar
from prism_runtime.settings import Settings

MAX_DECODERS = 200
_RECORD_BYTES = 900_000  # a broker's default limit is 1,048,588

_BEGIN = """
SELECT pg_advisory_xact_lock(hashtext('prism.decoders')); SET LOCAL lock_timeout = '10s'
"""
_COPIED = "SELECT coalesce(max(version), 0) FROM rule_versions"
_TRY_NOW = "UPDATE decoders SET history_failures = 0, history_due = now() WHERE id = %s"
_SOURCE = "SELECT source FROM decoder_editions WHERE (decoder, edition) = (%s, %s)"


class Added(NamedTuple):
    name: str
    edition: int
    plan: Plan
    change: DecoderChange
    changes: list[str]
    """From the edition before."""
    notes: list[str]
    history_chain: int | None = None
    unchanged: bool = False


def add(
    connection: Connection, settings: Settings, publisher: Publisher | None, request: Request
) -> Added:
    """With no publisher, it only tells what it would do. Raises BadInterface for the file."""
    name, interface = read_name(request.name), read_interface(request.file, bool(request.only))
    with _changing(connection, settings):
        old = named(connection, name)
        before, edition = old.plan if old else None, old.edition + 1 if old else 1
        if not old:
            require_free(connection, name)
            if len(every_decoder(connection)) >= MAX_DECODERS:
                raise PrismError(f"there are {MAX_DECODERS} decoders already, which is the limit")
        wishes = wishes_of(request, interface, before)
        wishes = wishes._replace(
            matching=with_factory(connection, request, wishes.matching, before)
        )
        plan = plan_edition(interface.layouts, wishes, edition, before)
        if old:
            require_no_orphans(connection, old, plan)
        change = DecoderChange(
            name=name,
            id=old.id if old else secrets.randbits(62),
            edition=edition,
            plan=msgspec.json.encode(plan),
            source=_encoded(interface.source),
        )
        if change.ByteSize() > _RECORD_BYTES:
            raise BadInterface(f"its types and tables take more than {_RECORD_BYTES:,} bytes")
        if request.history_from is not None:
            change.history_from = request.history_from
            change.history_chain = _history_chain(connection, plan)
        chain_id = None if request.history_from is None else change.history_chain
        if old and _repeats(connection, old, change):
            if publisher:
                make_tables(connection, old)
                connection.execute(_TRY_NOW, [old.id])
            return Added(name, old.edition, plan, change, [], [], chain_id, unchanged=True)
        if publisher:
            _put_in_force(connection, publisher, change)
    notes = list(interface.notes)
    if isinstance(interface, Abi) and interface.anonymous and not plan.addresses:
        notes.append("An anonymous event matches only with --address, so it gets no table")
    elif not isinstance(interface, Abi) and interface.address not in (None, plan.program):
        notes.append(f"It decodes {plan.program}, which is not the program that the IDL names")
    if plan.factory and request.history_from is None and not before:
        notes.append(f"It knows only the contracts in the rows of {plan.factory}")
    changed = list(changes(before, plan)) if before else []
    return Added(name, edition, plan, change, changed, notes, chain_id)


def _repeats(connection: Connection, old: Decoder, change: DecoderChange) -> bool:
    """A history that is asked for again before it is whole goes on from where it is."""
    if (read_plan(change.plan), change.source) != (
        old.plan,
        _source(connection, old.id, old.edition),
    ):
        return False
    if not change.HasField("history_from"):
        return True
    (coverage,) = read_coverage(connection, [old], change.history_chain)
    asked, missed = coverage.missing()
    return coverage.asked_from == change.history_from and bool(without(asked, missed))


def remove(
    connection: Connection, settings: Settings, publisher: Publisher, name: str, drop: bool
) -> str:
    """Returns its name."""
    with _changing(connection, settings):
        if not (old := named(connection, read_name(name))):
            raise NoDecoder(name)
        if old.active or drop:
            edition = old.edition + 1
            plan = replace(old.plan, tables=tuple(ended(t, edition) for t in old.plan.tables))
            require_no_orphans(connection, old, plan)
            change = DecoderChange(
                name=old.name, id=old.id, edition=edition, plan=msgspec.json.encode(plan), drop=drop
            )
            _put_in_force(connection, publisher, change)
    return old.name


@contextmanager
def _changing(connection: Connection, settings: Settings) -> Iterator[None]:
    """One at a time, each on top of all that the topic holds."""
    try:
        _catch_up(connection, settings)  # here, since the writer would wait for our transaction
        with connection.transaction():
            connection.execute(_BEGIN)
            _catch_up(connection, settings)
            yield
    except LockNotAvailable:
        raise PrismError("a long query is using its tables, so nothing was changed") from None
    except (DependentObjectsStillExist, OutOfMemory) as error:
        hint = error.diag.message_detail or error.diag.message_hint
        raise PrismError(f"nothing was changed: {describe(error)} ({hint})") from None


def _catch_up(connection: Connection, settings: Settings) -> None:
    for record in control_records(settings, after=scalar(connection, _COPIED)):
        change = record.decoder
        if change.id and _source(connection, change.id, change.edition) is None:
            save_change(connection, record, None)


def _source(connection: Connection, decoder_id: int, edition: int) -> bytes | None:
    source: bytes | None = scalar(connection, _SOURCE, [decoder_id, edition])
    return source


def _put_in_force(connection: Connection, publisher: Publisher, change: DecoderChange) -> None:
    """The tables first, so that a refusal leaves the topic as it was."""
    record = ControlRecord(created_at_us=now_us(), decoder=change)
    save_change(connection, record, None)
    make_tables(connection, by_id(connection, [change.id])[change.id])
    append(publisher, record)
    publisher.flush()


def _encoded(source: object) -> bytes:
    """Names can hold lone surrogates, which only an escape carries."""
    return json.dumps(source, separators=(",", ":")).encode()


def _history_chain(connection: Connection, plan: Plan) -> int:
    if plan.chain_id is not None:
        return plan.chain_id
    known: list[int] = column(connection, EVM_CHAINS)
    if len(known) != 1:
        raise PrismError(
            SEVERAL_CHAINS if known else "no EVM chain is indexed yet, so a start needs a chain id"
        )
    return known[0]
