"""Runs users' decoders on a block, and nothing else: for history, repairs and comparisons."""

from collections.abc import Callable, Iterable
from typing import cast

from prism_core.family import (
    EVM_FAMILY,
    SOLANA_FAMILY,
    ChainFamily,
    family_of,
)
from prism_core.pb.decoded_pb2 import DecodedBlock
from prism_core.pb.pipeline_pb2 import PROOF_BY_ADDRESS, RawBlock
from prism_core.raw import Payload
from prism_decode.declaration import asked_version
from prism_decode.decoders.block_rows import BlockRows
from prism_decode.decoders.running import ChainDecoders
from prism_decode.evm.lenient_fields import read_pair
from prism_decode.records import Undecodable
from prism_decode.solana.block import READERS


def holds_all_for(block: RawBlock, version: int | None) -> bool:
    """Whether a raw block has every transaction for an edition that came with these rules."""
    return block.proof != PROOF_BY_ADDRESS or 0 < (version or 0) <= asked_version(block)


def decode_alone(
    block: RawBlock,
    transactions: Iterable[Payload],
    decoders: ChainDecoders,
    rules_version: int,
    copy_id: int,
) -> list[DecodedBlock]:
    """Its parts."""
    rows, whole = BlockRows(block, decoders, rules_version), True
    adders: dict[ChainFamily, Callable[[int, bytes], None]] = {
        SOLANA_FAMILY: lambda i, data: rows.add_solana(i, READERS[block.encoding](data), data),
        EVM_FAMILY: lambda i, data: rows.add_evm(i, *read_pair(data)),
    }
    add = adders[family_of(block.chain_id)]
    for index, payload in transactions:
        try:
            add(index, payload)
        except Undecodable:
            whole = False
    return [cast(DecodedBlock, part) for _, part in rows.records(copy_id, whole)]
