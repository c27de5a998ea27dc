"""One attempt at a request, by whoever holds its lock: a worker, or a command that waits."""

from collections.abc import Callable
from typing import Any

from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import HistoryState
from prism_decode.records import Undecodable
from prism_domain.coverage.history import EVM_CHAINS, OPEN, SEVERAL_CHAINS
from prism_domain.journal import read_journal
from prism_domain.store.journal_rows import write_journal
from prism_domain.store.partitions import range_size
from prism_domain.store.store import Store
from prism_domain.watchlist.control import ControlLog
from prism_history.job import Impossible, Job, Unwanted
from prism_history.publisher import HistoryPublisher
from prism_history.steps import fetch_history
from prism_runtime.logs import describe
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import Connection, column, scalar
from prism_runtime.settings import Settings

_LOCK = "SELECT pg_try_advisory_lock(hashtext('prism.history'), %s)"
_UNLOCK = "SELECT pg_advisory_unlock(hashtext('prism.history'), %s)"
_FIELDS = ("request", "chain_id", "top", "progress", "failures", "saved_at_us")
_STATE = sql(
    "SELECT first, {fields} FROM history_requests WHERE request = %s AND {open}",
    fields=joined(_FIELDS),
    open=OPEN,
)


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
        write_journal(Store(connection, range_size(settings)), own)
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
        job.save("done")


def _only_evm_chain(connection: Connection) -> int:
    known: list[int] = column(connection, EVM_CHAINS)
    if not known:
        raise PrismError("no EVM chain is indexed yet; is ingest running with EVM_RPC_ENDPOINT?")
    if len(known) > 1:
        raise Impossible(SEVERAL_CHAINS)
    return known[0]
