"""Walks back by parent hash, to find the published blocks that the node's chain has left."""

from collections.abc import Awaitable, Callable

from prism_core.errors import FatalError
from prism_ingest.ledger import Ledger
from prism_nodes.block import Skipped
from prism_nodes.errors import SourceError
from prism_nodes.evm_json import Header


async def find_orphans(
    ledger: Ledger, tip: Header, header_at: Callable[[int], Awaitable[Header | None]]
) -> dict[int, str]:
    """From the tip down. The node is asked only across a gap and along the new branch."""
    canonical = {tip.hash, tip.parent}
    links = sorted(item for item in ledger.links.items() if item[0] <= tip.height)
    orphans = {}
    final_seen = False
    for height, link in reversed(links):
        if link.final and final_seen:
            continue  # the node agrees on a final block above it
        final_seen |= link.final
        rival = None
        if link.hash not in canonical:
            rival = tip if height == tip.height else await _ask(header_at, height)
            canonical |= {rival.hash, rival.parent} if rival else set()
        if link.hash in canonical:
            canonical.add(link.parent_hash)
        elif link.final:
            raise _too_deep(ledger, f"replaced the finalized block {height}")
        elif rival and rival.parent != link.parent_hash and _is_untracked(ledger, link.parent):
            raise _too_deep(ledger, f"reaches below block {height}, the oldest that is tracked")
        else:
            orphans[height] = link.hash
    return orphans


async def _ask(header_at: Callable[[int], Awaitable[Header | None]], height: int) -> Header | None:
    """None if the chain skips this height."""
    try:
        header = await header_at(height)
    except Skipped:
        return None
    if not header:
        raise SourceError(f"the node lacks block {height}, which is below its tip")
    return header


def _is_untracked(ledger: Ledger, height: int) -> bool:
    """Below a final block, a hash was dropped for being final too: repair got there first."""
    settled = any(link.final and link.height > height for link in ledger.links.values())
    return ledger.is_forgotten(height) and not settled


def _too_deep(ledger: Ledger, what: str) -> FatalError:
    return FatalError(
        f"chain {ledger.chain_id} is stopped: a reorg {what}. Nothing was withdrawn. Check that "
        "EVM_RPC_ENDPOINT follows the right fork; to index this one, use a new store"
    )
