"""Keeps one decoder's trouble from the others. What it misses is a hole, which history fills."""

import logging
from collections.abc import Callable
from typing import TypeVar

import psycopg

from prism_core.errors import PrismError
from prism_domain.decoders.catalogue import Decoder
from prism_domain.decoders.schema import own_decoder
from prism_runtime.logs import describe
from prism_runtime.postgres.connection import Connection

WRITING = "its tables cannot be written"
TIDYING = "its tables cannot be kept in order"
ADOPTING = "the contracts that its rows name cannot be read"
WITHDRAWING = "withdrawn rows cannot be removed from its tables"

_BEGIN = "SET LOCAL lock_timeout = '500ms'; SET LOCAL prism.writing = 'on'"
# History need not wait out the failures that the problem caused.
_PROBLEM = """
UPDATE decoders SET problem = %(problem)s, history_failures = 0, history_due = now()
WHERE id = (SELECT id FROM decoders WHERE id = %(id)s FOR UPDATE SKIP LOCKED)
"""
_OF_THE_SERVER = ("08", "25", "53", "57P", "58")  # which the session waits out

T = TypeVar("T")

log = logging.getLogger(__name__)


def on_tables_of(
    connection: Connection, decoder: Decoder, work: str, do: Callable[[Connection, Decoder], T]
) -> T | None:
    """A transaction on the decoder's tables, whose failure is only noted, as one of `work`.

    Success ends the problem of the same work. A write speaks for all, since it needs the most.
    """
    decides = work == WRITING or (decoder.problem or work).startswith(work)
    try:
        with connection.transaction():
            connection.execute(_BEGIN)
            own_decoder(connection, decoder.id)
            result = do(connection, decoder)
            if decides:
                _note_problem(connection, decoder, None)
            return result
    except (psycopg.Error, PrismError) as error:
        if connection.broken or (getattr(error, "sqlstate", "") or "").startswith(_OF_THE_SERVER):
            raise
        busy = isinstance(error, psycopg.errors.LockNotAvailable)
        cause = "another transaction has locked them" if busy else describe(error)
        if decides:
            _note_problem(connection, decoder, f"{work}: {cause}")
        return None


def _note_problem(connection: Connection, decoder: Decoder, problem: str | None) -> None:
    if problem != decoder.problem:
        level = logging.WARNING if problem else logging.INFO
        log.log(level, "decoder %s: %s", decoder.name, problem or "its problem is over")
        connection.execute(_PROBLEM, {"id": decoder.id, "problem": problem})
