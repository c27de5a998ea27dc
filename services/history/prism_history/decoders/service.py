"""Sees that decoders get the history that was asked for, and the blocks that they missed."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from prism_core.errors import PrismError
from prism_domain.coverage.spans import Span, common, inside, united, without
from prism_domain.decoders.catalogue import Decoder, every_decoder
from prism_domain.decoders.coverage import Coverage, read_coverage
from prism_domain.store.blocks import open_publisher
from prism_domain.watchlist.rule_rows import NEW_RULES
from prism_history.decoders.filling import Filling
from prism_runtime.logs import describe
from prism_runtime.postgres.connection import Connection, column, scalar
from prism_runtime.postgres.session import Session
from prism_runtime.service import Service
from prism_runtime.settings import Settings
from prism_runtime.turns import take_turns

_MISSED_SECONDS = 10  # a block that has been missing this long is not on its way
_TRIAL_HEIGHTS = 32

Missing = dict[Decoder, list[Span]]

IDLE_SECONDS = 4
"""How long a worker with nothing to do goes without a look, unless the rules change."""

_LOOP = "decoders"
_LOOK_SECONDS = 1
_UNBROKEN_SECONDS = 10  # so that a turn gets somewhere, however often new work comes
_PROOF_SECONDS = 10

# One for each decoder, so that a command which waits for its own keeps no other waiting.
_LOCK = "SELECT pg_try_advisory_lock(hashtext('prism.decoding.' || %s || '.' || %s))"
_UNLOCK = "SELECT pg_advisory_unlock(hashtext('prism.decoding.' || %s || '.' || %s))"
# A worker holds this for each chain that it serves, for as long as it is connected.
_SERVE = "SELECT pg_advisory_lock_shared(hashtext('prism.decoding.' || %s))"
_UNSERVED = "SELECT pg_try_advisory_xact_lock(hashtext('prism.decoding.' || %s))"
_UNSERVE = "SELECT pg_advisory_unlock_shared(hashtext('prism.decoding.' || %s))"
_CHAINS = "SELECT chain_id FROM watermarks WHERE complete_through IS NOT NULL"
# An edition needs every block after the last that ingest brought without it.
_NOTE_STARTS = """
INSERT INTO decoder_starts AS old (decoder, edition, chain_id, live_from)
SELECT decoder, edition, %(chain)s, coalesce((
    SELECT height + 1 FROM manifests
    WHERE chain_id = %(chain)s AND rules_version < e.version ORDER BY height DESC LIMIT 1), 0)
FROM decoder_editions e
WHERE decoder = ANY(%(ids)s) AND version <= (
    SELECT rules_version FROM block_checks JOIN watermarks USING (chain_id)
    WHERE chain_id = %(chain)s AND height = complete_through
) AND NOT EXISTS (
    SELECT FROM decoder_starts
    WHERE (chain_id, decoder, edition) = (%(chain)s, e.decoder, e.edition)
        AND live_from IS NOT NULL)
ON CONFLICT (chain_id, decoder, edition) DO UPDATE SET live_from = excluded.live_from
"""
_DUE = "SELECT id FROM decoders WHERE history_due <= now()"
# After a failure it waits 5 s, and twice as long each time, up to 20 minutes.
_OUTCOME = """
UPDATE decoders SET history_problem = %(problem)s,
    history_failures = CASE WHEN %(problem)s::text IS NULL THEN 0 ELSE history_failures + 1 END,
    history_due = now() + CASE WHEN %(problem)s::text IS NULL THEN '0'
        ELSE interval '5 s' * 2 ^ least(history_failures, 8) END
WHERE (id, edition) = (%(id)s, %(edition)s)
"""

log = logging.getLogger(__name__)


class Overdue:
    """Which heights to decode now, for one decoder and chain: the asked, and the long missed."""

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._suspects: list[Span] = []
        self._overdue: list[Span] = []

    def now(self, decoder: Decoder, coverage: Coverage) -> list[Span]:
        asked, missed = coverage.missing()
        lasting, now = common(missed, self._suspects), time.monotonic()
        if not lasting or now >= self._since + _MISSED_SECONDS:
            self._since, self._suspects, self._overdue = now, missed, lasting
        spans = united([*without(asked, missed), *common(missed, self._overdue)])
        spans = inside(spans, coverage.reach) if coverage.reach else []
        if spans and decoder.problem:
            # Only a write shows that it is over, and no live block may bring a row for days.
            return inside(spans, Span(spans[-1].last - _TRIAL_HEIGHTS + 1, spans[-1].last))
        return spans


def has_more(later: Missing, earlier: Missing) -> bool:
    known = {decoder.id: spans for decoder, spans in earlier.items()}
    return any(without(spans, known.get(decoder.id, ())) for decoder, spans in later.items())


def size_of(missing: Missing) -> int:
    return sum(last - first + 1 for spans in missing.values() for first, last in spans)


class _Over(Exception):
    """The pass is no longer wanted."""


def attempt(
    settings: Settings,
    connection: Connection,
    chain_id: int,
    missing: Missing,
    tick: Callable[[], None],
) -> None:
    """Leaves out a decoder that another is at. The outcome goes into the catalogue."""
    missing = {
        d: spans for d, spans in missing.items() if scalar(connection, _LOCK, [chain_id, d.id])
    }
    if not missing:
        return
    began = _editions(connection)

    def go_on() -> None:
        tick()
        if _editions(connection) != began:  # the next pass takes the change in
            raise _Over

    try:
        filling = Filling(settings, connection, open_publisher(settings), chain_id, missing, go_on)
        try:
            filling.run()
        except PrismError as error:
            filling.outbox.trouble = describe(error)
        sent = filling.outbox
        goes_on = sent.cut_short or (sent.awaits_finality and not sent.trouble)
        due = time.monotonic() + (2 if sent.trouble or goes_on else _PROOF_SECONDS)
        while any((left := filling.left()).values()) and time.monotonic() < due:
            go_on()
            time.sleep(0.1)
        for decoder, spans in left.items():
            problem = None
            if spans and not goes_on:
                cause = filling.cause(decoder, spans[-1])
                problem = f"heights {spans[-1].first} to {spans[-1].last} are not decoded: {cause}"
                log.warning("decoder %s: %s", decoder.name, problem)
            connection.execute(_OUTCOME, vars(decoder) | {"problem": problem})
    except _Over:
        pass
    finally:
        for decoder in () if connection.broken else missing:
            connection.execute(_UNLOCK, [chain_id, decoder.id])


def is_served(connection: Connection, chain_id: int) -> bool:
    """Whether a `prism history` sees to this chain."""
    return not scalar(connection, _UNSERVED, [chain_id])


def _editions(connection: Connection) -> list[int]:
    return column(connection, "SELECT id # edition FROM decoders ORDER BY id")


class Keeper:
    """The part of `prism history` that is for decoders."""

    def __init__(self, service: Service, serves: Callable[[int], bool]) -> None:
        self._service, self._serves = service, serves
        self._overdue = defaultdict[tuple[int, int], Overdue](Overdue)
        self._held: tuple[Connection | None, set[int]] = None, set()
        self._idle = False

    def run(self) -> None:
        session = Session(self._service.settings, self._service.health, _LOOP)

        def rest() -> None:
            session.rest([NEW_RULES], IDLE_SECONDS if self._idle else 0, self._service.stopping)

        turn = partial(session.run, self._take_turn)
        take_turns(self._service, _LOOP, _LOOK_SECONDS, turn, rest=rest)

    def _take_turn(self, connection: Connection) -> None:
        chains = self._served(connection)
        self._idle = bool(chains) and not _editions(connection)
        if self._idle:
            return
        known = {chain_id: self._missing(connection, chain_id) for chain_id in chains}
        look_at = time.monotonic() + _UNBROKEN_SECONDS

        def tick() -> None:
            nonlocal look_at
            if self._service.stopping.is_set():
                raise _Over
            self._service.health.beat(_LOOP)
            if time.monotonic() >= look_at:  # a new hole does not wait for a long history
                if any(has_more(self._missing(connection, c), known[c]) for c in chains):
                    raise _Over
                look_at = time.monotonic() + _LOOK_SECONDS

        for chain_id in sorted(filter(known.get, chains), key=lambda c: size_of(known[c])):
            # Again, since the last pass may have been long.
            missing = self._missing(connection, chain_id)
            attempt(self._service.settings, connection, chain_id, missing, tick)

    def _served(self, connection: Connection) -> set[int]:
        chains = set(filter(self._serves, column(connection, _CHAINS)))
        held = self._held[1] if self._held[0] is connection else set()
        for chain_id in chains ^ held:
            connection.execute(_SERVE if chain_id in chains else _UNSERVE, [chain_id])
        self._held = connection, chains
        return chains

    def _missing(self, connection: Connection, chain_id: int) -> Missing:
        active = (d for d in every_decoder(connection) if d.active and d.version)
        if not (decoders := [decoder for decoder in active if decoder.plan.runs_on(chain_id)]):
            return {}
        connection.execute(_NOTE_STARTS, {"chain": chain_id, "ids": [d.id for d in decoders]})
        missing, due = Missing(), column(connection, _DUE)
        found = read_coverage(connection, decoders, chain_id)
        for decoder, coverage in zip(decoders, found, strict=True):
            spans = self._overdue[chain_id, decoder.id].now(decoder, coverage)
            if spans and decoder.id in due:
                missing[decoder] = spans
            elif decoder.history_problem and not spans:
                connection.execute(_OUTCOME, vars(decoder) | {"problem": None})
        return missing
