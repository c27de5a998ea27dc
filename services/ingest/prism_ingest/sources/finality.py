"""Asks the node, by hash, which of the published blocks are final."""

import time
from collections.abc import AsyncGenerator
from contextlib import suppress

from prism_ingest.cluster import Cluster
from prism_ingest.events import Final, NoFinality
from prism_ingest.tracker import Tracker
from prism_nodes.block import Unavailable
from prism_nodes.node import Node
from prism_runtime.retry import Retry

LOOK_SECONDS = 2
_QUESTIONS = 4  # in one look
_UNANSWERED = Retry(LOOK_SECONDS, 300)
_REFUSALS = 3  # in a row, since a node's passing error looks like a missing tag
_WITNESSES = 4  # on Solana, some may be orphans


class Finality:
    def __init__(self, node: Node, cluster: Cluster) -> None:
        self._node, self._cluster = node, cluster
        self._failures: dict[int, tuple[int, float]] = {}  # how many, and when to ask again
        self._refusals = 0
        self._ahead: int | None = None  # a finalized height that ingest had not reached

    async def look(self) -> AsyncGenerator[Final | NoFinality, None]:
        """One block of each run is enough, since its ancestors follow from it."""
        tracker = self._cluster.tracker
        if (finalized := await self._node.finalized()) is None:
            self._refusals += 1
            if self._refusals >= _REFUSALS:
                yield NoFinality()
            return
        self._refusals = 0
        yield Final(await self._cluster.believe_node(finalized))
        for height in self._questions(finalized)[:_QUESTIONS]:
            link = tracker.links.get(height)
            try:
                if not link:
                    yield await forgotten_final(self._node, tracker, height)
                    continue
                final_hash = await self._node.final_hash(height)
            except Unavailable:  # as for an orphan in a skipped slot; its parent is next
                count = self._failures.get(height, (0, 0))[0]
                again = time.monotonic() + LOOK_SECONDS + _UNANSWERED.delay(count)
                self._failures[height] = count + 1, again
                continue
            if final_hash != link.hash:
                await self._cluster.check_node()
            yield Final(height, final_hash)

    def _questions(self, finalized: int) -> list[int]:
        tracker = self._cluster.tracker
        heights = self._run_tops(finalized)
        proven = tracker.final_block()
        in_stride = any(link.parent < finalized < link.height for link in tracker.links.values())
        unproven = not (proven and proven.height >= finalized)
        if tracker.is_forgotten(finalized) and unproven and not in_stride:
            heights.insert(0, finalized)
        # A node that takes no batches proves only the blocks that it has named as `finalized`.
        if self._ahead is not None and self._ahead <= tracker.head:
            if self._failures and self._ahead in tracker.links and self._ahead not in heights:
                heights.insert(0, self._ahead)
            self._ahead = None
        if self._ahead is None and finalized > tracker.head:
            self._ahead = finalized
        return heights

    def _run_tops(self, finalized: int) -> list[int]:
        links, now = self._cluster.tracker.links, time.monotonic()
        self._failures = {h: failure for h, failure in self._failures.items() if h in links}
        resting = {height for height, (_, again) in self._failures.items() if again > now}
        due = [k for h, k in links.items() if h <= finalized and not k.final and h not in resting]
        named = {(link.parent, link.parent_hash) for link in due}
        return sorted((k.height for k in due if (k.height, k.hash) not in named), reverse=True)


async def forgotten_final(node: Node, tracker: Tracker, height: int) -> Final:
    """The finalized block at a height whose link is gone. Raises Unavailable.

    With no hash to compare it to, a node on another fork or cluster would go unnoticed, and have
    good blocks withdrawn. So the node must also have one of the next blocks that are held.
    """
    final_hash = await node.final_hash(height)
    for link in sorted(link for link in tracker.links.values() if link.height > height)[
        :_WITNESSES
    ]:
        with suppress(Unavailable):
            if await node.confirmed_hash(link.height) == link.hash:
                return Final(height, final_hash)
    raise Unavailable("the node does not have the stored blocks that follow it")
