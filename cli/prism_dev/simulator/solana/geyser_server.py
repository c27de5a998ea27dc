"""Yellowstone's Subscribe method."""

import asyncio

from grpc import StatusCode

from prism_core.pb import simulator_pb2 as pb
from prism_dev.simulator.solana.geyser_config import too_many
from prism_dev.simulator.solana.grpc_transport import Call, Status, pack
from prism_dev.simulator.solana.node_state import NodeState, SlotUpdate, Subscriber
from prism_dev.simulator.solana.updates import updates_for

_PING = pb.Update(ping=pb.Nothing()).SerializeToString()
_AT_ONCE = 100  # a subscription can end between these, in mid-slot


async def subscribe(state: NodeState, token: str | None, call: Call) -> Status:
    if call.metadata[":path"] != "/geyser.Geyser/Subscribe":
        return StatusCode.UNIMPLEMENTED, "the simulator serves only Subscribe"
    if state.faults.dead:
        return StatusCode.UNAVAILABLE, "connection closed"
    if token and call.metadata.get("x-token") != token:
        return StatusCode.UNAUTHENTICATED, "No valid auth token"
    await call.open()
    stream = Stream(state, call)
    reading = asyncio.create_task(stream.read())
    try:
        await stream.send()
    finally:
        reading.cancel()
        stream.subscriber.end("dropped")
    return stream.status()


def _is_transaction(update: bytes) -> bool:
    return pb.Update.FromString(update).HasField("transaction")


class Stream:
    def __init__(self, state: NodeState, call: Call) -> None:
        self._state, self._call = state, call
        self.subscriber = Subscriber(state.faults)
        self._request = pb.Request()
        self._deferred: pb.Request | None = None
        self._refusal: Status | None = None
        self._stragglers: list[bytes] = []
        self._writing = asyncio.Lock()  # or a pong could land inside another message
        self._filtering = asyncio.Lock()  # held while one filter is in use

    def status(self) -> Status:
        if self.subscriber.ending == "lagged":
            return StatusCode.INTERNAL, "lagged to send an update"
        return self._refusal or (StatusCode.UNAVAILABLE, "connection closed")

    async def read(self) -> None:
        async for data in self._call.requests():
            if len(data) > int(self._state.faults.geyser.max_decoding_message_size):
                self._refuse((StatusCode.OK, ""))  # Yellowstone ends the call with no reason
                return
            request = pb.Request.FromString(data)
            self._state.requests.append(("Subscribe", request))
            if refusal := self._refuse_filters(request):
                self._refuse(refusal)
            elif request.HasField("ping"):
                self.subscriber.answered()
                await self._write([pb.Update(pong=request.ping).SerializeToString()])
            elif refusal := self._refuse_replay(request):
                self._refuse(refusal)
            elif self.subscriber not in self._state.subscribers:
                self._request = request
                self._state.subscribe(self.subscriber)
                self.subscriber.owe(self._replayed(request))
            elif self._state.faults.switch_mid_slot:
                self._deferred = request
            else:
                async with self._filtering:
                    await self._switch(request)

    def _refuse(self, refusal: Status) -> None:
        self._refusal = self._refusal or refusal
        self.subscriber.end("dropped")

    async def send(self) -> None:
        async for event in self.subscriber.events():
            if event is None:
                await self._write([_PING])
            else:
                async with self._filtering:
                    if self._deferred and not event.finalized:
                        await self._switch_within(event, self._deferred)
                    else:
                        await self._send_slot(event)

    async def _switch(self, request: pb.Request) -> None:
        """The replay goes ahead of the live slots that wait, so those come twice."""
        self._request, self._deferred = request, None
        for event in self._replayed(request):
            await self._send_slot(event)

    async def _switch_within(self, event: SlotUpdate, request: pb.Request) -> None:
        """Yellowstone sends a slot's transactions and its meta in two steps."""
        before, after = (updates_for(each, event, self._state) for each in (self._request, request))
        await self._write([update for update in before if _is_transaction(update)])
        await self._switch(request)
        await self._write([update for update in after if not _is_transaction(update)])

    async def _send_slot(self, event: SlotUpdate) -> None:
        updates = updates_for(self._request, event, self._state)
        if not event.finalized:
            updates, self._stragglers = updates + self._stragglers, []
            if event.slot in self._state.faults.straggler_slots:
                self._state.faults.straggler_slots.discard(event.slot)
                self._stragglers = [updates.pop(0)]
        cuts = self._state.faults.cut_mid_slot
        if event.slot in cuts and not event.finalized:
            cuts.discard(event.slot)
            await self._write(updates[: max(len(updates) - 2, 0) // 2])
            self.subscriber.end("lagged")
        else:
            await self._write(updates)

    async def _write(self, updates: list[bytes]) -> None:
        async with self._writing:
            for start in range(0, len(updates), _AT_ONCE):
                if not self.subscriber.ending:
                    await self._call.write(pack(updates[start : start + _AT_ONCE]))

    def _replayed(self, request: pb.Request) -> list[SlotUpdate]:
        state, first = self._state, request.from_slot
        if not request.HasField("from_slot") or state.faults.from_slot != "serve":
            return []
        return state.events(first, state.tip) + state.events(first, state.finalized, finalized=True)

    def _refuse_filters(self, request: pb.Request) -> Status | None:
        faults = self._state.faults
        refused = (request.transactions_status and faults.status_filter == "refuse") or (
            request.blocks and faults.blocks_filter == "refuse"
        )
        try:
            reason = too_many(0) if refused else faults.geyser.refusal(request, faults.generation)
        except ValueError as error:
            reason = str(error)
        if not reason:
            return None
        return StatusCode.INVALID_ARGUMENT, f"failed to create filter: {reason}"

    def _refuse_replay(self, request: pb.Request) -> Status | None:
        mode, tip, wanted = self._state.faults.from_slot, self._state.tip, request.from_slot
        if not request.HasField("from_slot") or mode == "ignore":
            return None
        stored = int(self._state.faults.geyser.replay_stored_slots)
        if mode == "unsupported" or not stored:
            return StatusCode.INTERNAL, "from_slot is not supported"
        if mode == "out_of_range" or (mode == "serve" and wanted < tip - stored):
            oldest = max(tip - stored, wanted + 1)
            reason = f"broadcast from {wanted} is not available, last available: {oldest}"
            return StatusCode.OUT_OF_RANGE, reason
        if mode == "ahead" or wanted > tip:
            return StatusCode.INTERNAL, "failed to get replay response"
        return None
