"""What every source produces, and how it goes onto the raw topic."""

from collections.abc import Sequence
from dataclasses import dataclass

from prism_core import topics
from prism_core.family import (
    family_of,
)
from prism_core.pb.pipeline_pb2 import RawBlock
from prism_core.raw import Payload, pack
from prism_runtime.kafka.clients import Publisher


@dataclass
class SourceBlock:
    header: RawBlock
    transactions: Sequence[Payload]
    flaw: str | None = None
    """Why the block has to be fetched again, though what it has can be published."""


class Unavailable(Exception):
    """The node answered, but not with the block."""


class Skipped(Unavailable):
    """The node says that the slot has no block. Only the next block's parent proves it."""


def send_block(publisher: Publisher, block: SourceBlock) -> None:
    """A chain that rewinds keeps to one partition, so that its reorgs stay in order."""
    header = block.header
    topic = topics.raw_topic(header.chain_id)
    key = str(header.chain_id if family_of(header.chain_id).rewinds else header.height)
    for chunk in pack(header, block.transactions):
        publisher.send(topic, key, chunk.SerializeToString())
