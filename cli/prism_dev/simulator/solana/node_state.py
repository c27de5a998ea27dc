"""How far the chain has come, and what each subscriber is still owed.

Everything here runs on the node's event loop.
"""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from time import monotonic
from typing import Any, Literal, NamedTuple

from prism_dev.simulator.block import SimBlock
from prism_dev.simulator.chain import Chain
from prism_dev.simulator.provider_faults import chance
from prism_dev.simulator.solana.faults import Faults

MAX_BACKLOG = 100_000
Ending = Literal["lagged", "dropped"]


class SlotUpdate(NamedTuple):
    """It names a slot and holds no bytes, so a long backlog costs little."""

    slot: int
    finalized: bool = False
    block: SimBlock | None = None  # in place of the chain's own


class Subscriber:
    def __init__(self, faults: Faults, on_end: Callable[[], object] = lambda: None) -> None:
        self._faults, self._on_end = faults, on_end
        self._backlog: deque[SlotUpdate] = deque()
        self._changed = asyncio.Event()
        self._took_at = self._pinged_at = monotonic()
        self._unanswered_since: float | None = None
        self.ending: Ending | None = None

    def owe(self, events: Iterable[SlotUpdate]) -> None:
        if not self._backlog:
            self._took_at = monotonic()
        self._backlog.extend(events)
        self._changed.set()
        self.cut_if_lagging()

    def cut_if_lagging(self) -> None:
        owed, idle = len(self._backlog), monotonic() - self._took_at
        stuck = idle > self._faults.lag_seconds and (
            sum(not event.finalized for event in self._backlog) > self._faults.lag_slots
        )
        if stuck or owed > MAX_BACKLOG:
            self.end("lagged")

    def end(self, ending: Ending) -> None:
        if not self.ending:
            self.ending = ending
            self._backlog.clear()
            self._changed.set()
            self._on_end()

    def answered(self) -> None:
        self._unanswered_since = None
        self._faults.pongs += 1

    async def events(self) -> AsyncIterator[SlotUpdate | None]:
        """Runs until the subscription ends. None means that a ping is due."""
        while not self.ending:
            now, interval = monotonic(), self._faults.ping_seconds
            silence = now - (self._unanswered_since or now)
            if self._faults.require_pong and silence > max(3 * interval, 1):
                self.end("dropped")
            elif now - self._pinged_at >= interval:
                self._pinged_at, self._unanswered_since = now, self._unanswered_since or now
                yield None
            elif self._backlog:
                self._took_at = now
                yield self._backlog.popleft()
                await asyncio.sleep(0)  # a burst must not starve the other clients
            else:
                self._changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(interval, 0.1)):
                        await self._changed.wait()


class NodeState:
    def __init__(self, chain: Chain, tip: int, finality_lag: int) -> None:
        self.chain, self.tip, self._finality_lag = chain, tip, finality_lag
        self.finalized = max(tip - finality_lag, 0)
        self.faults = Faults()
        self.orphans: dict[int, SimBlock] = {}
        self.requests: deque[tuple[str, Any]] = deque(maxlen=10_000)
        self.calls: Counter[str] = Counter()
        self.bytes_served = 0
        self._subscribers: list[Subscriber] = []

    @property
    def subscribers(self) -> list[Subscriber]:
        return [subscriber for subscriber in self._subscribers if not subscriber.ending]

    def subscribe(self, subscriber: Subscriber) -> None:
        if subscriber not in self._subscribers:
            self._subscribers = [*self.subscribers, subscriber]

    def advance(self, slot: int) -> None:
        first, self.tip = self.tip + 1, max(self.tip, slot)
        self._publish(self.events(first, slot))
        self.finalize(slot - self._finality_lag)

    def finalize(self, slot: int) -> None:
        first, self.finalized = self.finalized + 1, max(self.finalized, min(slot, self.tip))
        self.orphans = {at: block for at, block in self.orphans.items() if at > self.finalized}
        self._publish(self.events(first, self.finalized, finalized=True))

    def announce(self, what: int | SimBlock) -> None:
        if isinstance(what, int):
            self._publish([SlotUpdate(what)])
            return
        own = self.chain.block(what.slot)
        if own and own.blockhash == what.blockhash:
            self.orphans.pop(what.slot, None)
        elif what.slot > self.finalized:
            self.orphans[what.slot] = what
        self._publish([SlotUpdate(what.slot, block=what)])

    def events(self, first: int, last: int, finalized: bool = False) -> list[SlotUpdate]:
        if self.faults.stalled or not self.subscribers:
            return []
        slots = self.chain.slots(first, min(last, first + 2 * MAX_BACKLOG))
        return [
            SlotUpdate(slot, finalized) for slot in slots if finalized or not self._dropped(slot)
        ]

    def block_of(self, event: SlotUpdate) -> SimBlock | None:
        return event.block or self.block(event.slot)

    def block(self, slot: int) -> SimBlock | None:
        """As this provider serves it."""
        block = self.chain.block(slot)
        return block and self.faults.served(block)

    def _dropped(self, slot: int) -> bool:
        return slot in self.faults.drop_slots or chance(f"drop {slot}") < self.faults.drop_rate

    def _publish(self, events: list[SlotUpdate]) -> None:
        for subscriber in self.subscribers:
            subscriber.owe(events)
