"""What every source produces, and how it goes onto the raw topic."""

from dataclasses import dataclass

from prism_core import topics
from prism_core.kafka import Publisher
from prism_core.pb.pipeline_pb2 import RawBlock
from prism_core.raw import Payload, pack


@dataclass
class Block:
    header: RawBlock
    transactions: list[Payload]
    final: bool = False
    """The node had finalized this height before it was asked for the block."""
    flaw: str | None = None
    """Why the block has to be fetched again, though what it has can be published."""


class Unavailable(Exception):
    """The node answered, but not with the block."""


class Skipped(Unavailable):
    """The node says that the slot has no block. Only the next block's parent proves it."""


def send_block(publisher: Publisher, block: Block) -> None:
    for chunk in pack(block.header, block.transactions):
        publisher.send(topics.RAW, str(block.header.height), chunk.SerializeToString())
