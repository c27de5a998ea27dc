"""Finds the other chunks of a block's copy, which lie near each other in one partition."""

from collections.abc import Iterator
from contextlib import closing, suppress

from confluent_kafka import Message

from prism_core.pb.pipeline_pb2 import RawChunk
from prism_decode.chunks import Origin, read_chunk
from prism_decode.records import Undecodable
from prism_runtime.kafka.clients import held_offsets, reader, scan
from prism_runtime.settings import Settings

MAX_DISTANCE = 4096
"""How many messages of other copies may lie among one copy's chunks."""

Found = dict[int, tuple[Origin, bytes]]


def origin_of(message: Message) -> Origin:
    return Origin(
        message.topic() or "",
        message.partition() or 0,
        message.offset() or 0,
        message.timestamp()[1],
    )


def read_earlier(settings: Settings, origin: Origin, chunk: RawChunk) -> list[tuple[Origin, bytes]]:
    """The chunks before this one that the topic still holds, in order."""
    held = _held(settings, origin.topic, origin.partition)
    return _in_order(_before(settings, origin, chunk, held))


def read_copy(
    settings: Settings, topic_name: str, partition: int, offset: int
) -> list[tuple[Origin, bytes]] | None:
    """All chunks of the copy that a message belongs to, or None if retention removed any.

    A message that is no chunk comes back alone; a copy that ingest never finished, in part.
    """
    held = _held(settings, topic_name, partition)
    if offset not in held:
        return None
    itself = list(_messages(settings, topic_name, partition, range(offset, offset + 1)))
    if not itself:
        return None
    origin, value = itself[0]
    try:
        chunk = read_chunk(value)
    except Undecodable:
        return itself
    before = _before(settings, origin, chunk, held)
    if chunk.chunk_index and 0 not in before and held.start > 0:
        return None
    later = range(chunk.chunk_index + 1, chunk.chunk_count)
    after = _search(settings, origin, chunk, later, range(offset + 1, held.stop))
    return _in_order(before) + itself + _in_order(after)


def _held(settings: Settings, name: str, partition: int) -> range:
    with closing(reader(settings)) as consumer:
        return held_offsets(consumer, name).get(partition, range(0))


def _before(settings: Settings, origin: Origin, chunk: RawChunk, held: range) -> Found:
    backwards = range(held.start, origin.offset)[::-1]
    return _search(settings, origin, chunk, range(chunk.chunk_index), backwards)


def _search(
    settings: Settings, origin: Origin, chunk: RawChunk, wanted: range, offsets: range
) -> Found:
    """Reads `offsets`, nearest first, in windows that grow until the wanted chunks are found."""
    found: Found = {}
    offsets, size = offsets[: len(wanted) + MAX_DISTANCE], len(wanted)
    while offsets and len(found) < len(wanted):
        window, offsets, size = offsets[:size], offsets[size:], size * 8
        span = window[:: window.step]
        for place, value in _messages(settings, origin.topic, origin.partition, span):
            with suppress(Undecodable):
                other = read_chunk(value)
                same = other.copy_id == chunk.copy_id and other.block == chunk.block
                if same and other.chunk_index in wanted:
                    found[other.chunk_index] = place, value
    return found


def _messages(
    settings: Settings, name: str, partition: int, span: range
) -> Iterator[tuple[Origin, bytes]]:
    for batch in scan(settings, name, {partition: span}):
        yield from ((origin_of(message), message.value() or b"") for message in batch)


def _in_order(found: Found) -> list[tuple[Origin, bytes]]:
    return [found[index] for index in sorted(found)]
