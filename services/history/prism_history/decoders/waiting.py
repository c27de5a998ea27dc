"""`decoder add --wait`: follows a decoder's history, and does the work if no worker does."""

import logging
import time
from collections.abc import Callable

from prism_core.errors import PrismError
from prism_domain.coverage.spans import Span, chosen, inside
from prism_domain.decoders.catalogue import Decoder, named
from prism_domain.decoders.coverage import Coverage, read_coverage
from prism_domain.decoders.listing import history_of
from prism_domain.journal import position_key, read_journal
from prism_history.decoders.service import attempt, is_served
from prism_history.patience import SECONDS
from prism_runtime.postgres.connection import Connection, connect, scalar
from prism_runtime.progress import progress
from prism_runtime.settings import Settings

_FAILURES = 3
_LOOK_SECONDS = 0.1

_RULES_AT = "SELECT rules_version FROM block_checks WHERE (chain_id, height) = (%s, %s)"

log = logging.getLogger(__name__)


def wait_for_history(settings: Settings, name: str, chain_id: int) -> Decoder:
    """Returns once its tables' pages claim one range, from the start to the newest blocks."""
    with connect(settings) as connection:
        return _wait(settings, connection, name, chain_id)


def _wait(settings: Settings, connection: Connection, name: str, chain_id: int) -> Decoder:
    if (decoder := named(connection, name)) and decoder.plan.factory:
        _wait(settings, connection, decoder.plan.factory.name, chain_id)
    with progress(f"History of {name}, in percent", 100) as show:
        return _Wait(settings, connection, name, chain_id, show).run()


class _Wait:
    def __init__(
        self,
        settings: Settings,
        connection: Connection,
        name: str,
        chain_id: int,
        show: Callable[[int], None],
    ) -> None:
        self._settings, self._connection, self._show = settings, connection, show
        self._name, self._chain_id = name, chain_id
        self._goal: int | None = None
        self._head = -1
        self._said: str | None = None
        self._top: int | None = None
        self._moved_at = time.monotonic()

    def run(self) -> Decoder:
        settings, connection, chain_id = self._settings, self._connection, self._chain_id
        while not self._is_claimed(*(found := self._look())):
            decoder, coverage = found
            if decoder.history_failures >= _FAILURES:
                problem = decoder.problem or decoder.history_problem
                raise PrismError(
                    f"the history is not whole: {problem}. `prism history` tries again"
                )
            missing = inside(coverage.missing().asked, coverage.reach) if coverage.reach else []
            missing = missing if self._goal is None else inside(missing, Span(0, self._goal))
            if missing and decoder.version and not is_served(connection, chain_id):
                attempt(
                    settings,
                    connection,
                    chain_id,
                    {decoder: missing},
                    lambda: self._look() and None,
                )
            time.sleep(_LOOK_SECONDS)
        return found[0]

    def _look(self) -> tuple[Decoder, Coverage]:
        if not ((decoder := named(self._connection, self._name)) and decoder.active):
            raise PrismError(f"the history is not whole: {self._name} was removed")
        (coverage,) = read_coverage(self._connection, [decoder], self._chain_id)
        state = history_of(decoder, self._chain_id, coverage)
        self._show(int(100 * state.progress) if state else 0)
        if state and state.state == "waiting" and state.detail != self._said:
            self._said = state.detail
            log.info("the history of %s waits: %s", self._name, state.detail)
        if coverage.top != self._top:
            self._top, self._moved_at = coverage.top, time.monotonic()
        return decoder, coverage

    def _is_claimed(self, decoder: Decoder, coverage: Coverage) -> bool:
        first, top = coverage.asked_from, coverage.top
        if first is None:  # a factory's own decoder need not have asked for any
            return True
        stalled = time.monotonic() > self._moved_at + SECONDS
        if top is None or top < first:
            if stalled:
                awaited = (
                    "the chain's first block"
                    if top is None
                    else f"{first}, and the chain is at {top}"
                )
                raise PrismError(f"the history waits for {awaited}; is ingest running?")
            return False
        if self._goal is None and (stalled or self._has_every_earlier_block(decoder, top)):
            self._goal = top
        if coverage.reach and coverage.reach.first > first:
            raise PrismError(
                f"the history is not whole: {decoder.plan.factory} is complete only from "
                f"{coverage.reach.first}; add its decoder with --from {first}"
            )
        if self._goal is None or inside(coverage.missing().asked, Span(0, self._goal)):
            return False
        ranges = [chosen(coverage.of(table), None) for table in decoder.plan.live]
        if all(
            span and span.first <= first and span.last >= min(self._goal, top) for span in ranges
        ):
            return True
        if any(span and span.first > self._goal for span in ranges):  # a hole has come since
            self._goal = top
        return False

    def _has_every_earlier_block(self, decoder: Decoder, top: int) -> bool:
        """One that ingest sent without this edition, and that has yet to come, will be a hole."""
        rules = scalar(self._connection, _RULES_AT, [self._chain_id, top]) or 0
        if decoder.version and rules >= decoder.version and top >= self._head >= 0:
            return True
        if top >= self._head:
            entry = read_journal(self._settings).get(position_key(self._chain_id))
            self._head = max(entry.position.head if entry else 0, 0)
        return top >= self._head
