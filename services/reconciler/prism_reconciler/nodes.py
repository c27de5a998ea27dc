"""One chain's providers, under one budget of calls.

A pool would spend calls on its survey, and would take a pruned node's refusal for an outage.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from prism_core.chain import chain_name
from prism_nodes.block import Unavailable
from prism_nodes.errors import RpcError, SourceError
from prism_nodes.pace import Pace
from prism_nodes.pool import Provider
from prism_nodes.solana_balances import BEHIND
from prism_runtime import metrics

T = TypeVar("T")

ANSWER_SECONDS, BLOCK_SECONDS = 20, 120
PATIENCE_SECONDS = 300  # for a provider that is away, and may have what the others lack
_AWAY_SECONDS = 15


class Refused(Exception):
    """Those that answered lack what was asked for."""


class Budget(Pace):
    def __init__(self, chain_id: int, per_second: float) -> None:
        super().__init__(chain_name(chain_id), per_second)
        self._calls = metrics.RECONCILER_CALLS.labels(chain_name(chain_id))

    async def take_turn(self, calls: int) -> None:
        await super().take_turn(calls)
        self._calls.inc(calls)


class Nodes:
    def __init__(self, chain_id: int, per_second: float) -> None:
        self.budget = Budget(chain_id, per_second)
        self.genesis: str | None = None
        """If set, a provider must be on this cluster."""
        self.providers: list[Provider[Any]] = []
        self._away_until: dict[Provider[Any], float] = {}
        self._away_since: dict[Provider[Any], float] = {}

    @property
    def longest_step(self) -> float:
        return len(self.providers) * self._limit(BLOCK_SECONDS)

    def _limit(self, seconds: float) -> float:
        """A question may take some calls, and each waits for its turn."""
        return seconds + 10 / self.budget.per_second

    def add(self, provider: Provider[Any]) -> None:
        pace = provider.node.rpc.pace
        pace.budget, pace.can_leave = self.budget, lambda: True
        self.providers = sorted([*self.providers, provider], key=lambda each: each.place)

    async def ask(self, question: Callable[[Any], Awaitable[T]], patient: bool = False) -> T:
        """The first answer. If `patient`, one that is away might have what the others lack."""
        errors: dict[Provider[Any], Exception] = {}
        now = time.monotonic()
        for provider in sorted(self.providers, key=lambda p: self._away_until.get(p, 0) > now):
            try:
                return await self._ask_one(provider, question, ANSWER_SECONDS)
            except (SourceError, Refused) as error:
                errors[provider] = error
        away = [provider for provider, error in errors.items() if isinstance(error, SourceError)]
        if len(away) == len(errors) or (patient and any(map(self._may_return, away))):
            raise errors[away[0]]
        raise next(error for error in errors.values() if isinstance(error, Refused))

    async def ask_all(
        self, question: Callable[[Any], Awaitable[T]], patient: bool, seconds: float
    ) -> Sequence[T]:
        """The answers of those that have one."""
        answers, away = [], 0
        for provider in self.providers:
            try:
                answers.append(await self._ask_one(provider, question, seconds))
            except Refused:
                continue
            except SourceError:
                away += 1
                if away == len(self.providers) or (patient and self._may_return(provider)):
                    raise
        return answers

    def _may_return(self, provider: Provider[Any]) -> bool:
        """One that stays away must not hold up each new difference."""
        return time.monotonic() < self._away_since[provider] + PATIENCE_SECONDS

    async def _ask_one(
        self, provider: Provider[Any], question: Callable[[Any], Awaitable[T]], seconds: float
    ) -> T:
        node, now = provider.node, time.monotonic()
        since = self._away_since.pop(provider, now)
        if now > self._away_until.get(provider, 0) + PATIENCE_SECONDS:  # it may have been back
            since = now
        try:
            async with asyncio.timeout(self._limit(seconds)):
                if self.genesis and provider.genesis is None:
                    provider.genesis = await node.genesis()
                if self.genesis and provider.genesis not in ("", self.genesis):
                    self._set_aside(provider)
                    raise Unavailable("it is on another cluster")
                return await question(node)
        except (SourceError, Unavailable, TimeoutError) as error:
            lacks = isinstance(error, RpcError) and error.code != BEHIND
            if lacks or isinstance(error, Unavailable):
                raise Refused(f"{node.rpc.server}: {error}") from error
            self._set_aside(provider)
            self._away_since[provider] = since
            if isinstance(error, SourceError):
                raise
            raise SourceError(f"{node.rpc.server} did not answer in {seconds:g} s") from None

    def _set_aside(self, provider: Provider[Any]) -> None:
        self._away_until[provider] = time.monotonic() + _AWAY_SECONDS
        provider.genesis = None  # the address may lead elsewhere when it is back
