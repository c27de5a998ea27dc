"""Slices a getBlock result into its transactions' own bytes, leaving the votes out."""

from binascii import a2b_base64
from collections.abc import Iterable
from typing import Annotated, Literal

import based58
import msgspec
from solders.transaction import Legacy, VersionedTransaction

from prism_core.chain import MAX_BLOCK_TIME, MAX_HEIGHT
from prism_core.pb.pipeline_pb2 import ENCODING_SOLANA_JSON, PROOF_COUNTS, RawBlock
from prism_decode.solana.programs import VOTE, VOTING, VOTING_TAGS
from prism_decode.solana.transaction import address
from prism_nodes.block import SourceBlock
from prism_nodes.errors import SourceError
from prism_nodes.rpc import parse
from prism_runtime.clock import now_us

OPTIONS = {
    "encoding": "base64",
    "commitment": "confirmed",
    "transactionDetails": "full",
    "maxSupportedTransactionVersion": 1,  # with 0, one newer transaction fails the whole block
}

_VOTE = address(VOTE)
_LONGEST_VOTE = 2000  # in base58, which takes quadratic time; a legacy transaction is shorter
_Hash = Annotated[str, msgspec.Meta(pattern=r"^[1-9A-HJ-NP-Za-km-z]{32,44}$")]


class _Header(msgspec.Struct, rename="camel", kw_only=True):
    blockhash: _Hash
    previous_blockhash: _Hash
    parent_slot: Annotated[int, msgspec.Meta(ge=0, le=MAX_HEIGHT)]
    block_time: Annotated[int, msgspec.Meta(ge=0, le=MAX_BLOCK_TIME)] | None = None


class _Result(_Header):
    transactions: list[msgspec.Raw]


class _Listing(_Header):
    signatures: list[str]


class _Instruction(msgspec.Struct, rename="camel"):
    program_id_index: int = 0
    program_id: str | None = None  # jsonParsed
    data: str = ""
    parsed: msgspec.Raw = msgspec.Raw()


class _Parsed(msgspec.Struct):
    type: str


class _Unread(msgspec.Struct):
    pass


class _Message(msgspec.Struct, rename="camel"):
    account_keys: list[str | _Unread]
    instructions: list[_Instruction]


class _Transaction(msgspec.Struct):
    signatures: list[str]
    message: _Message


class _Entry(msgspec.Struct):
    transaction: _Transaction | tuple[str, Literal["base64"]]
    meta: _Unread | None = None
    version: int | str | None = None


_peek = msgspec.json.Decoder(_Entry).decode


def read_header(data: bytes | msgspec.Raw, slot: int) -> RawBlock:
    return _raw(parse(data, _Header), slot, now_us())


def read_listing(data: bytes | msgspec.Raw, slot: int) -> tuple[RawBlock, list[str]]:
    """Of a block that was asked for with its signatures alone."""
    listing = parse(data, _Listing)
    return _raw(listing, slot, now_us()), listing.signatures


def _raw(result: _Header, slot: int, created_at_us: int) -> RawBlock:
    if not (result.parent_slot < slot <= MAX_HEIGHT or slot == result.parent_slot == 0):
        raise SourceError(f"slot {slot} cannot follow the block's parent, {result.parent_slot}")
    return RawBlock(
        height=slot,
        parent=result.parent_slot,
        hash=result.blockhash,
        parent_hash=result.previous_blockhash,
        block_time=result.block_time,
        created_at_us=created_at_us,
        encoding=ENCODING_SOLANA_JSON,
        proof=PROOF_COUNTS,
    )


def read_block(data: bytes | msgspec.Raw, slot: int) -> SourceBlock:
    created_at_us = now_us()
    result = parse(data, _Result)
    return without_votes(_raw(result, slot, created_at_us), enumerate(result.transactions))


def without_votes(
    header: RawBlock, transactions: Iterable[tuple[int, bytes | msgspec.Raw]]
) -> SourceBlock:
    kept: list[tuple[int, bytes]] = []
    block = SourceBlock(header, kept)
    for index, raw in transactions:
        try:
            entry = _peek(raw)
            if _is_vote(entry):
                header.votes += 1
                continue
            if entry.meta is None:
                block.flaw = "the node gave a transaction with `meta: null`"
        except (ValueError, IndexError, msgspec.DecodeError):
            pass  # the refractor makes it a dead letter, with the reason
        kept.append((index, bytes(raw)))
    return block


def read_saved_block(data: bytes, slot: int) -> SourceBlock:
    """Also refuses a block saved with options that leave nothing to decode."""
    block = read_block(data, slot)
    problem = None
    for _, payload in block.transactions:
        try:
            _peek(payload)
            return block
        except (ValueError, msgspec.DecodeError) as error:
            problem = error
    if problem:
        raise SourceError(
            'no transaction is readable; save the block with transactionDetails "full" and the '
            f"encoding json, base64 or jsonParsed ({problem})"
        )
    return block


def _is_vote(entry: _Entry) -> bool:
    """Legacy, with fewer than 3 signatures, and one instruction: of the Vote program, that votes.

    Yellowstone's flag lacks the last condition, and so is set for a withdrawal too.
    """
    if entry.version not in (None, "legacy"):
        return False
    if isinstance(entry.transaction, tuple):
        wire = a2b_base64(entry.transaction[0])
        return VOTE in wire and _is_wire_vote(VersionedTransaction.from_bytes(wire))
    message = entry.transaction.message
    if len(entry.transaction.signatures) >= 3 or len(message.instructions) != 1:
        return False
    only = message.instructions[0]
    if (only.program_id or message.account_keys[only.program_id_index]) != _VOTE:
        return False
    if only.parsed:
        return msgspec.json.decode(only.parsed, type=_Parsed).type in VOTING
    text = only.data.encode()
    return len(text) < _LONGEST_VOTE and based58.b58decode(text)[:4] in VOTING_TAGS


def _is_wire_vote(transaction: VersionedTransaction) -> bool:
    message = transaction.message
    instructions = message.instructions
    return (
        isinstance(transaction.version(), Legacy)
        and len(transaction.signatures) < 3
        and len(instructions) == 1
        and bytes(message.account_keys[instructions[0].program_id_index]) == VOTE
        and instructions[0].data[:4] in VOTING_TAGS
    )
