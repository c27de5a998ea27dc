"""Judges a chain's health from what the services last said. No I/O.

Silence is never health: each stage has to have spoken within seconds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from prism_core.chain import chain_name
from prism_core.family import SOLANA_FAMILY, ChainFamily, family_of
from prism_core.pb.pipeline_pb2 import Report, SourceState
from prism_core.topics import JOURNAL, TOPICS
from prism_runtime.health import SILENT_SECONDS

NO_CHAIN = -1
RETIRED = "retired"
NOT_KNOWN_YET = "not known yet"

_HEARING_SECONDS = 4  # by then, a writer has heard each service that runs
_RELAY_SECONDS = 7  # a writer that is silent for this long has passed on nobody's reports
_OLDEST_BLOCK_SECONDS = {SOLANA_FAMILY: 30}  # an EVM chain may be quiet for any time
_RELAYED = ("ingest", "refractor", "machine")  # the others write their own reports


class Heard(NamedTuple):
    stage: str
    chain_id: int
    silence: float
    report: Report


@dataclass(frozen=True)
class Facts:
    """What the tables say of one chain."""

    chain_id: int
    ingested: bool
    indexed: int | None
    complete_through: int | None
    age_seconds: float | None
    gaps: int
    dead_letters: int
    needs_notifier: bool
    """There is a webhook, an unfinished or changed invoice, or a watch list that has had events."""
    needs_history: bool
    """A request for a wallet's history is open."""
    needs_reconciler: bool
    """The chain has an unfinished invoice; or a watched wallet, and has had a reconciler or is
    followed by address."""

    @property
    def family(self) -> ChainFamily:
        return family_of(self.chain_id)


class Judge:
    def __init__(self, heard: Sequence[Heard], uptime: float, on_replica: bool) -> None:
        """`uptime` is PostgreSQL's. What was said before a restart says nothing of now."""
        self._heard = sorted(heard, key=lambda each: each.silence)
        self._uptime, self._on_replica = uptime, on_replica

    def _of(self, stage: str, chain_id: int = NO_CHAIN) -> list[Heard]:
        return [each for each in self._heard if (each.stage, each.chain_id) == (stage, chain_id)]

    def _fresh(self, stage: str, chain_id: int = NO_CHAIN) -> list[Report]:
        """The least troubled first: one replica that works is enough."""
        oldest = min(SILENT_SECONDS, self._uptime)
        if stage in _RELAYED:  # nor does what was said before a break in the writer's hearing
            writers = (w for w in self._of("writer") if w.silence <= oldest)
            unbroken = (w.silence + w.report.hearing for w in writers)
            oldest = min(oldest, max(unbroken, default=0))
        reports = (each.report for each in self._of(stage, chain_id) if each.silence <= oldest)
        return sorted(reports, key=lambda report: (len(report.problems), report.starting))

    def is_followed(self, chain: Facts) -> bool:
        known = chain.ingested or self._of("ingest", chain.chain_id)
        return bool(known) and not self._of(RETIRED, chain.chain_id)

    def sources(self, chain_id: int) -> list[SourceState]:
        """Empty while ingest is not heard, since what it said then may be untrue by now."""
        return [
            source for report in self._fresh("ingest", chain_id)[:1] for source in report.sources
        ]

    def problems(self, chain: Facts) -> list[str]:
        if self._of(RETIRED, chain.chain_id):
            return list(_in_tables(chain))
        found = list(self._stages(chain))
        if not (found or chain.gaps or chain.dead_letters) and self.is_followed(chain):
            found += self._pace(chain)
        if self._hearing():  # or else Kafka or the writer is the cause of their trouble too
            found += self._follower("notifier", NO_CHAIN, chain.needs_notifier)
            found += self._follower("history", chain.chain_id, chain.needs_history)
            if self.is_followed(chain):
                found += self._follower("reconciler", chain.chain_id, chain.needs_reconciler)
        return [*found, *_in_tables(chain)]

    def unnamed_problems(self) -> list[str]:
        """Of the EVM endpoints that have never answered."""
        return [problem for report in self._fresh("ingest")[:1] for problem in report.problems]

    def nothing_followed(self) -> list[str]:
        return self._silence("ingest", NO_CHAIN) if self._hearing() else []

    def _hearing(self) -> int:
        return max((report.hearing for report in self._fresh("writer")), default=0)

    def _stages(self, chain: Facts) -> Iterator[str]:
        """The others are heard through Kafka and a writer, so without those nothing is known."""
        writers, heard = self._fresh("writer"), self._of("writer")
        if not heard or heard[0].silence > _RELAY_SECONDS:
            lagging = ", or this replica of PostgreSQL lags" if self._on_replica else ""
            yield f"the writer has stopped{lagging}: {_last_heard(heard)}"
            return
        if not self._hearing():
            said = writers[0].problems if writers else ()
            yield from said or [f"{NOT_KNOWN_YET}: the writer has just started"]
            return
        held = [problem for report in self._fresh("machine") for problem in report.problems]
        yield from held[:1] or self._ingest(chain)
        yield from self._refractor(chain)
        yield from _writers([report for report in writers if report.hearing], chain)

    def _follower(self, stage: str, chain_id: int, needed: bool) -> Sequence[str]:
        """One that is stopped in order takes its report away, and counts only while needed."""
        if reports := self._fresh(stage, chain_id):
            return reports[0].problems
        return self._silence(stage, chain_id) if needed or self._of(stage, chain_id) else []

    def _silence(self, stage: str, chain_id: int) -> list[str]:
        name = stage_name(stage)
        if self._hearing() < _HEARING_SECONDS:
            return [f"{NOT_KNOWN_YET}: {name} has yet to be heard"]
        return [f"{name} has stopped: {_last_heard(self._of(stage, chain_id))}"]

    def _ingest(self, chain: Facts) -> Iterator[str]:
        if not self.is_followed(chain):
            return
        if reports := self._fresh("ingest", chain.chain_id):
            yield from reports[0].problems or _starting(reports[0], chain)
        elif chain.family.many_chains and (unnamed := self._fresh("ingest")) and unnamed[0].sources:
            reasons = "; ".join(source.problem for source in unnamed[0].sources)
            yield f"the source has stopped: no endpoint answers for this chain: {reasons}"
        else:
            yield from self._silence("ingest", chain.chain_id)

    def _refractor(self, chain: Facts) -> Iterator[str]:
        if not (reports := self._fresh("refractor")):
            yield from self._silence("refractor", NO_CHAIN)
        elif any(chain_name(chain.chain_id) in report.held for report in reports):
            yield "the refractor has stopped this chain, for too many dead letters; see its log"
        else:
            yield from dict.fromkeys(problem for report in reports for problem in report.problems)

    def _pace(self, chain: Facts) -> Iterator[str]:
        """Whatever the stages say of themselves, blocks have to reach the tables."""
        reports = self._fresh("ingest", chain.chain_id)
        due = max((r.published for r in reports if r.HasField("published")), default=None)
        through, age = chain.complete_through, chain.age_seconds or 0
        if due is not None and (through is None or through < due):
            lag = sum(report.lag for report in self._fresh("refractor"))
            undecoded = lag and (chain.indexed or 0) < due
            stage = "the refractor" if undecoded else "the writer"
            yield f"{stage} is behind: block {due} was published seconds ago, and is not complete"
        elif through is None:
            yield f"{NOT_KNOWN_YET}: no block is complete"
        elif age > _OLDEST_BLOCK_SECONDS.get(chain.family, inf):
            yield f"the newest complete block was received {age:.0f} s ago"


def stage_name(stage: str) -> str:
    return stage if stage in ("ingest", "history") else f"the {stage}"


def _starting(ingest: Report, chain: Facts) -> Iterator[str]:
    through = -1 if chain.complete_through is None else chain.complete_through
    if ingest.starting and not (ingest.HasField("published") and through >= ingest.published):
        yield f"{NOT_KNOWN_YET}: ingest has just started or been held up, and is catching up"


def _last_heard(heard: Sequence[Heard]) -> str:
    if not heard:
        return "it has never reported"
    said = "".join(f"; its last word was: {problem}" for problem in heard[0].report.problems[:1])
    return f"it last reported {heard[0].silence:.0f} s ago{said}"


def _writers(reports: Sequence[Report], chain: Facts) -> Iterator[str]:
    family = chain.family.name
    needed = [t.label for t in TOPICS if t is JOURNAL or (t.family == family and t.table)]
    if unread := [label for label in needed if not any(label in r.topics for r in reports)]:
        yield f"the writer has stopped for {', '.join(unread)}: none reads them"
    yield from dict.fromkeys(problem for report in reports for problem in report.problems)


def _in_tables(chain: Facts) -> Iterator[str]:
    if chain.gaps:
        yield f"the complete range is held back by {chain.gaps} gap{'s' * (chain.gaps > 1)}"
    if chain.dead_letters:
        yield f"dead letters are open ({chain.dead_letters}); see `prism dlq list`"
