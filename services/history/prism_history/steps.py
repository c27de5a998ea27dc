"""An attempt at a request, by whoever holds its lock: a worker, or a command that waits.

Its steps: where live blocks take over, raw blocks below that, then the node.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from prism_core.chain import chain_name
from prism_core.errors import PrismError
from prism_core.family import EVM_FAMILY
from prism_core.pb.pipeline_pb2 import HistoryState, JournalEntry
from prism_decode.records import Undecodable
from prism_domain.coverage.history import (
    EVM_CHAINS,
    HIGHEST_MISSING,
    OPEN,
    PROVEN_FROM,
    SEVERAL_CHAINS,
)
from prism_domain.journal import position_key, read_journal
from prism_domain.store.journal_rows import write_journal
from prism_domain.watchlist.control import ControlLog
from prism_history.evm import EvmSearch, what_is_unproven
from prism_history.from_raw import search_raw
from prism_history.job import Impossible, Job, Unwanted
from prism_history.patience import PIPELINE, Patience
from prism_history.publisher import HistoryPublisher
from prism_history.solana import SolanaSearch
from prism_nodes.chain_identity import same_cluster
from prism_nodes.connected import with_node
from prism_nodes.errors import SourceError
from prism_nodes.evm import EvmNode
from prism_nodes.node import Node
from prism_nodes.pool import Pool
from prism_nodes.solana import SolanaNode
from prism_runtime.logs import describe
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import Connection, column, connect, scalar
from prism_runtime.progress import progress
from prism_runtime.settings import Settings

_LOCK = "SELECT pg_try_advisory_lock(hashtext('prism.history'), %s)"
_UNLOCK = "SELECT pg_advisory_unlock(hashtext('prism.history'), %s)"
_FIELDS = ("request", "chain_id", "top", "progress", "failures", "saved_at_us")
_STATE = sql(
    "SELECT first, {fields} FROM history_requests WHERE request = %s AND {open}",
    fields=joined(_FIELDS),
    open=OPEN,
)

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

_LEFT_TO_WORKERS = 1.5
_FAILURES = 3

_PROGRESS = "SELECT state, detail, progress, failures FROM history_requests WHERE request = %s"


def attempt(
    settings: Settings,
    connection: Connection,
    control: ControlLog,
    request: int,
    tick: Callable[[HistoryState], None],
) -> HistoryState | None:
    """Returns how it ended; None if another is at it, or has finished it."""
    if not scalar(connection, _LOCK, [request]):
        return None
    try:
        # The tables may be new, and the writer may not have brought the journal into them yet.
        journal = read_journal(settings)
        own = [entry for key, entry in journal.items() if key.startswith(f"history/{request}/")]
        write_journal(connection, own)
        if not (row := connection.execute(_STATE, [request]).fetchone()):
            return None
        fields: dict[str, Any] = dict(zip(_FIELDS, row[1:], strict=True))
        with HistoryPublisher(settings, control, connection, request) as publisher:
            job = Job(settings, connection, publisher, HistoryState(**fields), tick)
            _run(job, lambda: fetch_history(job, row[0], journal))
        return job.state
    finally:
        if not connection.broken:
            connection.execute(_UNLOCK, [request])


def _run(job: Job, fetch: Callable[[], None]) -> None:
    try:
        if not job.state.HasField("chain_id"):
            job.state.chain_id = _only_evm_chain(job.connection)
        job.save("running")
        fetch()
    except Unwanted:
        job.save("stopped", "its wallets were removed")
    except Impossible as error:
        job.save("failed", describe(error))
    except (PrismError, Undecodable) as error:
        job.state.failures += 1
        job.save("retrying", describe(error))
    else:
        job.state.progress = 1
        job.save("done", what_is_unproven(job) if EVM_FAMILY.has(job.chain_id) else "")


def _only_evm_chain(connection: Connection) -> int:
    known: list[int] = column(connection, EVM_CHAINS)
    if not known:
        raise PrismError("no EVM chain is indexed yet; is ingest running with EVM_RPC_ENDPOINT?")
    if len(known) > 1:
        raise Impossible(SEVERAL_CHAINS)
    return known[0]


def fetch_history(job: Job, first: int, journal: Journal) -> None:
    """Returns once the range is claimed down to `first`. Each step goes on from its segments."""
    if not job.state.HasField("top"):
        job.state.top = asyncio.run(job.attend(_find_top(job)))
        job.save("running")
    top, shortfall = job.state.top, None

    def show(height: int) -> None:
        job.tell("reading raw blocks", (top + 1 - height) / max(top + 1 - first, 1))

    if (cursor := scalar(job.connection, _BY_ADDRESS, [job.request])) is None:
        show(top + 1)
        cursor = asyncio.run(job.attend(search_raw(job, first, show)))
    if cursor > first:
        shortfall = _with_node(job, range(first, cursor), journal)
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


def wait_for_history(settings: Settings, request: int) -> str | None:
    """`--wait`: follows a request, and does the work if no worker takes it.

    Returns once the range is claimed, with what it does not count for.
    """
    control, own_at = ControlLog(settings), time.monotonic() + _LEFT_TO_WORKERS
    with connect(settings) as connection, progress("History, in percent", 100) as show:

        def tick(state: HistoryState) -> None:
            show(int(state.progress * 100))

        while True:
            ((state, detail, done, failures),) = connection.execute(_PROGRESS, [request]).fetchall()
            show(int(done * 100))
            if state == "done":
                return str(detail) if detail else None
            if state in ("failed", "stopped"):
                raise PrismError(f"the history is not whole: {detail}")
            if state == "retrying" and failures >= _FAILURES:
                raise PrismError(f"the history is not whole: {detail}. `prism history` tries again")
            if time.monotonic() >= own_at:
                attempt(settings, connection, control, request, tick)
                own_at = time.monotonic() + _LEFT_TO_WORKERS
            else:
                time.sleep(0.1)
