"""Keeps each webhook's requests going, and trades their results for new work in batches."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from prism_notifier.delivery.outbox import HELD, Orders, Outbox, Parcel, Result
from prism_runtime import metrics
from prism_runtime.postgres.session import Session
from prism_runtime.service import Service
from prism_runtime.settings.reach import Reach

if TYPE_CHECKING:
    from prism_notifier.delivery.endpoint import Endpoint

_BUSY_SECONDS, _RETRY_SECONDS = 0.05, 0.5
_IDLE_SECONDS = 5  # a new delivery wakes it
_DRAIN_SECONDS = 5
_LOOK_UPS = 2000  # a webhook makes one at a time, and a thread starts only when all are busy


class _Lane:
    """One webhook's deliveries in memory."""

    def __init__(self, number: int, endpoint: "Endpoint", wake: Callable[[], None]) -> None:
        self.endpoint, self._number, self._wake = endpoint, number, wake
        self._waiting: deque[Parcel] = deque()
        self._sending: set[int] = set()
        self._secrets: list[str] = []
        self._results: list[Result] = []
        self.senders: set[asyncio.Task[None]] = set()

    def held(self) -> list[int]:
        return [*self._sending, *(parcel.event for parcel in self._waiting)]

    def take_results(self) -> list[Result]:
        taken, self._results = self._results, []
        return taken

    def give_back(self) -> None:
        self._waiting.clear()

    def follow(self, orders: Orders, group: asyncio.TaskGroup) -> None:
        self._secrets = orders.secrets
        if orders.hold_back:
            self.give_back()
        # An endpoint may have asked for a pause while these were being read.
        if not any(result.stops for result in self._results):
            self._waiting += orders.parcels
        self.senders = {sender for sender in self.senders if not sender.done()}
        for _ in range(min(len(self._waiting), self.endpoint.connections - len(self.senders))):
            self.senders.add(group.create_task(self._send()))

    async def _send(self) -> None:
        while self._waiting:
            parcel = self._waiting.popleft()
            self._sending.add(parcel.event)
            attempt, wait = await self.endpoint.post(self._secrets, parcel.id, parcel.body.encode())
            self._sending.remove(parcel.event)
            result = Result(self._number, parcel.event, parcel.failures, attempt, wait)
            self._results.append(result)
            metrics.WEBHOOK_ATTEMPTS.labels("delivered" if attempt.succeeded else "failed").inc()
            metrics.WEBHOOK_SECONDS.observe(attempt.duration_ms / 1000)
            if result.stops:
                self.give_back()
            if len(self._results) >= HELD // 2 or not (self._waiting or self._sending):
                self._wake()


class Courier:
    def __init__(self, service: Service) -> None:
        self._service = service
        # A replica that stands still loses its webhooks to another.
        self._session = Session(service.settings, service.health, "webhooks", idle_seconds=8)
        self._outbox = Outbox()
        self._lanes: dict[int, _Lane] = {}
        self._woken = asyncio.Event()
        # Not uvloop, whose four threads for name look-ups a few dead domains could all hold.
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(_LOOK_UPS))

    def wake(self) -> None:
        """From any thread."""
        self._loop.call_soon_threadsafe(self._woken.set)

    def run(self) -> None:
        self._loop.run_until_complete(self._run())

    async def _run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while not self._service.stopping.is_set():
                self._woken.clear()
                await self._assign(await self._exchange(), group)
                self._service.health.beat("webhooks")
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), self._rest())
            for lane in self._lanes.values():
                lane.give_back()
            if senders := {sender for lane in self._lanes.values() for sender in lane.senders}:
                await asyncio.wait(senders, timeout=_DRAIN_SECONDS)
            await self._exchange()
            await self._assign({}, group)

    def _rest(self) -> float:
        if any(lane.senders for lane in self._lanes.values()):
            return _BUSY_SECONDS
        return _RETRY_SECONDS if self._outbox.has_pending else _IDLE_SECONDS

    async def _exchange(self) -> dict[int, Orders]:
        results = [result for lane in self._lanes.values() for result in lane.take_results()]
        held = {number: lane.held() for number, lane in self._lanes.items()}
        work = partial(self._outbox.exchange, results=results, held=held)
        return await asyncio.to_thread(self._session.run, work)

    async def _assign(self, orders: dict[int, Orders], group: asyncio.TaskGroup) -> None:
        for number, own in orders.items():
            # The HTTP client is loaded with the first webhook, and ahead of its first delivery.
            from prism_notifier.delivery.endpoint import Endpoint

            if number not in self._lanes and own.parcels:
                reach = Reach(self._service.settings.webhook_private_hosts, own.public_only)
                self._lanes[number] = _Lane(number, Endpoint(own.url, reach), self._woken.set)
            if number in self._lanes:
                self._lanes[number].follow(own, group)
        for number in self._lanes.keys() - orders.keys():
            lane = self._lanes.pop(number)
            for sender in lane.senders:
                sender.cancel()
            await lane.endpoint.close()
