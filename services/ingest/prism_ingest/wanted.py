"""What FOLLOW=wallets asks the node for: the watched wallets, and what the decoders match."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from confluent_kafka import KafkaException

from prism_decode.decoders.log_filters import LogFilter, log_filters
from prism_decode.decoders.plan import Plan
from prism_decode.rules import Rules
from prism_decode.watch import address_on
from prism_domain.watchlist.control import ControlLog
from prism_runtime.retry import OUTAGE


@dataclass(frozen=True)
class Wanted:
    """Of one chain, under one version of the rules."""

    version: int = 0
    wallets: frozenset[str] = frozenset()
    plans: tuple[Plan, ...] = ()
    logs: tuple[LogFilter, ...] = ()

    @property
    def programs(self) -> frozenset[str]:
        return frozenset(plan.program for plan in self.plans if plan.program)

    @cached_property
    def addresses(self) -> frozenset[str]:
        return self.wallets | self.programs


class Wants:
    def __init__(self, control: ControlLog, chain_id: int, waiting: Callable[[str], None]) -> None:
        self._control, self._chain_id, self._waiting = control, chain_id, waiting
        self._listed: set[str] = set()
        self._wanted, self._asking = Wanted(), asyncio.Lock()

    async def current(self) -> Wanted:
        """Has every change that was made before this call. Waits for Kafka and for a refractor."""
        delays = OUTAGE.delays()
        async with self._asking:
            while True:
                with suppress(KafkaException):
                    if rules := (await asyncio.to_thread(self._control.read)).in_force:
                        break
                self._waiting("the watch list cannot be read until Kafka and a refractor run")
                await asyncio.sleep(next(delays))
            if rules.version != self._wanted.version:
                self._wanted = self._under(rules)
            return self._wanted

    def _under(self, rules: Rules) -> Wanted:
        chain_id = self._chain_id
        for key, _ in rules.listed.flips_after(self._wanted.version) if rules.listed else ():
            if address := address_on(chain_id, key):
                self._listed.add(address)
                if not rules.watch.has(address, chain_id):
                    self._listed.remove(address)
        own = rules.configured_on(chain_id)
        decoders = rules.decoders.on(chain_id)
        plans = tuple(edition.plan for edition in decoders.editions) if decoders else ()
        logs = tuple(log_filters(rules.decoders, chain_id))
        return Wanted(rules.version, frozenset(self._listed | own), plans, logs)
