"""Packs a block's transactions into chunks that fit a Kafka message, and unpacks them."""

import random
from collections.abc import Iterator, Sequence

import zstandard

from prism_core.pb.pipeline_pb2 import RawBlock, RawChunk, RawTransactions

Payload = tuple[int, bytes]
"""A transaction's index in its block, and the source's own bytes."""

MAX_CHUNK_BYTES = 900_000  # a broker's default limit is 1,048,588
# Small enough that the refractor starts on a block while ingest still compresses the rest.
_PLAIN_BYTES = 1_000_000


def pack(block: RawBlock, transactions: Sequence[Payload]) -> list[RawChunk]:
    """At least one chunk, so that a block with no transactions still gets its manifest."""
    bodies = [body for group in _groups(transactions) for body in _compress(group)]
    copy_id = random.getrandbits(64)
    return [
        RawChunk(
            block=block, copy_id=copy_id, chunk_index=i, chunk_count=len(bodies), transactions=body
        )
        for i, body in enumerate(bodies)
    ]


def unpack(chunk: RawChunk) -> list[Payload]:
    """Raises zstandard.ZstdError, protobuf's DecodeError or ValueError on damaged bytes."""
    body = RawTransactions.FromString(zstandard.decompress(chunk.transactions))
    return list(zip(body.indexes, body.payloads, strict=True))


def _groups(transactions: Sequence[Payload]) -> Iterator[Sequence[Payload]]:
    start = size = 0
    for end, (_, payload) in enumerate(transactions):
        if size >= _PLAIN_BYTES:
            yield transactions[start:end]
            start, size = end, 0
        size += len(payload)
    yield transactions[start:]


def _compress(group: Sequence[Payload]) -> Iterator[bytes]:
    plain = RawTransactions(indexes=[i for i, _ in group], payloads=[p for _, p in group])
    body = zstandard.compress(plain.SerializeToString(), 1)
    if len(body) <= MAX_CHUNK_BYTES:
        yield body
    elif len(group) == 1:
        # The empty payload becomes a dead letter, which keeps the block visibly incomplete.
        yield from _compress([(group[0][0], b"")])
    else:
        yield from _compress(group[: len(group) // 2])
        yield from _compress(group[len(group) // 2 :])
