"""Makes each subscriber's bytes before a run, so that during it the simulator only sends."""

from weakref import WeakSet

from prism_dev.simulator.solana import geyser_server
from prism_dev.simulator.solana.grpc_transport import pack
from prism_dev.simulator.solana.node_state import SlotUpdate
from prism_dev.simulator.solana.updates import updates_for

_streams = WeakSet()


class _Stream(geyser_server.Stream):
    def __init__(self, state, call):
        super().__init__(state, call)
        self._made = {}
        _streams.add(self)

    def make(self, slots):
        self._made = {}  # frees the last ones first
        for event in map(SlotUpdate, slots):
            self._made[event] = pack(updates_for(self._request, event, self._state))

    async def _send_slot(self, event):
        if event not in self._made:
            return await super()._send_slot(event)
        async with self._writing:
            return await self._call.write(self._made[event])

    async def _switch(self, request):
        self._made = {}  # they were for the last filter
        await super()._switch(request)


def install():
    """In place of the simulator's own stream, in this process."""
    geyser_server.Stream = _Stream


def make(slots):
    for stream in list(_streams):
        if not stream.subscriber.ending:
            stream.make(slots)
