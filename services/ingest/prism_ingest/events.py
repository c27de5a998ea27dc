"""What sources, repair and the journal tell the tracker, and what each does to it. No I/O."""

import time
from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass, field, replace
from typing import assert_never

from prism_core.pb import pipeline_pb2 as pb
from prism_ingest.gaps import MISSED, Gap
from prism_ingest.tracker import Link, Tracker, Withdrawal
from prism_nodes.block import SourceBlock

LOST_ON_THE_WAY = "it was published, and did not reach the tables; being fetched again"


@dataclass(frozen=True)
class Missing:
    """The node has a block here that the stream did not deliver."""

    height: int
    reason: str = MISSED


@dataclass(frozen=True)
class Final:
    """Finality has reached this height. Only with a hash does that make a block final."""

    height: int
    hash: str = ""


@dataclass(frozen=True)
class NoFinality:
    """The node names no finalized block."""


@dataclass(frozen=True)
class Rooted:
    """The finalized chain has a block in this slot, and the stream does not say which."""

    height: int


@dataclass(frozen=True)
class Tip:
    height: int
    may_fall: bool = False
    heard_at: float = field(default_factory=time.monotonic, compare=False)


@dataclass(frozen=True)
class LateTransaction:
    """A block that was given without counts has got one more transaction."""

    header: pb.RawBlock
    most_votes: int


@dataclass(frozen=True)
class Reorg:
    """The node's chain ends at `tip`, and has left these blocks, given as hashes by height."""

    tip: int
    orphans: dict[int, str]


@dataclass(frozen=True)
class Counting:
    """Whether the stream can show that a block is whole."""

    works: bool


@dataclass(frozen=True)
class Genesis:
    hash: str


@dataclass(frozen=True)
class Deferred:
    """Repair could not get these heights, and says when it tries again."""

    gap: Gap


@dataclass(frozen=True)
class AcceptedGap:
    """Nobody needs these heights: they are skipped, or an operator gave up on them."""

    first: int
    last: int


@dataclass(frozen=True)
class Replacement:
    """The writer's report, with the finalized block at its height if there is one to be had."""

    report: pb.OrphanReport
    block: SourceBlock | None


Progress = Final | Rooted | NoFinality | Tip | Counting | Genesis
"""Never worth making a source wait: it can be saved with the next block."""

ChainEvent = (
    SourceBlock
    | Missing
    | LateTransaction
    | Reorg
    | Deferred
    | AcceptedGap
    | Replacement
    | pb.RefetchRequest
    | Progress
)

Stream = AsyncGenerator[ChainEvent | None, None]
"""Yields None once connected, then events, and ends by raising SourceError.

After any None, the tracker holds every event before it.
"""


def apply(tracker: Tracker, happened: Iterable[ChainEvent]) -> list[SourceBlock]:
    """Returns the blocks to publish."""
    fresh = [block for event in happened if (block := _apply(tracker, event))]
    tracker.settle({block.header.height for block in fresh})
    return fresh


def note_stamps(tracker: Tracker, blocks: list[SourceBlock]) -> None:
    """Keeps what each block is published under, so that another copy of it is the same."""
    for header in (block.header for block in blocks):
        if (link := tracker.links.get(header.height)) and link.hash == header.hash:
            tracker.links[header.height] = link._replace(
                revision=header.revision, rules_version=header.rules_version
            )


def note_published(tracker: Tracker, blocks: list[SourceBlock]) -> None:
    """Kafka has these blocks, every withdrawal, and the position."""
    tracker.unpublished.clear()
    if tracker.claims and (final := tracker.final_block()):
        tracker.claims = {h: name for h, name in tracker.claims.items() if h == final.height}
    for block in blocks:
        if block.header.proof == pb.PROOF_COUNTS and not block.flaw:
            tracker.short_blocks.pop(block.header.height, None)


def _apply(tracker: Tracker, event: ChainEvent) -> SourceBlock | None:
    match event:
        case SourceBlock():
            return event if tracker.add(event) else None
        case Replacement(report, block):
            return _replace(tracker, report, block)
        case pb.RefetchRequest():
            _refetch(tracker, event)
        case Missing(height, reason):
            tracker.expect(height, reason)
        case Final(height, block_hash):
            tracker.finalized = max(tracker.finalized or 0, height)
            if block_hash:
                tracker.finalize(height, block_hash)
        case NoFinality():
            tracker.finalized = None
        case Rooted(height):
            tracker.finalized = max(tracker.finalized or 0, height)
            tracker.rooted.add(height)
        case Tip(height, may_fall, heard_at):
            tracker.tip = height if may_fall else max(tracker.tip or 0, height)
            tracker.tip_heard_at = heard_at
        case LateTransaction(header, most_votes):
            _reopen(tracker, header, most_votes)
        case Reorg(tip, orphans):
            _reorganise(tracker, tip, orphans)
        case Deferred(gap):
            for owed in tracker.gaps.within(gap.first, gap.last):
                tracker.gaps.add(replace(gap, first=owed.first, last=owed.last))
        case AcceptedGap(first, last):
            tracker.gaps.remove(first, last)
            for height in [height for height in tracker.short_blocks if first <= height <= last]:
                del tracker.short_blocks[height]
        case Counting(works):
            tracker.uncounted = not works
        case Genesis(genesis):
            tracker.genesis = genesis
        case _:
            assert_never(event)
    return None


def _refetch(tracker: Tracker, request: pb.RefetchRequest) -> None:
    """The tables may begin before the tracker does, if that began anew with Kafka."""
    if tracker.start is None:
        return
    for gap in request.gaps:
        first, last = gap.first, min(gap.last, tracker.head)
        if first <= last:
            owed = tracker.gaps.within(first, last)
            for each in (Gap(first, last, LOST_ON_THE_WAY), *owed):
                tracker.gaps.add(each)
            tracker.start = min(tracker.start, first)
    for height, revision in request.revisions.items():
        held = tracker.withdrawals.get(height)
        if height in tracker.gaps and (not held or held.revision < revision - 1):
            tracker.withdrawals[height] = Withdrawal(height, "", revision - 1)
            tracker.unpublished.discard(height)


def _reopen(tracker: Tracker, header: pb.RawBlock, most_votes: int) -> None:
    height = header.height
    if tracker.is_forgotten(height) and height not in tracker.withdrawals:
        tracker.links[height] = Link.of(header)
    if (link := tracker.links.get(height)) and link.hash == header.hash:
        short = pb.ShortBlock(height=height, hash=header.hash, most_votes=most_votes)
        tracker.short_blocks[height] = short
        reason = "a transaction came after its slot had closed; being fetched"
        tracker.gaps.add(Gap(height, height, reason))


def _reorganise(tracker: Tracker, tip: int, orphans: dict[int, str]) -> None:
    for height, orphan_hash in orphans.items():
        if (link := tracker.links.get(height)) and link.hash == orphan_hash:  # or repair was first
            tracker.withdraw(height)
    kept = [height for height in tracker.links if height <= tip]
    tracker.rewind(max(kept, default=min([tip + 1, *orphans]) - 1))


def _replace(
    tracker: Tracker, report: pb.OrphanReport, block: SourceBlock | None
) -> SourceBlock | None:
    """The withdrawal makes the height a gap, so neither a crash nor a failed fetch loses it."""
    height, link = report.height, tracker.links.get(report.height)
    held = [each.revision for each in (link, tracker.withdrawals.get(height)) if each]
    if tracker.start is None or max(held, default=0) > report.revision:
        return None  # a higher revision has voided the reported rows already
    skipped = report.skipped and not block
    if not block and link and link.final and (skipped or link.hash == report.orphan_hash):
        return None
    if report.orphan_hash:
        if link and (skipped or link.hash == report.orphan_hash):
            tracker.withdraw(height)
        tracker.withdrawals[height] = Withdrawal(height, report.orphan_hash, report.revision)
        tracker.unpublished.add(height)
    elif not block:
        return None
    if skipped:
        tracker.gaps.remove(height, height)
        return None

    revision, rules_version = report.revision + 1, report.rules_version
    if link := tracker.links.get(height):
        tracker.links[height] = link._replace(revision=revision, rules_version=rules_version)
    if height <= tracker.head:
        tracker.gaps.add(Gap(height, height, "the tables held another block; being fetched"))
    if not block:
        return None
    block.header.revision, block.header.rules_version = revision, rules_version
    return block if tracker.add(block) else None
