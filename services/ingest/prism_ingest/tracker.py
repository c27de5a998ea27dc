"""Links blocks by parent, to tell which are missing, final, or left out by the chain. No I/O."""

from collections import defaultdict
from collections.abc import Container
from itertools import pairwise
from typing import NamedTuple, Self

from prism_core.chain import UNKNOWN_HASH
from prism_core.errors import FatalError
from prism_core.pb import pipeline_pb2 as pb
from prism_domain.status.finality_pace import DEEPEST_REORG
from prism_ingest.gaps import MISSED, Gap, Gaps
from prism_nodes.block import SourceBlock
from prism_runtime.clock import now_us

MAX_LINKS = DEEPEST_REORG
_CATCH_UP = 150  # far fewer than the links, so that a reorg in mid-round is still seen after it
_KEPT_SHORT_BLOCKS = 16  # of those that are no longer missing


class Link(NamedTuple):
    """A block and its parent. Immutable, so that a change shows in a comparison."""

    height: int
    parent: int
    hash: str
    parent_hash: str
    final: bool
    revision: int
    rules_version: int

    @classmethod
    def of(cls, source: pb.Link | pb.RawBlock) -> Self:
        return cls(*(getattr(source, name) for name in cls._fields))

    def message(self) -> pb.Link:
        return pb.Link(**self._asdict())


class Withdrawal(NamedTuple):
    height: int
    hash: str
    revision: int

    @classmethod
    def of(cls, source: pb.Withdrawal) -> Self:
        return cls(source.height, source.hash, source.revision)

    def message(self, published: bool) -> pb.Withdrawal:
        return pb.Withdrawal(**self._asdict(), published=published)


class DeepReorgError(FatalError):
    """The node's chain has left this block, which is final or too old to be withdrawn."""

    def __init__(self, message: str, height: int, block_hash: str) -> None:
        super().__init__(message)
        self.height, self.hash = height, block_hash


class Tracker:
    """Every height from `start` to `head` is published, proven skipped, or in `gaps`."""

    def __init__(self, saved: pb.Position) -> None:
        self.chain_id = saved.chain_id
        self.genesis = saved.genesis
        self.start = saved.start if saved.HasField("start") else None
        self.head = saved.head if saved.HasField("head") else (self.start or 0) - 1
        self.tip = saved.tip if saved.HasField("tip") else None
        self.tip_heard_at = 0.0
        """When the node last named its tip. Blocks raise `tip` too, but may be a replay."""
        self.finalized = saved.finalized if saved.HasField("finalized") else None
        self.uncounted = saved.uncounted
        self.links = {link.height: Link.of(link) for link in saved.links}
        self.claims: dict[int, str] = {}
        """The hashes of final blocks whose links are gone: the highest, and any not yet saved."""
        if saved.HasField("final_block") and saved.final_block.height not in self.links:
            self.claims[saved.final_block.height] = saved.final_block.hash
        self.landmarks = dict(saved.landmarks)
        """The hashes of a few final blocks, ever further apart."""
        self.covered: set[int] = set()
        """Final links that a final child names, so that they need no claim of their own."""
        self.rooted: set[int] = set()
        """Slots that are finalized, while it is open with which block."""
        self.withdrawals = {each.height: Withdrawal.of(each) for each in saved.withdrawals}
        self.unpublished = {each.height for each in saved.withdrawals if not each.published}
        """Of the withdrawals."""
        self.short_blocks = {short.height: short for short in saved.short_blocks}
        self.gaps = Gaps()
        for gap in saved.gaps:
            self.gaps.add(Gap(gap.first, gap.last, gap.reason))
        for height in saved.publishing:
            self.gaps.add(Gap(height, height, "ingest stopped while publishing it; being fetched"))

    def wants(self, height: int) -> bool:
        return height > self.head or height in self.gaps

    def is_near(self, tip: int) -> bool:
        """When it is not, a source goes to the tip and leaves the rest to repair."""
        return self.start is not None and tip - self.head <= _CATCH_UP

    def is_forgotten(self, height: int) -> bool:
        """A block was published here, and its hash is no longer kept."""
        published = self.start is not None and self.start <= height and not self.wants(height)
        return published and height not in self.links

    def highest_final(self) -> Link | None:
        return max((link for link in self.links.values() if link.final), default=None)

    def claimed(self) -> list[Link]:
        return [Link(h, max(h - 1, 0), k, UNKNOWN_HASH, True, 0, 0) for h, k in self.claims.items()]

    def final_block(self) -> Link | None:
        """The highest that is known to be final, whether or not its link is held."""
        return max(filter(None, [self.highest_final(), *self.claimed()]), default=None)

    def add(self, block: SourceBlock) -> bool:
        """Takes a block in, and says whether to publish it."""
        header = block.header
        height, parent = header.height, header.parent
        if self.start is None:
            self.start, self.head = height, height - 1
        self._refuse_other_chain(header)
        known = self.links.get(height)
        if not self.wants(height):
            return False
        if known and known.hash == header.hash:
            if block.flaw or self._is_short(header):
                return False
            header.final |= known.final  # the link that proved it may be forgotten by now
            header.revision, header.rules_version = known.revision, known.rules_version
            if known.parent < parent and parent not in self.links and parent not in self.gaps:
                parent = header.parent = known.parent  # it ended a stride, which holds
                header.parent_hash, header.proof = known.parent_hash, pb.PROOF_BY_ADDRESS
        elif known and known.final and not header.final:
            return False
        elif known:
            self.withdraw(height)
        if withdrawal := self.withdrawals.get(height):
            header.revision = max(header.revision, withdrawal.revision + 1)

        self._expect_parent(parent)
        self.head = max(self.head, height)
        self.tip = max(self.tip or 0, height)
        self.gaps.remove(height, height)
        for first, last in self._unlinked(parent, height):  # finality decides about the others
            self.gaps.remove(first, last)
        if block.flaw:
            self.gaps.add(Gap(height, height, block.flaw))
        self.links[height] = Link.of(header)
        return True

    def _is_short(self, header: pb.RawBlock) -> bool:
        short = self.short_blocks.get(header.height)
        return bool(short and header.proof != pb.PROOF_COUNTS and header.votes > short.most_votes)

    def _unlinked(self, below: int, above: int) -> list[tuple[int, int]]:
        """The ranges between two heights in which no block is held."""
        held = sorted(height for height in self.links if below < height < above)
        ends = pairwise([below, *held, above])
        return [(low + 1, high - 1) for low, high in ends if low + 1 < high]

    def _refuse_other_chain(self, header: pb.RawBlock) -> None:
        parent = self.links.get(header.parent)
        if (
            parent
            and parent.final
            and header.height
            and header.parent_hash not in (parent.hash, UNKNOWN_HASH)
        ):
            raise DeepReorgError(
                f"block {header.height} does not follow the finalized block {parent.height} that "
                "is stored: the node is on another cluster, or the chain reorganised below "
                "finality. Check the endpoint; to index that chain, use a new store",
                parent.height,
                parent.hash,
            )

    def _expect_parent(self, parent: int) -> None:
        """A block that another names as its parent exists, whatever was thought before."""
        if parent > self.head:
            self.gaps.add(Gap(self.head + 1, parent, MISSED))
        elif parent not in self.links and parent not in self.gaps:
            for link in self.links.values():
                if link.parent < parent < link.height and not link.final:  # a fork passed over it
                    self.gaps.add(Gap(max(link.parent + 1, self.start or 0), parent, MISSED))

    def expect(self, height: int, reason: str) -> None:
        if self.start is not None and self.wants(height):
            self.gaps.add(Gap(self.head + 1, height - 1, MISSED))
            self.gaps.add(Gap(height, height, reason))
            self.head = max(self.head, height)

    def withdraw(self, height: int) -> None:
        """The chain left this block out. Its height is a gap again, as are those it skipped."""
        link, before = self.links.pop(height), self.withdrawals.get(height)
        revision = max(now_us(), link.revision + 1, before.revision + 2 if before else 0)
        self.withdrawals[height] = Withdrawal(height, link.hash, revision)
        self.unpublished.add(height)
        self.covered.discard(height)
        self.short_blocks.pop(height, None)
        self.gaps.add(Gap(height, height, "the chain replaced this block; being fetched"))
        for first, last in self._unlinked(max(link.parent, (self.start or 0) - 1), height):
            self.gaps.add(Gap(first, last, MISSED))

    def rewind(self, height: int) -> None:
        """A reorg left nothing above this height. Final blocks stay: the node may only lag."""
        final = self.highest_final()
        height = max(height, (self.start or 0) - 1, final.height if final else -1)
        for above in [above for above in self.links if above > height]:
            self.withdraw(above)
        self.gaps.remove(height + 1, self.head)
        self.head = min(self.head, height)

    def finalize(self, height: int, block_hash: str) -> None:
        """The finalized chain has this block, so another that is held there is an orphan."""
        link = self.links.get(height)
        if link and link.hash == block_hash:
            self.links[height] = link._replace(final=True)
        elif link and not link.final:
            self.withdraw(height)
        elif self.is_forgotten(height):  # the writer compares it with the stored block
            self.claims[height] = block_hash

    def settle(self, publishing: Container[int] = ()) -> None:
        """Carries finality down the parent links, and forgets what that has settled.

        The links of heights being published stay, since a crash would have them published again.
        """
        if self.rooted:
            self._identify_rooted()
        self._carry_finality()
        self._keep_landmarks()
        self._forget_links(publishing)
        self._forget_withdrawals()
        repaired = sorted(height for height in self.short_blocks if height not in self.gaps)
        for height in repaired[:-_KEPT_SHORT_BLOCKS]:
            del self.short_blocks[height]

    def _identify_rooted(self) -> None:
        """A leader can make two blocks for one slot. The held one counts if its children agree."""
        named = defaultdict(set)
        for child in self.links.values():
            named[child.parent].add(child.parent_hash)
        undecided = []
        for height in sorted(self.rooted):
            link = self.links.get(height)
            if link and named[height] == {link.hash}:
                self.finalize(height, link.hash)
            elif self.wants(height) or (link and not link.final):
                undecided.append(height)
        self.rooted = set(undecided[-MAX_LINKS:])

    def _carry_finality(self) -> None:
        """Also withdraws what the final blocks pass by."""
        child: Link | None = None
        for height in sorted(self.links, reverse=True):
            if child and height > child.parent:
                self.withdraw(height)
                self.gaps.remove(child.parent + 1, height)
                continue
            if child and height == child.parent and child.parent_hash == UNKNOWN_HASH:
                if self.links[height].final:  # on the node's own word
                    self.covered.add(height)
            elif child and height == child.parent:
                if self.links[height].hash != child.parent_hash:
                    self.withdraw(height)
                    continue
                self.finalize(height, child.parent_hash)
                self.covered.add(height)
            link = self.links[height]
            child = link if link.final else None
            if child and child.parent + 1 < height:  # whatever a fork said of these heights
                self.gaps.remove(child.parent + 1, height - 1)

    def _keep_landmarks(self) -> None:
        """The oldest one stays of those whose distance from the newest has as many bits."""
        if (top := self.highest_final()) and top.height > max(self.landmarks, default=-1):
            newest_first = sorted([*self.landmarks.items(), (top.height, top.hash)], reverse=True)
            kept = {(top.height - h).bit_length(): (h, name) for h, name in newest_first}
            self.landmarks = dict(kept.values())

    def _forget_links(self, publishing: Container[int]) -> None:
        links, gaps = self.links, self.gaps
        for height in self.covered:
            if not (height in publishing or height in gaps or links[height].parent in gaps):
                del links[height]
        for height in sorted(links)[:-MAX_LINKS]:
            if height not in publishing:
                del links[height]
        self.covered = {height for height in self.covered if height in links}

    def _forget_withdrawals(self) -> None:
        """One is kept for as long as a block may still come that needs a higher revision."""
        if done := self.withdrawals.keys() - self.unpublished - self.links.keys():
            unsettled = (link.parent for link in self.links.values() if not link.final)
            floor = min(unsettled, default=self.head)
            for height in done:
                if height <= floor and not self.wants(height):
                    del self.withdrawals[height]
