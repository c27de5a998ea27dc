"""Which heights a worker should decode now: those asked for, and those that stay missed."""

import time

from prism_domain.coverage.spans import Span, common, inside, united, without
from prism_domain.decoders.catalogue import Decoder
from prism_domain.decoders.coverage import Coverage

_MISSED_SECONDS = 10  # a block that has been owed this long is not on its way
_TRIAL_HEIGHTS = 32

Owed = dict[Decoder, list[Span]]


class Owing:
    """One decoder's, on one chain."""

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._suspects: list[Span] = []
        self._overdue: list[Span] = []

    def now(self, coverage: Coverage) -> list[Span]:
        asked, missed = coverage.owed()
        lasting, now = common(missed, self._suspects), time.monotonic()
        if not lasting or now >= self._since + _MISSED_SECONDS:
            self._since, self._suspects, self._overdue = now, missed, lasting
        spans = united([*without(asked, missed), *common(missed, self._overdue)])
        if spans and coverage.decoder.problem:
            # Only a write shows that it is over, and no live block may bring a row for days.
            return inside(spans, Span(spans[-1].last - _TRIAL_HEIGHTS + 1, spans[-1].last))
        return spans


def has_more(later: Owed, earlier: Owed) -> bool:
    known = {decoder.id: spans for decoder, spans in earlier.items()}
    return any(without(spans, known.get(decoder.id, ())) for decoder, spans in later.items())


def size_of(owed: Owed) -> int:
    return sum(last - first + 1 for spans in owed.values() for first, last in spans)
