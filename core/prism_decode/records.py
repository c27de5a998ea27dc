"""What every chain's decoders give, and how they say that they cannot go on."""

from typing import Any

from google.protobuf.message import Message

from prism_core.family import (
    EVM_FAMILY,
    SOLANA_FAMILY,
)
from prism_core.pb.decoded_pb2 import DecodedBlock
from prism_core.pb.pipeline_pb2 import DeadLetter
from prism_core.topic import Topic

Record = tuple[Topic[Any], Message]

DLQ = Topic("", "dlq", DeadLetter, "offset", "dead_letters")
DECODED = Topic("solana", "decoded", DecodedBlock, "height")
EVM_DECODED = Topic("evm", "decoded", DecodedBlock, "chain_id")
DECODED_OF = {SOLANA_FAMILY: DECODED, EVM_FAMILY: EVM_DECODED}


class Undecodable(ValueError):
    """Becomes a dead letter, with this message as its reason."""


class Withheld(Undecodable):
    """The node left data out, which says nothing against the decoders."""
