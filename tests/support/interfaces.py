"""From a user's file to the rows of a block, by way of the record that is stored."""

import json
from collections import defaultdict

import msgspec

from prism_core.pb.pipeline_pb2 import ENCODING_SOLANA_JSON, DecoderChange, RawBlock
from prism_decode.decoders.alone import decode_alone
from prism_decode.decoders.interface import read_interface
from prism_decode.decoders.planning import plan_edition
from prism_decode.decoders.running import Decoders, Edition
from prism_domain.decoders.request import Request, wishes_of


def as_file(document):
    return document if isinstance(document, bytes) else json.dumps(document).encode()


def planned(interface, **options):
    wishes = wishes_of(Request("x", b"", **options), interface, None)
    return plan_edition(interface.layouts, wishes, 1, None)


def rows_of(file, block, partial=False, **options):
    """By table, with the count of what matched nothing under "unknown"."""
    interface = read_interface(as_file(file), partial)
    return stored_rows(planned(interface, **options), interface.source, block)


def stored_rows(plan, source, block):
    """`block` is a saved one, of either family."""
    if "receipts" in block:
        raw = RawBlock(chain_id=1, height=100)
        pairs = zip(block["block"]["transactions"], block["receipts"], strict=True)
        entries = [{"transaction": sent, "receipt": receipt} for sent, receipt in pairs]
    else:
        raw = RawBlock(chain_id=plan.chain_id, height=100, encoding=ENCODING_SOLANA_JSON)
        entries = block["transactions"]
    change = DecoderChange(
        name="x", id=1, edition=1, plan=msgspec.json.encode(plan), source=as_file(source)
    )
    decoders = Decoders([Edition(change)]).on(raw.chain_id)
    (part,) = decode_alone(raw, enumerate(map(as_file, entries)), decoders, 1, 1)
    assert part.whole
    found = defaultdict(list, {rows.table: json.loads(rows.json) for rows in part.rows})
    return found | ({"unknown": part.decoders[0].unknown} if part.decoders[0].unknown else {})


def values(rows, *columns):
    return [tuple(row.get(column) for column in columns) for row in rows]
