"""Reads the saved blocks that `prism import` publishes."""

import gzip
import json
import re
import zlib
from collections.abc import Callable
from pathlib import Path

import msgspec

from prism_core.chain import MAX_HEIGHT, SOLANA
from prism_core.errors import PrismError
from prism_core.family import (
    EVM_FAMILY,
    SOLANA_FAMILY,
    ChainFamily,
    family_of,
)
from prism_core.pb.pipeline_pb2 import ORIGIN_IMPORT
from prism_nodes import evm_json as evm
from prism_nodes.block import SourceBlock
from prism_nodes.errors import SourceError
from prism_nodes.rpc import Reply, parse
from prism_nodes.solana_json import read_saved_block

STANDARD_INPUT = Path("-")
MAX_BYTES = 256 << 20
_EPOCH_SLOTS = 432_000


class _Envelope(msgspec.Struct):
    """Any other key is skipped unread. One that is absent is empty."""

    receipts: msgspec.Raw = msgspec.Raw()
    result: msgspec.Raw = msgspec.Raw()
    error: msgspec.Raw = msgspec.Raw()


def read_file(path: Path, slot: int | None, chain_id: int = SOLANA) -> SourceBlock:
    """Raises a PrismError that names the file and the cause."""
    readers: dict[ChainFamily, Callable[[bytes], SourceBlock]] = {
        SOLANA_FAMILY: lambda data: _solana_block(data, path.name, slot),
        EVM_FAMILY: lambda data: evm.read_saved_block(data, chain_id),
    }
    try:
        block = readers[family_of(chain_id)](_json(path))
    except OSError as error:
        raise PrismError(f"{path}: {error.strerror or error}") from error
    except (SourceError, EOFError, zlib.error, UnicodeError) as error:
        raise PrismError(f"{path}: {error}") from error
    block.header.origin = ORIGIN_IMPORT
    return block


def _json(path: Path) -> bytes:
    with open(0 if path == STANDARD_INPUT else path, "rb", closefd=path != STANDARD_INPUT) as file:
        zipped = file.peek(2).startswith(b"\x1f\x8b")
        data = (gzip.GzipFile(fileobj=file) if zipped else file).read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise SourceError(f"larger than the limit of {MAX_BYTES >> 20} MiB of JSON")
    if not data.strip():
        raise SourceError("the file is empty")
    return data.decode(json.detect_encoding(data)).encode()


def _solana_block(data: bytes, name: str, slot: int | None) -> SourceBlock:
    fields = parse(data, _Envelope)
    if fields.receipts:
        raise SourceError("this is an EVM block: pass --chain-id")
    if fields.result or fields.error:
        data = bytes(parse(data, Reply).unwrap(msgspec.Raw))
        if data == b"null":
            raise SourceError("the saved reply holds no block: its result is null")
    if slot is not None:
        return read_saved_block(data, slot)
    number = re.match(r"[0-9]+", name)
    if not number or int(number[0]) > MAX_HEIGHT:
        raise SourceError(
            "a getBlock result holds no slot: pass --slot, or start the file's name with it"
        )
    block = read_saved_block(data, int(number[0]))
    if block.header.height - block.header.parent > _EPOCH_SLOTS:  # such as a date or a Unix time
        raise SourceError(
            f"the name's {number[0]} is too far from the block's parent, {block.header.parent}, "
            "to be its slot: pass --slot"
        )
    return block
