"""A chain that a test grows block by block, and ingest following it."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from prism_core import topics
from prism_core.pb.pipeline_pb2 import JournalEntry
from prism_core.raw import unpack
from prism_dev.simulator.build import make_block, memo, transaction, vote
from prism_dev.simulator.chain import RecordedChain
from prism_dev.simulator.node import SimulatedNode
from prism_domain.journal import position_key, read_journal
from tests.support.waiting import wait_for, wait_until_equal


class GrowingChain(RecordedChain):
    def __init__(self, first_slot):
        super().__init__([make_block(first_slot)])
        self.highest_served = first_slot

    def append(self, transactions=None, skip=0):
        if transactions is None:
            transactions = [vote(), *(transaction(memo(f"note {n}")) for n in range(4)), vote()]
        slot = self.last_slot + 1 + skip
        self.put(make_block(slot, transactions, self.last_slot))
        self._slots.append(slot)
        self.last_slot = slot
        return slot

    def put(self, block):
        self._blocks[block.slot] = block

    def block(self, slot):
        self.highest_served = max(self.highest_served, slot)
        return super().block(slot)

    def indexes(self, slot):
        """Of the transactions that are not votes."""
        return [i for i, each in enumerate(self._blocks[slot].transactions) if not each.is_vote]


class Rig:
    def __init__(self, stack, node):
        self.stack, self.node, self.chain = stack, node, node.chain
        self.faults = node.faults

    def launch(self, mode, **env):
        env = {"START_SLOT": self.chain.first_slot} | self.node.env(mode) | env
        return self.stack.start("ingest", **env)

    def start(self, mode, **env):
        """Returns once ingest has published all that the node has."""
        ingest = self.launch(mode, **env).wait_ready()
        self.wait_caught_up()
        return ingest

    def grow(self, count):
        """The slots of new blocks, which the node has yet to confirm."""
        return [self.chain.append() for _ in range(count)]

    def confirm(self):
        self.node.advance(self.chain.last_slot)

    def position(self):
        return read_journal(self.stack.settings).get(position_key(0), JournalEntry()).position

    def wait_caught_up(self, slot=None):
        def state():
            position = self.position()
            return position.head, [*position.gaps], [*position.publishing]

        wait_until_equal(state, (slot or self.node.tip, [], []))

    def copies(self):
        """Each copy of one of this chain's blocks on the raw topic, as (slot, indexes)."""
        copies = {}
        for chunk in self.stack.records(topics.RAW):
            if self.chain.first_slot <= chunk.block.height <= self.chain.last_slot:
                indexes = copies.setdefault((chunk.block.height, chunk.copy_id), [])
                indexes += [index for index, _ in unpack(chunk)]
        return sorted((slot, indexes) for (slot, _), indexes in copies.items())

    def assert_each_block_published_once(self, through=None):
        self.wait_caught_up(through)
        slots = self.chain.slots(0, through or self.node.tip)
        assert [copy for copy in self.copies() if copy[0] <= slots[-1]] == [
            (slot, self.chain.indexes(slot)) for slot in slots
        ]

    def fetched(self):
        """The slots whose transactions were asked for with getBlock, repeats included."""
        asked = [params for method, params in self.node.requests if method == "getBlock"]
        return [slot for slot, options in asked if options["transactionDetails"] == "full"]

    def headers(self, slot):
        """Of each copy of this slot on the raw topic, in order."""
        chunks = self.stack.records(topics.RAW)
        return [c.block for c in chunks if c.block.height == slot and not c.chunk_index]

    def subscriptions(self):
        calls = self.node.requests
        return [
            call for method, call in calls if method == "Subscribe" and not call.HasField("ping")
        ]

    def wait_subscribed(self):
        wait_for(lambda: self.node.subscribers, "a subscriber")


@contextmanager
def rig_on(stack, chain, **options):
    """A node with no faults at the chain's end. The processes started meanwhile end with it."""
    before = len(stack.processes)
    with SimulatedNode(chain, tip=chain.last_slot, **options) as node:
        try:
            yield Rig(stack, node)
        finally:
            for process in stack.processes[before:]:
                process.kill()


@contextmanager
def stallable_kafka(address):
    """Another address of the broker, and an event: no byte passes there while it is clear."""
    host, port = address.rsplit(":", 1)
    flowing = threading.Event()
    flowing.set()

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            # Metadata names the broker's own port, and the client would go there directly.
            real, ours = (host.encode() + p.to_bytes(4) for p in (int(port), relay_port))
            with suppress(OSError), socket.create_connection((host, port)) as broker:
                while True:
                    source = select.select([self.request, broker], [], [])[0][0]
                    flowing.wait()
                    if not (data := source.recv(1 << 20)):
                        return
                    if source is broker:
                        self.request.sendall(data.replace(real, ours))
                    else:
                        broker.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads, relay_port = True, server.server_address[1]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{relay_port}", flowing
        finally:
            flowing.set()
            server.shutdown()
