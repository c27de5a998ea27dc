"""Whether a node serves the chain that the store was filled from."""

from collections.abc import Mapping

from prism_core.errors import FatalError
from prism_core.pb.pipeline_pb2 import JournalEntry
from prism_nodes.node import Node
from prism_nodes.pool import Pool


def other_cluster(evidence: str) -> FatalError:
    return FatalError(
        f"this store holds another cluster: {evidence}. Correct the endpoint, or use a new "
        "PRISM_HOME (with your own servers, a new TOPIC_PREFIX and DATABASE_URL)"
    )


async def same_cluster(node: Node, journal: Mapping[str, JournalEntry]) -> str:
    """The node's genesis hash, unless the store was filled from another cluster."""
    positions = (stored for e in journal.values() for stored in (e.position, e.backfill))
    stored = [p.genesis for p in positions if p.chain_id == node.chain_id and p.genesis]
    if stored and isinstance(node, Pool):
        node.expect(stored[0])
    genesis = await node.genesis()
    for theirs in stored:
        if genesis and genesis != theirs:
            raise other_cluster(f"its genesis hash is {theirs}, and the node's is {genesis}")
        genesis = theirs
    return genesis
