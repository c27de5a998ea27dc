"""`prism history`: takes its chains' requests for wallets, oldest first, and serves decoders."""

import logging
import threading
from contextlib import suppress
from functools import partial

from prism_core.chain import SOLANA
from prism_core.family import family_of
from prism_core.pb.pipeline_pb2 import HistoryState
from prism_domain.coverage.history import EVM_CHAINS, OPEN
from prism_domain.status.reports import report_to_tables
from prism_domain.watchlist.control import ControlLog
from prism_domain.watchlist.rule_rows import NEW_RULES
from prism_history.decoders.service import IDLE_SECONDS, Keeper
from prism_history.steps import attempt
from prism_nodes.connected import served_evm_chains
from prism_runtime import metrics
from prism_runtime.clock import now_us
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column
from prism_runtime.postgres.session import Session
from prism_runtime.service import Service, run_together, start_service
from prism_runtime.settings import Settings
from prism_runtime.turns import take_turns

_LOOK_SECONDS = 0.5
_IDENTIFY_SECONDS = 30

# After a failure it waits 5 s, and twice as long each time, up to 20 minutes.
_DUE = sql(
    """
SELECT request, evm, chain_id FROM history_requests
WHERE {open} AND first IS NOT NULL AND CASE WHEN evm THEN %(evm)s ELSE %(solana)s END
    AND (state <> 'retrying' OR saved_at_us + 2.5e6 * 2 ^ least(failures, 9) < %(now)s)
ORDER BY request LIMIT 100
""",
    open=OPEN,
)
_COUNTS = sql("SELECT state, count(*) FROM history_requests WHERE {open} GROUP BY 1", open=OPEN)

log = logging.getLogger(__name__)


class _Stopping(Exception):
    pass


def run(settings: Settings) -> None:
    settings.database  # noqa: B018  (a missing URL is reported before anything starts)
    service = start_service(settings)
    worker = _Worker(service)
    report = partial(report_to_tables, service, "history", worker.chains)
    threading.Thread(target=worker.identify, name="asking the EVM nodes", daemon=True).start()
    run_together(service, [worker.run, Keeper(service, worker.serves).run, report])


class _Worker:
    def __init__(self, service: Service) -> None:
        self._service, self._settings = service, service.settings
        self._control = ControlLog(service.settings)
        self._has_node = {
            "solana": service.settings.stream_mode != "none",
            "evm": bool(service.settings.evm_rpc_endpoint),
        }
        self._evm_chains: set[int] | None = None
        self._identified, self._has_requests = threading.Event(), False

    def run(self) -> None:
        service = self._service
        session = Session(self._settings, service.health, "history")

        def rest() -> None:
            session.rest([NEW_RULES], 0 if self._has_requests else IDLE_SECONDS, service.stopping)

        with suppress(_Stopping):  # the next start goes on from the segments
            turn = partial(session.run, self._take_turn)
            take_turns(service, "history", _LOOK_SECONDS, turn, rest=rest)

    def serves(self, chain_id: int) -> bool:
        family = family_of(chain_id)
        return self._has_node[family.name] and (not family.many_chains or self._may_serve(chain_id))

    def chains(self, connection: Connection) -> list[int]:
        """Those that it serves, without asking a node which they are."""
        every: list[int] = column(connection, EVM_CHAINS) if self._has_node["evm"] else []
        solana = [SOLANA] if self._has_node["solana"] else []
        return solana + [c for c in every if c in (self._evm_chains or every)]

    def _take_turn(self, connection: Connection) -> None:
        self._tick(connection)
        self._service.health.started = True
        for request, evm, chain_id in connection.execute(_DUE, self._has_node | {"now": now_us()}):
            if evm and chain_id is not None and not self._may_serve(chain_id):
                continue
            tick = partial(self._tick, connection)
            if ended := attempt(self._settings, connection, self._control, request, tick):
                level = logging.INFO if ended.state in ("done", "stopped") else logging.WARNING
                outcome = f"{ended.state}: {ended.detail}" if ended.detail else ended.state
                log.log(level, "the history that rules version %d asked for: %s", request, outcome)

    def _tick(self, connection: Connection, _: HistoryState | None = None) -> None:
        if self._service.stopping.is_set():
            raise _Stopping
        self._service.health.beat("history")
        counts: dict[str, int] = dict(connection.execute(_COUNTS).fetchall())
        self._has_requests = bool(counts)
        for state in ("waiting", "running", "retrying"):
            metrics.HISTORY_REQUESTS.labels(state).set(counts.get(state, 0))

    def _may_serve(self, chain_id: int) -> bool:
        """A chain may have a worker of its own. One whose node is away tries, and so tells why."""
        known = self._evm_chains
        return self._identified.is_set() and (known is None or chain_id in known)

    def identify(self) -> None:
        """In a thread of its own, since an endpoint that hangs would hold up a loop."""
        while self._settings.evm_rpc_endpoint and not self._service.stopping.is_set():
            self._evm_chains = served_evm_chains(self._settings)
            self._identified.set()
            if self._evm_chains is not None:
                return
            self._service.stopping.wait(_IDENTIFY_SECONDS)
