"""`prism ingest`: follows every configured chain, and says how each is doing."""

import asyncio
import logging
import math
from collections.abc import Callable

import uvloop
from confluent_kafka import KafkaException

from prism_core.chain import chain_name
from prism_core.errors import FatalError
from prism_core.pb.pipeline_pb2 import Report
from prism_ingest.chain import Chain
from prism_ingest.condition import Source
from prism_ingest.discovery import Discovery
from prism_ingest.saving import Journal
from prism_ingest.sources.evm import EVM_NODE, EvmSource
from prism_ingest.sources.journal import open_journal
from prism_ingest.sources.solana import SolanaSource
from prism_runtime.benchlog import start_bench_log
from prism_runtime.logs import describe
from prism_runtime.reporting import Reporter
from prism_runtime.retry import OUTAGE
from prism_runtime.service import Service, start_service
from prism_runtime.settings import Settings

_LOOK_SECONDS = 0.5
_OPENING = "reading the journal"

log = logging.getLogger(__name__)


def run(settings: Settings, only: str | None = None) -> None:
    """`only` is solana or evm."""
    solana = SolanaSource(settings) if settings.stream_mode != "none" and only != "evm" else None
    evm = bool(settings.evm_rpc_endpoint) and only != "solana"
    if not (solana or evm):
        raise FatalError("STREAM_MODE is none and EVM_RPC_ENDPOINT is not set: no chain to follow")
    service = start_service(settings)
    start_bench_log(settings)
    delays = OUTAGE.delays()
    while not service.stopping.is_set():
        try:
            journal, offset = open_journal(settings)
        except KafkaException as error:
            service.health.waits_for_kafka(_OPENING, describe(error))
            service.stopping.wait(next(delays))
        else:
            service.health.beat(_OPENING, rest=math.inf)
            uvloop.run(_Chains(service, journal, offset).run(solana, evm))


class _Chains:
    def __init__(self, service: Service, journal: Journal, offset: int) -> None:
        self._service, self._journal, self._offset = service, journal, offset
        self._running: dict[asyncio.Task[None], Chain | None] = {}
        self._reports: list[Callable[[], Report]] = []

    async def run(self, solana: SolanaSource | None, evm: bool) -> None:
        """A chain that cannot go on ends the process only if it is the last."""
        settings, fatal = self._service.settings, None
        reporter = Reporter(settings, "ingest")
        if solana:
            self._begin(solana)
        if evm:
            discovery = Discovery(self._service)
            finding = discovery.run(lambda pool: self._begin(EvmSource(settings, pool)))
            self._running[asyncio.create_task(finding)] = None
            self._reports.append(discovery.report)
        while self._running:
            done, _ = await asyncio.wait(
                self._running, timeout=_LOOK_SECONDS, return_when="FIRST_COMPLETED"
            )
            for task in done:
                chain = self._running.pop(task)
                try:
                    task.result()
                except FatalError as error:
                    self._stopped(chain, fatal := error)
            reporter.tell([report() for report in self._reports])
        if fatal and not self._service.stopping.is_set():
            reporter.last_word([report() for report in self._reports])
            raise fatal

    def _begin(self, source: Source) -> None:
        chain = Chain(self._service, source, self._journal, self._offset)
        self._running[asyncio.create_task(chain.run())] = chain
        self._reports.append(chain.condition.report)

    def _stopped(self, chain: Chain | None, error: FatalError) -> None:
        if chain:
            chain.condition.fatal = describe(error)
        if self._running:
            log.error("%s", error)
            name, by = (
                (chain.source.name, chain_name(chain.source.chain_id)) if chain else (EVM_NODE, "")
            )
            self._service.health.lost(name, "its chain is stopped until ingest restarts", by)
