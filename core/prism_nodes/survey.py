"""Asks each provider of a pool, again and again, whether it is fit and agrees with the others."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Generic

from prism_core.chain import chain_name
from prism_core.errors import FatalError
from prism_nodes.block import Unavailable
from prism_nodes.errors import SourceError
from prism_nodes.pool import N, Pool, Provider

ROUND_SECONDS = 2
_ANSWER_SECONDS = 3
_LAG_SECONDS = 4


class Survey(Generic[N]):
    def __init__(self, pool: Pool[N]) -> None:
        self._pool: Pool[N] = pool
        self._best: deque[tuple[float, int]] = deque(maxlen=8)  # the highest tip of each round
        self._compared: dict[Provider[N], int] = {}

    async def run(self, pause: Callable[[], float] = lambda: ROUND_SECONDS) -> None:
        """Raises FatalError when two disagree on what is final."""
        while True:
            await asyncio.sleep(pause())
            await self.once()

    async def once(self) -> None:
        pool = self._pool
        if len(pool.providers) == 1:
            return
        providers = list(pool.providers)
        answers = await asyncio.gather(*map(self._probe, providers))
        answered = [p for p, answer in zip(providers, answers, strict=True) if answer]
        votes = Counter(provider.genesis for provider in answered if provider.genesis)
        pool.expect(pool.expected or max(votes, key=votes.__getitem__, default=""))
        ours = [provider for provider in answered if provider in pool.in_order()]
        self._judge_lag(ours)
        for provider in providers:
            if provider.health.trouble not in (None, "lagging"):
                pool.leave(provider)
        await asyncio.gather(*(self._compare(ours[0], other) for other in ours[1:]))

    async def _probe(self, provider: Provider[N]) -> bool:
        """Returns whether it answered."""
        health, node, cap = provider.health, provider.node, provider.node.rpc.pace.per_second
        try:
            # Under the user's own cap, a probe queues behind the calls that are waiting.
            async with asyncio.timeout(_ANSWER_SECONDS + node.rpc.pace.backlog + 4 / (cap or 1000)):
                tip = await node.tip()
                steady = health.tip is not None and 0 <= tip - health.tip < 100
                if provider.genesis is None or health.trouble or not steady:
                    await self._pool.identify(provider)
                health.tip, provider.finalized = tip, await node.finalized()
        except TimeoutError:
            health.fail("stalled", f"it did not answer in {_ANSWER_SECONDS} s")
        except SourceError as error:
            provider.fail(error)
        except FatalError as error:
            provider.genesis = None
            health.fail("refused", error)
        else:
            return True
        return False

    def _judge_lag(self, providers: list[Provider[N]]) -> None:
        """One lags when it lacks what another had a while ago, whatever the chain's pace."""
        now = time.monotonic()
        best = max((provider.health.tip or 0 for provider in providers), default=0)
        earlier = [tip for at, tip in self._best if at <= now - _LAG_SECONDS + 0.5]
        due = min(earlier[-1], best) if earlier else 0
        self._best.append((now, best))
        for health in (provider.health for provider in providers):
            if (tip := health.tip or 0) < due:
                health.fail("lagging", f"it is {best - tip:,} blocks behind another provider")
            else:
                health.recover()

    async def _compare(self, first: Provider[N], other: Provider[N]) -> None:
        if first.finalized is None or other.finalized is None:
            return
        height = min(first.finalized, other.finalized)
        if self._compared.get(other) == height:
            return
        with suppress(SourceError, Unavailable, TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS + first.node.rpc.pace.backlog):
                hashes = [await each.node.final_hash(height) for each in (first, other)]
                if hashes[0] == hashes[1]:
                    self._compared[other] = height
                    return
                for each in (first, other):  # one may have changed clusters just now
                    await self._pool.identify(each)
            self._pool.expect(self._pool.expected)
            if {first, other} <= set(self._pool.in_order()):
                raise FatalError(
                    f"{chain_name(self._pool.chain_id)} is stopped: its providers disagree on the "
                    f"finalized block {height}. {first.health} has {hashes[0]}, and "
                    f"{other.health} has {hashes[1]}. Take the wrong one out, restart ingest, "
                    "and run `prism verify --repair` over the latest blocks"
                )
