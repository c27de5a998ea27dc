"""The one place where events change the ledger. No I/O."""

from collections.abc import Iterable
from dataclasses import replace
from typing import assert_never

from prism_core.pb import pipeline_pb2 as pb
from prism_ingest import events
from prism_ingest.gaps import Gap
from prism_ingest.ledger import Ledger
from prism_ingest.links import Link, Withdrawal
from prism_ingest.settling import settle
from prism_nodes.block import SourceBlock

LOST_ON_THE_WAY = "it was published, and did not reach the tables; being fetched again"


def apply(ledger: Ledger, happened: Iterable[events.Event]) -> list[SourceBlock]:
    """Returns the blocks to publish."""
    fresh = [block for event in happened if (block := _apply(ledger, event))]
    settle(ledger, {block.header.height for block in fresh})
    return fresh


def note_stamps(ledger: Ledger, blocks: list[SourceBlock]) -> None:
    """Keeps what each block is published under, so that another copy of it is the same."""
    for header in (block.header for block in blocks):
        if (link := ledger.links.get(header.height)) and link.hash == header.hash:
            ledger.links[header.height] = link._replace(
                revision=header.revision, rules_version=header.rules_version
            )


def note_published(ledger: Ledger, blocks: list[SourceBlock]) -> None:
    """Kafka has these blocks, every withdrawal, and the position."""
    ledger.unpublished.clear()
    if ledger.claims and (final := ledger.final_block()):
        ledger.claims = {h: name for h, name in ledger.claims.items() if h == final.height}
    for block in blocks:
        if block.header.proof == pb.PROOF_COUNTS and not block.flaw:
            ledger.short_blocks.pop(block.header.height, None)


def _apply(ledger: Ledger, event: events.Event) -> SourceBlock | None:
    match event:
        case SourceBlock():
            return event if ledger.add(event) else None
        case events.Replacement(doubt, block):
            return _mend(ledger, doubt, block)
        case pb.RefetchRequest():
            _owe_again(ledger, event)
        case events.Missing(height, reason):
            ledger.expect(height, reason)
        case events.Final(height, block_hash):
            ledger.finalized = max(ledger.finalized or 0, height)
            if block_hash:
                ledger.finalize(height, block_hash)
        case events.NoFinality():
            ledger.finalized = None
        case events.Rooted(height):
            ledger.finalized = max(ledger.finalized or 0, height)
            ledger.rooted.add(height)
        case events.Tip(height, may_fall, heard_at):
            ledger.tip = height if may_fall else max(ledger.tip or 0, height)
            ledger.tip_heard_at = heard_at
        case events.Short(header, most_votes):
            _reopen(ledger, header, most_votes)
        case events.Reorg(tip, orphans):
            _reorganise(ledger, tip, orphans)
        case events.Deferred(gap):
            for owed in ledger.gaps.within(gap.first, gap.last):
                ledger.gaps.add(replace(gap, first=owed.first, last=owed.last))
        case events.AcceptedGap(first, last):
            ledger.gaps.remove(first, last)
            for height in [height for height in ledger.short_blocks if first <= height <= last]:
                del ledger.short_blocks[height]
        case events.Counting(works):
            ledger.uncounted = not works
        case events.Genesis(genesis):
            ledger.genesis = genesis
        case _:
            assert_never(event)
    return None


def _owe_again(ledger: Ledger, lack: pb.RefetchRequest) -> None:
    """The tables may begin before the ledger does, if that began anew with Kafka."""
    if ledger.start is None:
        return
    for gap in lack.gaps:
        first, last = gap.first, min(gap.last, ledger.head)
        if first <= last:
            owed = ledger.gaps.within(first, last)
            for each in (Gap(first, last, LOST_ON_THE_WAY), *owed):
                ledger.gaps.add(each)
            ledger.start = min(ledger.start, first)
    for height, revision in lack.revisions.items():
        held = ledger.withdrawals.get(height)
        if height in ledger.gaps and (not held or held.revision < revision - 1):
            ledger.withdrawals[height] = Withdrawal(height, "", revision - 1)
            ledger.unpublished.discard(height)


def _reopen(ledger: Ledger, header: pb.RawBlock, most_votes: int) -> None:
    height = header.height
    if ledger.is_forgotten(height) and height not in ledger.withdrawals:
        ledger.links[height] = Link.of(header)
    if (link := ledger.links.get(height)) and link.hash == header.hash:
        short = pb.ShortBlock(height=height, hash=header.hash, most_votes=most_votes)
        ledger.short_blocks[height] = short
        reason = "a transaction came after its slot had closed; being fetched"
        ledger.gaps.add(Gap(height, height, reason))


def _reorganise(ledger: Ledger, tip: int, orphans: dict[int, str]) -> None:
    for height, orphan_hash in orphans.items():
        if (link := ledger.links.get(height)) and link.hash == orphan_hash:  # or repair was first
            ledger.withdraw(height)
    kept = [height for height in ledger.links if height <= tip]
    ledger.rewind(max(kept, default=min([tip + 1, *orphans]) - 1))


def _mend(ledger: Ledger, doubt: pb.OrphanReport, block: SourceBlock | None) -> SourceBlock | None:
    """The withdrawal makes the height a gap, so neither a crash nor a failed fetch loses it."""
    height, link = doubt.height, ledger.links.get(doubt.height)
    held = [each.revision for each in (link, ledger.withdrawals.get(height)) if each]
    if ledger.start is None or max(held, default=0) > doubt.revision:
        return None  # a higher revision has voided the doubted rows already
    skipped = doubt.skipped and not block
    if not block and link and link.final and (skipped or link.hash == doubt.orphan_hash):
        return None
    if doubt.orphan_hash:
        if link and (skipped or link.hash == doubt.orphan_hash):
            ledger.withdraw(height)
        ledger.withdrawals[height] = Withdrawal(height, doubt.orphan_hash, doubt.revision)
        ledger.unpublished.add(height)
    elif not block:
        return None
    if skipped:
        ledger.gaps.remove(height, height)
        return None

    revision, rules_version = doubt.revision + 1, doubt.rules_version
    if link := ledger.links.get(height):
        ledger.links[height] = link._replace(revision=revision, rules_version=rules_version)
    if height <= ledger.head:
        ledger.gaps.add(Gap(height, height, "the tables held another block; being fetched"))
    if not block:
        return None
    block.header.revision, block.header.rules_version = revision, rules_version
    return block if ledger.add(block) else None
