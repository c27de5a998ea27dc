"""Writes a decoder's blocks by hand, with no service running."""

import itertools

from prism_core.pb.pipeline_pb2 import RawBlock
from prism_core.raw import pack
from prism_decode.chunks import Origin
from prism_decode.refract import Refractor
from prism_dev.simulator.chain import SeededChain
from prism_domain.decoders.proving import settle
from prism_domain.decoders.store import write_decoded
from prism_domain.store.blocks import store_records
from prism_domain.watchlist.control import ControlLog
from prism_nodes.block import SourceBlock
from prism_nodes.solana_json import read_block
from tests.support.decoders import add, complete
from tests.support.serving import get
from tests.support.storing import through

_serial = itertools.count(1)


def refracted(stack, raw, **header):
    """Prism's own records, and the decoders'."""
    raw.header.MergeFrom(RawBlock(**header))
    control = ControlLog(stack.settings)
    control.read()
    refractor = Refractor(
        lambda block: (
            control.at(block.rules_version) if block.rules_version else control.in_force()
        ),
        decoders=True,
    )
    chunks = [chunk.SerializeToString() for chunk in pack(raw.header, raw.transactions)]
    records = [r for chunk in chunks for r in refractor.feed(chunk, Origin("", 0, 0))]
    decoded = [record for topic, record in records if topic.kind == "decoded"]
    return [record for record in records if record[0].kind != "decoded"], decoded


class DecoderCase:
    """A decoder and a stretch of slots of the test's own. The watermark starts there."""

    def __init__(self, stack, store, http):
        self.stack, self.store, self.http = stack, store, http
        number = next(_serial)
        self.name, self.first = f"market{number}", number * 1000
        self.chain = SeededChain(number, 150, self.first, skip_rate=0)
        self.slots = range(self.first + 1, self.first + 5)
        add(stack, self.name, indexes=["trader", "amount"])
        stack.query("UPDATE chains SET start = %s, head = %s", self.first + 1, self.first + 1)

    def decode(self, block, **header):
        raw = block if isinstance(block, SourceBlock) else read_block(block.to_json(), block.slot)
        return refracted(self.stack, raw, **header)

    def write(self, own=(), decoded=()):
        write_decoded(self.store, decoded)
        store_records(self.store, own)
        watermark = through(self.stack, self.store)
        settle(self.store.connection)
        return watermark

    def fill(self, slots=None):
        for slot in slots or self.slots:
            self.write(*self.decode(self.chain.block(slot)))

    def withdraw(self, block, revision):
        header = RawBlock(height=block.slot, hash=block.blockhash, withdrawn=True)
        self.write(*self.decode(SourceBlock(header, []), revision=revision))

    def page(self, table_name="evt_order_filled", **params):
        return get(self.http, f"/api/decoded/{self.name}/{table_name}", limit=500, **params)

    @property
    def range(self):
        low, high = complete(self.stack, self.name)
        return low and (low - self.first, high - self.first)
