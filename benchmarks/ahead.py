"""Makes each subscriber's messages before a run, so that during it the simulator only sends."""

from prism_dev.simulator.solana import geyser_server
from prism_dev.simulator.solana.node_state import SlotUpdate
from prism_dev.simulator.solana.updates import updates_for


class Ahead:
    """Stands in for the simulator's `updates_for`, in this process, and gives what that gives."""

    def __init__(self):
        self._asking, self._made = {}, {}
        geyser_server.updates_for = self._updates_for

    def make(self, slots):
        """For those who were served since the last time."""
        asking, self._asking = self._asking, {}
        self._made = {
            (key, SlotUpdate(slot)): updates_for(request, SlotUpdate(slot), state)
            for key, (request, state) in asking.items()
            for slot in slots
        }

    def _updates_for(self, request, event, state):
        key = request.SerializeToString(deterministic=True)
        self._asking[key] = request, state
        return self._made.get((key, event)) or updates_for(request, event, state)
