"""Sorts the EVM endpoints into a pool for each chain, as they come to name theirs."""

import asyncio
from collections.abc import Callable

from prism_core.errors import FatalError
from prism_core.pb.pipeline_pb2 import Report
from prism_ingest.condition import state_of
from prism_ingest.sources.evm import EVM_NODE
from prism_ingest.sources.reconnect import Backoff
from prism_nodes.configured import evm_providers, identify
from prism_nodes.evm import EvmNode
from prism_nodes.pool import Pool, Provider
from prism_runtime import metrics
from prism_runtime.service import Service

_GATHER_SECONDS = 2  # so that a chain begins with all its providers, and the most of them count
_UNNAMED = "evm-unknown"


class Discovery:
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
            if all(each.standing.trouble == "refused" for each in self._providers):
                raise FatalError(provider.standing.reason)
            if len(self._unnamed) == len(self._providers):
                self._service.health.lost(EVM_NODE, provider.standing.reason)
            await asyncio.sleep(backoff.delay(0))
        self._unnamed.remove(provider)
        for gauge in (metrics.PROVIDER_UP, metrics.PROVIDER_ACTIVE, metrics.PROVIDER_TIP):
            gauge.remove(_UNNAMED, provider.standing.name)
        return provider

    def report(self) -> Report:
        """Of those whose chain is not known."""
        metrics.UNIDENTIFIED.set(len(self._unnamed))
        failed = [provider.standing for provider in self._unnamed if provider.standing.trouble]
        reasons = "; ".join(standing.reason for standing in failed)
        problem = f"no EVM endpoint has named its chain: {reasons}"
        return Report(
            problems=[problem] if len(failed) == len(self._providers) else [],
            sources=[state_of(_UNNAMED, standing, False) for standing in failed],
        )
