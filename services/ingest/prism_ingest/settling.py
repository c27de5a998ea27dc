"""Carries finality down the ledger's parent links, and forgets what that has settled."""

from collections import defaultdict
from collections.abc import Container

from prism_core.chain import UNKNOWN_HASH
from prism_domain.status.finality_pace import DEEPEST_REORG
from prism_ingest.ledger import Ledger
from prism_ingest.links import Link

MAX_LINKS = DEEPEST_REORG
_KEPT_SHORT_BLOCKS = 16  # of those that are no longer owed


def settle(ledger: Ledger, publishing: Container[int] = ()) -> None:
    """The links of heights being published stay, since a crash would have them published again."""
    if ledger.rooted:
        _identify_rooted(ledger)
    _carry_finality(ledger)
    _forget_links(ledger, publishing)
    _forget_withdrawals(ledger)
    mended = sorted(height for height in ledger.short_blocks if height not in ledger.gaps)
    for height in mended[:-_KEPT_SHORT_BLOCKS]:
        del ledger.short_blocks[height]


def _identify_rooted(ledger: Ledger) -> None:
    """A leader can make two blocks for one slot. The held one counts if its children agree."""
    named = defaultdict(set)
    for child in ledger.links.values():
        named[child.parent].add(child.parent_hash)
    undecided = []
    for height in sorted(ledger.rooted):
        link = ledger.links.get(height)
        if link and named[height] == {link.hash}:
            ledger.finalize(height, link.hash)
        elif ledger.wants(height) or (link and not link.final):
            undecided.append(height)
    ledger.rooted = set(undecided[-MAX_LINKS:])


def _carry_finality(ledger: Ledger) -> None:
    """Also withdraws what the final blocks pass by."""
    child: Link | None = None
    for height in sorted(ledger.links, reverse=True):
        if child and height > child.parent:
            ledger.withdraw(height)
            ledger.gaps.remove(child.parent + 1, height)
            continue
        if child and height == child.parent and child.parent_hash == UNKNOWN_HASH:
            if ledger.links[height].final:  # on the node's own word
                ledger.covered.add(height)
        elif child and height == child.parent:
            if ledger.links[height].hash != child.parent_hash:
                ledger.withdraw(height)
                continue
            ledger.finalize(height, child.parent_hash)
            ledger.covered.add(height)
        link = ledger.links[height]
        child = link if link.final else None
        if child and child.parent + 1 < height:  # whatever a fork said of these heights
            ledger.gaps.remove(child.parent + 1, height - 1)


def _forget_links(ledger: Ledger, publishing: Container[int]) -> None:
    links, gaps = ledger.links, ledger.gaps
    for height in ledger.covered:
        if not (height in publishing or height in gaps or links[height].parent in gaps):
            del links[height]
    for height in sorted(links)[:-MAX_LINKS]:
        if height not in publishing:
            del links[height]
    ledger.covered = {height for height in ledger.covered if height in links}


def _forget_withdrawals(ledger: Ledger) -> None:
    """One is kept for as long as a block may still come that needs a higher revision."""
    if done := ledger.withdrawals.keys() - ledger.unpublished - ledger.links.keys():
        unsettled = (link.parent for link in ledger.links.values() if not link.final)
        floor = min(unsettled, default=ledger.head)
        for height in done:
            if height <= floor and not ledger.wants(height):
                del ledger.withdrawals[height]
