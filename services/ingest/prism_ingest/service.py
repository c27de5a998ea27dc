"""`prism ingest`: follows every configured chain, and says how each is doing."""

import asyncio
import logging
import math
from collections.abc import Callable

import uvloop
from confluent_kafka import KafkaException

from prism_core.chain import chain_name
from prism_core.errors import FatalError
from prism_core.family import (
    EVM_FAMILY,
    SOLANA_FAMILY,
    FamilyName,
)
from prism_core.pb.pipeline_pb2 import Report
from prism_ingest.chain import Chain
from prism_ingest.saving import Journal
from prism_ingest.sources.evm import EVM_NODE, EvmSource
from prism_ingest.sources.evm_wallets import EvmWallets
from prism_ingest.sources.journal import open_journal
from prism_ingest.sources.reconnect import Backoff
from prism_ingest.sources.solana import SolanaSource
from prism_ingest.sources.solana_wallets import SolanaWallets
from prism_ingest.status import Source, state_of
from prism_nodes.connected import evm_providers, identify
from prism_nodes.evm import EvmNode
from prism_nodes.pool import Pool, Provider
from prism_runtime import metrics
from prism_runtime.benchlog import start_bench_log
from prism_runtime.logs import describe
from prism_runtime.reporting import Reporter
from prism_runtime.retry import OUTAGE
from prism_runtime.service import Service, start_service
from prism_runtime.settings import Settings

_LOOK_SECONDS = 1
_NO_SOURCE = {"solana": "STREAM_MODE is none", "evm": "EVM_RPC_ENDPOINT is not set"}
_OPENING = "reading the journal"

_SPARE_BYTES = 16 << 20
_GATHER_SECONDS = 2  # so that a chain begins with all its providers, and the most of them count
_UNNAMED = "evm-unknown"

log = logging.getLogger(__name__)


def run(settings: Settings, only: FamilyName | None = None) -> None:
    families = [family for family in settings.followed if only in (None, family.name)]
    if only and not families:
        raise FatalError(f"--chain {only} has no source: {_NO_SOURCE[only]}")
    if not families:
        raise FatalError(f"{' and '.join(_NO_SOURCE.values())}: no chain to follow")
    # Made first, so that a bad setting is refused without waiting for Kafka.
    solana = SolanaWallets if settings.follow == "wallets" else SolanaSource
    sources: list[Source] = [solana(settings)] if SOLANA_FAMILY in families else []
    service = start_service(settings)
    start_bench_log(settings)
    # glibc keeps twice the largest piece that was ever freed. With less, it may give each block's
    # buffers back to the system and fault them in again, for a third of ingest's CPU.
    bytes(_SPARE_BYTES)
    delays = OUTAGE.delays()
    while not service.stopping.is_set():
        try:
            journal, offset = open_journal(settings)
        except KafkaException as error:
            service.health.waits_for_kafka(_OPENING, describe(error))
            service.stopping.wait(next(delays))
        else:
            service.health.beat(_OPENING, rest=math.inf)
            uvloop.run(_Chains(service, journal, offset).run(sources, EVM_FAMILY in families))


class _Chains:
    def __init__(self, service: Service, journal: Journal, offset: int) -> None:
        self._service, self._journal, self._offset = service, journal, offset
        self._running: dict[asyncio.Task[None], Chain | None] = {}
        self._reports: list[Callable[[], Report]] = []

    async def run(self, sources: list[Source], discover_evm: bool) -> None:
        """A chain that cannot go on ends the process only if it is the last."""
        settings, fatal = self._service.settings, None
        reporter = Reporter(settings, "ingest")
        for source in sources:
            self._begin(source)
        if discover_evm:
            discovery = Discovery(self._service)
            kind = EvmWallets if settings.follow == "wallets" else EvmSource
            finding = discovery.run(lambda pool: self._begin(kind(settings, pool)))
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
        self._reports.append(chain.status.report)

    def _stopped(self, chain: Chain | None, error: FatalError) -> None:
        if chain:
            chain.status.fatal = describe(error)
        if self._running:
            log.error("%s", error)
            name, by = (
                (chain.source.name, chain_name(chain.source.chain_id)) if chain else (EVM_NODE, "")
            )
            self._service.health.lost(name, "its chain is stopped until ingest restarts", by)


class Discovery:
    """Sorts the EVM endpoints into a pool for each chain, as they come to name theirs."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._providers = evm_providers(service.settings)
        self._unnamed = list(self._providers)
        self._pools: dict[int, Pool[EvmNode]] = {}

    async def run(self, begin: Callable[[Pool[EvmNode]], None]) -> None:
        """Returns when each has named its chain, or the service is stopping."""
        waiting = {asyncio.create_task(self._named(provider)) for provider in self._providers}
        try:
            await asyncio.wait(waiting, timeout=_GATHER_SECONDS)
            while waiting and not self._service.stopping.is_set():
                done, waiting = await asyncio.wait(waiting, timeout=0.1)
                for provider in (task.result() for task in done):
                    chain_id = provider.node.chain_id
                    if chain_id not in self._pools:
                        self._pools[chain_id] = Pool(chain_id, [provider])
                        begin(self._pools[chain_id])
                    else:
                        self._pools[chain_id].add(provider)
                    self._service.health.found(EVM_NODE)
        finally:
            for task in waiting:
                task.cancel()

    async def _named(self, provider: Provider[EvmNode]) -> Provider[EvmNode]:
        backoff = Backoff(self._service.settings.reconnect_seconds)
        while not await identify(provider):
            if all(each.health.trouble == "refused" for each in self._providers):
                raise FatalError(provider.health.reason)
            if len(self._unnamed) == len(self._providers):
                self._service.health.lost(EVM_NODE, provider.health.reason)
            await asyncio.sleep(backoff.delay(0))
        self._unnamed.remove(provider)
        for gauge in (metrics.PROVIDER_UP, metrics.PROVIDER_ACTIVE, metrics.PROVIDER_TIP):
            gauge.remove(_UNNAMED, provider.health.name)
        return provider

    def report(self) -> Report:
        """Of those whose chain is not known."""
        metrics.UNIDENTIFIED.set(len(self._unnamed))
        failed = [provider.health for provider in self._unnamed if provider.health.trouble]
        reasons = "; ".join(health.reason for health in failed)
        problem = f"no EVM endpoint has named its chain: {reasons}"
        return Report(
            problems=[problem] if len(failed) == len(self._providers) else [],
            sources=[state_of(_UNNAMED, health, False) for health in failed],
        )
