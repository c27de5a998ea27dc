"""The steps of a request: where live blocks take over, raw blocks below that, then the node."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from prism_core.chain import chain_name
from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import JournalEntry
from prism_domain.coverage.history import HIGHEST_MISSING, PROVEN_FROM
from prism_domain.journal import position_key, read_journal
from prism_history.evm import EvmSearch
from prism_history.from_raw import search_raw
from prism_history.job import Impossible, Job
from prism_history.patience import PIPELINE, Patience
from prism_history.solana import SolanaSearch
from prism_nodes.chain_identity import same_cluster
from prism_nodes.connected import with_node
from prism_nodes.errors import SourceError
from prism_nodes.evm import EvmNode
from prism_nodes.node import Node
from prism_nodes.pool import Pool
from prism_nodes.solana import SolanaNode
from prism_runtime.postgres.connection import scalar

Journal = Mapping[str, JournalEntry]

_STAMPED_WITHIN = 1.0  # seconds in which ingest journals a block that it has stamped
_AGE = "SELECT date_part('epoch', now() - created_at) FROM rule_versions WHERE version = %s"
_RANGE = """
SELECT complete_through, gaps->0 FROM chains JOIN watermarks USING (chain_id) WHERE chain_id = %s
"""
_STRAGGLER = """
SELECT max(height) FROM block_checks
WHERE chain_id = %s AND height > %s AND height <= %s AND rules_version < %s
"""
_BATCHES = "SELECT max(batch) + 1 FROM history_wallets WHERE request = %s"
_BY_ADDRESS = "SELECT max(last) + 1 FROM history_segments WHERE request = %s AND batch >= 0"


def fetch_history(job: Job, first: int, journal: Journal) -> None:
    """Returns once the range is claimed down to `first`. Each step goes on from its segments."""
    if not job.state.HasField("top"):
        job.state.top = asyncio.run(job.attend(_find_top(job)))
        job.save("running")
    top, limit = job.state.top, job.settings.retention_slots
    floor = max(first, top - limit + 1) if limit else first
    shortfall = f"RETENTION_SLOTS keeps nothing before {floor}" if floor > first else None

    def show(height: int) -> None:
        job.tell("reading raw blocks", (top + 1 - height) / max(top + 1 - floor, 1))

    if (cursor := scalar(job.connection, _BY_ADDRESS, [job.request])) is None:
        show(top + 1)
        cursor = asyncio.run(job.attend(search_raw(job, floor, show)))
    if cursor > floor:
        span = range(floor, cursor)
        shortfall = _with_node(job, span, journal) or shortfall
    asyncio.run(job.attend(_wait_for_claims(job)))
    if dropped := scalar(job.connection, PROVEN_FROM, [job.request]):
        shortfall = f"retention has dropped the blocks before {dropped}"
    if shortfall:
        raise Impossible(shortfall)


async def _find_top(job: Job) -> int:
    """The highest block that came without the wallets. Ingest's own gaps are left to ingest."""
    job.tell("waiting for the blocks that ingest has published")
    age = scalar(job.connection, _AGE, [job.request])
    await asyncio.sleep(min(_STAMPED_WITHIN - age, _STAMPED_WITHIN))
    position = read_journal(job.settings).get(position_key(job.chain_id), JournalEntry()).position
    head, patience = position.head if position.HasField("head") else 0, Patience()
    while True:
        through, gap = job.connection.execute(_RANGE, [job.chain_id]).fetchone() or (None, None)
        if through is not None and through >= head:
            break
        if gap:
            reason = f"the gap at {gap['from']} must close first: {gap['reason']}"
        elif position.HasField("head"):
            reason = f"the tables have not reached block {head}; {PIPELINE}"
        else:
            reason = f"no block of {chain_name(job.chain_id)} is stored; is ingest running?"
        job.tell(reason)
        await patience.wait(through, reason)
    later = scalar(job.connection, _STRAGGLER, [job.chain_id, head, through, job.request])
    return int(later or head) if position.HasField("head") else int(through)


def _with_node(job: Job, span: range, journal: Journal) -> str | None:
    async def search(pool: Pool[Any]) -> str | None:
        """One provider at a time, since how far its index reaches is part of the proof."""
        await same_cluster(pool, journal)
        *preferred, last = (provider.node for provider in pool.in_order())
        for node in preferred:
            with suppress(SourceError, PrismError):  # the next goes on from its segments
                if await _search_by_address(job, node, span) is None:
                    return None
        return await _search_by_address(job, last, span)

    try:
        return with_node(job.settings, job.chain_id, lambda node: job.attend(search(node)))
    except Impossible:
        raise
    except PrismError as error:
        raise PrismError(f"searching by address before {span.stop}: {error}") from error


async def _search_by_address(job: Job, node: Node, span: range) -> str | None:
    """Returns the reason, if it could not go all the way down."""
    top, patience = span[-1], Patience()
    job.tell(f"waiting for the node to finalize {top}")
    while (final := await node.finalized()) is not None and final < top:
        await patience.wait(final, f"the node has finalized {final}, and not yet {top}")
        await asyncio.sleep(1)
    assert isinstance(node, SolanaNode | EvmNode)
    way = (
        SolanaSearch(job, node, top) if isinstance(node, SolanaNode) else EvmSearch(job, node, top)
    )
    job.tell("searching by address")
    lowest, reason = await way.lowest(span.start)
    batches = scalar(job.connection, _BATCHES, [job.request])
    share = len(span) / (job.state.top + 1 - span.start)
    for number in range(batches):

        def show(part: float, before: int = number) -> None:
            job.tell("searching by address", 1 - share + share * (before + part) / batches)

        reached, batch = job.reached(number), job.batch(number)
        if batch.wallets and (left := range(lowest, span.stop if reached is None else reached)):
            await way.search(batch, left, show)
        show(1)
    return reason if lowest > span.start else None


async def _wait_for_claims(job: Job) -> None:
    job.tell("waiting for the writer")
    patience = Patience()
    while (missing := scalar(job.connection, HIGHEST_MISSING, [job.request])) is not None:
        await patience.wait(missing, f"the tables do not hold block {missing} whole; {PIPELINE}")
