"""`prism reconciler`: a thread for each family of chains, and in it a task for each chain."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from typing import Any

from prism_core.chain import chain_name
from prism_core.family import FAMILIES, ChainFamily
from prism_domain.coverage.block_events import NEW_BLOCKS
from prism_domain.status.reports import report_to_tables
from prism_nodes.connected import identify, providers_of
from prism_nodes.errors import SourceError
from prism_nodes.pool import Provider
from prism_reconciler.chain import ChainReconciler
from prism_reconciler.nodes import Refused
from prism_runtime.kafka.clients import Publisher
from prism_runtime.logs import describe
from prism_runtime.postgres.session import Session
from prism_runtime.retry import Retry
from prism_runtime.service import Service, run_together, start_service
from prism_runtime.settings import Settings

_LOOK_SECONDS = 0.25
_IDENTIFY_SECONDS = 10
_REFUSED = Retry(0.5, 15)
_TROUBLE_SECONDS = 60  # of no answer, until the status says so

log = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    settings.database  # noqa: B018  (a missing URL is reported before anything starts)
    service = start_service(settings)
    troubles: dict[ChainReconciler, list[str]] = {}
    loops = [partial(_Family(service, family, troubles).run) for family in FAMILIES.values()]
    report = partial(report_to_tables, service, "reconciler", lambda _: _in_charge(troubles))
    service.health.started = True
    run_together(service, [*loops, report])


def _in_charge(troubles: dict[ChainReconciler, list[str]]) -> dict[int, list[str]]:
    """A replica that stands by does not report, or it would hide the trouble of the one at work."""
    return {chain.chain_id: own for chain, own in dict(troubles).items() if chain.in_charge}


class _Family:
    def __init__(
        self, service: Service, family: ChainFamily, troubles: dict[ChainReconciler, list[str]]
    ) -> None:
        """`troubles` gets an entry for each chain that it serves."""
        self._service, self._family, self._troubles = service, family, troubles
        self._chains: dict[int, ChainReconciler] = {}

    def run(self) -> None:
        asyncio.run(self._run())

    async def _run(self) -> None:
        settings = self._service.settings
        followed = self._family.many_chains or settings.stream_mode != "none"
        providers = providers_of(settings, self._family) if followed else []
        with suppress(_Stopping):
            try:
                async with asyncio.TaskGroup() as tasks:
                    for provider in providers:
                        tasks.create_task(self._enlist(provider, tasks))
                    await self._service.stopping.future()
                    raise _Stopping
            except ExceptionGroup as group:
                raise group.exceptions[0] from None
            finally:
                self._service.stopping.set()  # after a failure, a resting thread must end too
                for provider in providers:
                    await provider.node.close()

    async def _enlist(self, provider: Provider[Any], tasks: asyncio.TaskGroup) -> None:
        while self._family.many_chains:
            if await identify(provider):
                break
            await asyncio.sleep(_IDENTIFY_SECONDS)
        if (chain_id := provider.node.chain_id) not in self._chains:
            name = chain_name(chain_id)
            publisher = Publisher(self._service.settings, partial(self._waiting, name))
            self._chains[chain_id] = ChainReconciler(self._service.settings, chain_id, publisher)
            tasks.create_task(self._reconcile(self._chains[chain_id]))
        self._chains[chain_id].nodes.add(provider)

    def _waiting(self, loop: str) -> None:
        self._service.health.waits_for_kafka(loop)
        if self._service.stopping.is_set():
            raise _Stopping

    async def _reconcile(self, chain: ChainReconciler) -> None:
        service, name = self._service, chain_name(chain.chain_id)
        session, failures, failed_at = Session(service.settings, service.health, name), 0, 0.0
        self._troubles[chain] = []
        while True:
            service.health.beat(name, rest=chain.nodes.longest_step)
            try:
                asked = await session.run_async(chain.step)
            except (SourceError, Refused) as error:
                failed_at = failed_at or time.monotonic()
                trouble = f"the reconciler gets no answer from the nodes: {describe(error)}"
                if time.monotonic() > failed_at + _TROUBLE_SECONDS:
                    if not self._troubles[chain]:
                        log.warning("%s: %s", name, trouble)
                    self._troubles[chain] = [trouble]
                await asyncio.sleep(_REFUSED.delay(failures))
                failures += 1
                continue
            if asked:
                failures, failed_at, self._troubles[chain] = 0, 0.0, []
            # So that the next question is chosen when its turn has come, and not before.
            await asyncio.sleep(min(chain.nodes.budget.backlog, 1) if asked else _LOOK_SECONDS)
            if not asked and (seconds := chain.rest_seconds):
                await asyncio.to_thread(session.rest, [NEW_BLOCKS], seconds, service.stopping)


class _Stopping(Exception):
    pass
