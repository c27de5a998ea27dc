"""`prism backfill`: a range is one long gap, repaired like any other and saved as it goes."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from prism_core.chain import chain_name
from prism_core.errors import PrismError
from prism_core.family import (
    EVM_FAMILY,
    family_of,
)
from prism_core.pb import pipeline_pb2 as pb
from prism_domain.journal import read_journal
from prism_ingest.events import AcceptedGap
from prism_ingest.gaps import Gap
from prism_ingest.publishing import BlockPublisher
from prism_ingest.repair import Fetch, Repair, over_rpc
from prism_ingest.saving import PositionSaver
from prism_ingest.stamping import Stamp
from prism_nodes.block import Skipped, Unavailable
from prism_nodes.chain_identity import same_cluster
from prism_nodes.evm_runs import fetch_run
from prism_nodes.node import Node
from prism_nodes.pool import Pool
from prism_runtime.kafka.clients import Publisher, require_topics
from prism_runtime.settings import Settings

_ATTEMPTS = 3


@dataclass(frozen=True)
class Backfilled:
    blocks: int
    resumed: bool
    gaps: list[Gap]


async def backfill(
    settings: Settings,
    node: Node,
    first: int,
    last: int,
    progress: Callable[[int], None],
    stamp: Stamp,
) -> Backfilled:
    """`progress` gets the number of heights done. A finished range is fetched again if asked."""
    journal = read_journal(settings)
    genesis = await same_cluster(node, journal)
    tip = await node.tip()
    if last > tip:
        raise PrismError(f"--to {last} is past the node's tip, {tip}")

    key = f"{chain_name(node.chain_id)}/backfill/{first}-{last}"
    saved = journal.get(key, pb.JournalEntry()).backfill
    resumed = bool(saved.gaps or saved.publishing)
    if not resumed:
        whole = pb.Gap(first=first, last=last, reason="being backfilled")
        saved = pb.Position(chain_id=node.chain_id, start=first, head=last, gaps=[whole])
    saved.genesis, saved.tip = genesis, tip
    if (finalized := await node.finalized()) is not None:
        saved.finalized = finalized
    saver = PositionSaver(key, "backfill")
    tracker = saver.resume(saved, journal)
    kafka = Publisher(settings, waiting=lambda: require_topics(settings))
    publisher = BlockPublisher(
        tracker, saver, kafka, lambda: progress(last - first + 1 - len(tracker.gaps)), stamp
    )

    async def fetch_all() -> None:
        repair = Repair(settings, publisher, _fetcher(node, settings.rpc_concurrency))
        try:
            if last in tracker.gaps:
                await publisher.put(AcceptedGap(await last_block(node, last, tip) + 1, last))
                await publisher.drain()
            while any(gap.attempts < _ATTEMPTS for gap in tracker.gaps):
                if not await repair.next_window():
                    await asyncio.sleep(0.1)
        finally:
            publisher.close()

    await asyncio.gather(publisher.run(), fetch_all())
    return Backfilled(publisher.published, resumed, tracker.gaps.merged())


def _fetcher(node: Node, concurrency: int) -> Fetch:
    if isinstance(node, Pool) and EVM_FAMILY.has(node.chain_id):
        return lambda first, last: fetch_run(node, range(first, last + 1), concurrency)
    return over_rpc(node, concurrency)


async def last_block(node: Node, last: int, tip: int) -> int:
    """`last`, or the height before it when the next block proves the slots up to it skipped."""
    listed = family_of(node.chain_id).lists_blocks
    for height in await node.heights(last, min(last + 1000, tip)):
        try:
            if height == last and (listed or await node.final_hash(last)):
                break
            return min((await node.block(height)).header.parent, last)
        except Skipped:  # where nodes list no blocks
            continue
        except Unavailable:
            break
    return last
