"""Whether the RPC endpoint, and the heights that any source names, belong to the stored chain."""

import time
from contextlib import suppress

from prism_core.chain import SOLANA
from prism_core.pb.pipeline_pb2 import JournalEntry, Position
from prism_ingest.ledger import Ledger
from prism_ingest.saving import Journal
from prism_nodes.block import Unavailable
from prism_nodes.chain_identity import other_cluster, same_cluster
from prism_nodes.node import Node

LEEWAY = 10_000
"""Heights, about an hour of Solana's, by which two views of one chain can differ."""
_FASTEST = 10  # slots a second; four times Solana's pace


class Cluster:
    def __init__(self, node: Node | None, ledger: Ledger, journal: Journal, saved: Position):
        self.node, self.ledger = node, ledger
        self.genesis = ledger.genesis
        begun = ledger.start is not None and ledger.head >= ledger.start
        self.reached = max(ledger.head, ledger.tip or 0) if begun else ledger.tip
        """The greatest height that is believed."""
        self._reached_at = saved.saved_at_us / 1e6
        self._stored = {key: e for key, e in journal.items() if not e.HasField("tracked")}

    async def check_node(self) -> None:
        """Raises FatalError if the RPC endpoint is another cluster's, SourceError if it is away."""
        if not self.node:
            return
        ours = JournalEntry(position=Position(chain_id=self.node.chain_id, genesis=self.genesis))
        genesis = await same_cluster(self.node, self._stored | {"": ours})
        if self.node.chain_id == SOLANA and self.reached is not None and not self.genesis:
            await self._compare_blocks(self.node)
        self.genesis = genesis

    async def _compare_blocks(self, node: Node) -> None:
        """For a store with no genesis hash. On an EVM chain, the walk for reorgs does this."""
        await node.finalized()
        if link := self.ledger.highest_final() or min(self.ledger.links.values(), default=None):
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
