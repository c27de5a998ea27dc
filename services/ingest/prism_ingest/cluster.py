"""Whether the RPC endpoint, a stream, and the heights that they name belong to the stored chain."""

import asyncio
import time
from collections import deque
from contextlib import aclosing, suppress

from prism_core.chain import UNKNOWN_HASH
from prism_core.family import (
    family_of,
)
from prism_core.pb.pipeline_pb2 import JournalEntry, Position, RawBlock
from prism_ingest.events import ChainEvent, Missing, Rooted, Stream
from prism_ingest.saving import Journal
from prism_ingest.tracker import Tracker
from prism_ingest.wanted import Wants
from prism_nodes.block import SourceBlock, Unavailable
from prism_nodes.chain_identity import other_cluster, same_cluster
from prism_nodes.errors import SourceError
from prism_nodes.node import Node
from prism_nodes.pool import Pool
from prism_nodes.solana import SolanaNode
from prism_runtime.retry import Retry

LEEWAY = 10_000
"""Heights, about an hour of Solana's, by which two views of one chain can differ."""
_FASTEST = 10  # slots a second; four times Solana's pace

NODE_SECONDS = 5
"""How long an RPC endpoint that is slow or away may hold a stream up."""
_CATCHING_UP = Retry(0.1, 1)
_HELD_EVENTS = 1024


class Cluster:
    def __init__(
        self,
        node: Node | None,
        tracker: Tracker,
        journal: Journal,
        saved: Position,
        wants: Wants | None = None,
    ) -> None:
        self.node, self.tracker = node, tracker
        self.wants = wants
        """Only under FOLLOW=wallets."""
        self.genesis = tracker.genesis
        begun = tracker.start is not None and tracker.head >= tracker.start
        self.reached = max(tracker.head, tracker.tip or 0) if begun else tracker.tip
        """The greatest height that is believed."""
        self._reached_at = saved.saved_at_us / 1e6
        self._stored = {key: e for key, e in journal.items() if not e.HasField("tracked")}

    async def check_node(self) -> None:
        """Raises FatalError if the RPC endpoint is another cluster's, SourceError if it is away."""
        if not self.node:
            return
        ours = JournalEntry(position=Position(chain_id=self.node.chain_id, genesis=self.genesis))
        genesis = await same_cluster(self.node, self._stored | {"": ours})
        rewinds = family_of(self.node.chain_id).rewinds
        if not rewinds and self.reached is not None and not self.genesis:
            await self._compare_blocks(self.node)
        self.genesis = genesis

    async def _compare_blocks(self, node: Node) -> None:
        """For a store with no genesis hash. Where a chain rewinds, the reorg walk does this."""
        await node.finalized()
        if link := self.tracker.highest_final() or min(self.tracker.links.values(), default=None):
            with suppress(Unavailable):
                if await node.final_hash(link.height) == link.hash:
                    return
                if link.final:
                    raise other_cluster(f"the node has another block in slot {link.height}")
        if not self.is_in_reach(tip := await node.tip()):
            raise other_cluster(f"it ends at slot {self.reached}, and the node is at {tip}")

    def is_jump(self, height: int) -> bool:
        return self.reached is None or height > self.reached + LEEWAY

    def is_in_reach(self, height: int) -> bool:
        """Whether the stored chain can have come this far in the time that has passed."""
        if self.reached is None:
            return True
        return height <= self.reached + LEEWAY + _FASTEST * max(time.time() - self._reached_at, 0)

    def believe(self, height: int) -> None:
        if self.reached is None or height > self.reached:
            self.reached, self._reached_at = height, time.time()

    async def believe_node(self, height: int) -> int:
        """A height from the RPC endpoint, which can change clusters between any two requests."""
        if self.is_jump(height):
            await self.check_node()
        self.believe(height)
        return height


def follows_tracker(tracker: Tracker, header: RawBlock) -> bool:
    """False when the tracker cannot tell. Raises when the block contradicts it beyond a fork."""
    links = tracker.links
    hashes = {link.parent: link.parent_hash for link in links.values()}
    hashes |= {link.height: link.hash for link in links.values()}
    claims = {header.parent: header.parent_hash, header.height: header.hash}
    known = [h for h in claims if UNKNOWN_HASH not in (claims[h], hashes.get(h, UNKNOWN_HASH))]
    if any(hashes[height] == claims[height] for height in known):
        return True
    if len(known) == 2 or any(height in links and links[height].final for height in known):
        raise other_cluster(f"the stream has another block in slot {known[0]}")
    return False


class StreamCheck:
    """Lets a WebSocket or gRPC connection through only if it streams the stored chain.

    Neither tells a genesis hash, and either may reach another server than the RPC endpoint does.
    """

    def __init__(self, cluster: Cluster, node: Pool[SolanaNode] | None) -> None:
        self._cluster, self._node = cluster, node
        self._unconfirmed: RawBlock | None = None

    async def checked(self, stream: Stream) -> Stream:
        """Each None of `stream` is a new connection, whose events wait for its first block."""
        held: deque[ChainEvent] = deque(maxlen=_HELD_EVENTS)
        trusted = False
        async with aclosing(stream):
            async for event in stream:
                if event is None:
                    trusted = False
                    held.clear()
                    yield None
                    continue
                if not trusted and isinstance(event, SourceBlock):
                    await self._check_first(event.header)
                    trusted = True
                if trusted:
                    held.append(event)
                    while held:
                        yield await self._believed(held.popleft())
                elif isinstance(event, Missing) and event.height <= (await self._tip() or -1):
                    yield event
                else:
                    held.append(event)

    async def _believed(self, event: ChainEvent) -> ChainEvent:
        if isinstance(event, SourceBlock | Missing | Rooted):
            height = event.header.height if isinstance(event, SourceBlock) else event.height
            if objection := await self._too_high(height):
                raise SourceError(objection)
            self._cluster.believe(height)
        return event

    async def _tip(self) -> int | None:
        with suppress(SourceError, TimeoutError):
            async with asyncio.timeout(NODE_SECONDS):
                if self._node:
                    return await self._cluster.believe_node(await self._node.tip())
        return None

    async def _too_high(self, height: int) -> str | None:
        cluster = self._cluster
        if not cluster.is_jump(height):
            return None
        if (tip := await self._tip()) is not None:
            too_high = height > tip + LEEWAY
            return f"the stream is at slot {height}, and the node at {tip}" if too_high else None
        if cluster.is_in_reach(height):
            return None
        return (
            f"the stream is at slot {height}, too far past slot {cluster.reached} for the time "
            "that has passed (if it is right, an RPC_HTTP_ENDPOINT can vouch for it)"
        )

    async def _check_first(self, header: RawBlock) -> None:
        if follows_tracker(self._cluster.tracker, header):
            return
        if objection := await self._too_high(header.height):
            raise other_cluster(objection)
        if self._node and await self._follows_node(self._node, header):
            return
        if header.height < (reached := self._cluster.reached or 0) - LEEWAY:
            raise other_cluster(f"the stream is at slot {header.height}, far below {reached}")

    async def _follows_node(self, node: Pool[SolanaNode], header: RawBlock) -> bool:
        """A node that is always behind is asked about the block of the connection before."""
        earlier, lagging = self._unconfirmed, False
        self._unconfirmed = header = earlier or header
        confirmed = False
        with suppress(SourceError, TimeoutError):
            async with asyncio.timeout(NODE_SECONDS):
                delays = _CATCHING_UP.delays()
                while lagging := await node.tip() < header.parent:  # noqa: ASYNC110
                    await asyncio.sleep(next(delays))
                confirmed = await is_on_node(node, header)
        if lagging:
            raise SourceError(f"the RPC endpoint cannot confirm the stream's slot {header.height}")
        self._unconfirmed = None
        return confirmed and not earlier


async def is_on_node(node: Pool[SolanaNode], header: RawBlock) -> bool:
    """The parent goes first: an orphan of this cluster still has the right one."""
    differing = None
    for slot, streamed in ((header.parent, header.parent_hash), (header.height, header.hash)):
        with suppress(Unavailable):
            if await node.confirmed_hash(slot) == streamed:
                return True
            differing = differing if streamed == UNKNOWN_HASH else slot
    if differing is not None:
        raise other_cluster(f"the stream and the node have different blocks in slot {differing}")
    return False
