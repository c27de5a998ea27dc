"""Finds whole blocks on a raw topic by their hash, reading it from its end."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field

from prism_core import topics
from prism_core.pb.pipeline_pb2 import PROOF_BY_ADDRESS, RawChunk
from prism_decode.chunks import read_chunk
from prism_decode.records import Undecodable
from prism_runtime.kafka.clients import held_offsets, reader, scan
from prism_runtime.settings import Settings

_FIRST_WINDOW, _WIDEST_WINDOW = 64, 1024
_WORTH_A_SEEK = 64


@dataclass(slots=True, eq=False)
class Copy:
    height: int
    hash: str
    parent: int
    parent_hash: str
    partition: int
    chunks: int
    offsets: dict[int, int] = field(default_factory=dict)
    """By chunk index."""


class RawIndex:
    def __init__(self, settings: Settings, chain_id: int, by_address: bool = False) -> None:
        """With `by_address`, also those that hold only what ingest asked for."""
        self._settings, self._chain_id, self._by_address = settings, chain_id, by_address
        self._name = topics.raw_topic(chain_id).name(settings.topic_prefix)
        with closing(reader(settings)) as consumer:
            self._unread = held_offsets(consumer, self._name)
        self._copies: dict[tuple[int, str], dict[int, Copy]] = defaultdict(dict)
        self._window = _FIRST_WINDOW

    @property
    def exhausted(self) -> bool:
        return not any(self._unread.values())

    def has_below(self, height: int) -> bool:
        return not self.exhausted or any(own < height for own, _ in self._copies)

    def read_more(self, wanted: range) -> Iterator[None]:
        """Notes the next older chunks of those heights, and yields after each to let others run."""
        size, self._window = self._window, min(self._window * 2, _WIDEST_WINDOW)
        offsets = {partition: span[-size:] for partition, span in self._unread.items() if span}
        self._unread = {partition: span[:-size] for partition, span in self._unread.items()}
        for partition, offset, chunk in self._chunks(offsets):
            block = chunk.block
            whole = not block.withdrawn and (self._by_address or block.proof != PROOF_BY_ADDRESS)
            if block.chain_id == self._chain_id and block.height in wanted and whole:
                link = block.height, block.hash, block.parent, block.parent_hash
                copy = Copy(*link, partition, chunk.chunk_count)
                copy = self._copies[link[:2]].setdefault(chunk.copy_id, copy)
                copy.offsets[chunk.chunk_index] = offset
            yield

    def take(self, height: int, hash_: str) -> Copy | None:
        """The block's latest copy that has all its chunks: an earlier one may have been flawed."""
        whole = [c for c in self._copies.get((height, hash_), {}).values() if _is_whole(c)]
        if whole:
            del self._copies[height, hash_]
        return max(whole, key=lambda copy: copy.offsets[0], default=None)

    def read(self, copies: Iterable[Copy]) -> Iterator[tuple[Copy, list[RawChunk]]]:
        """In no particular order. One that retention has removed meanwhile is left out."""
        owners = {(c.partition, offset): c for c in copies for offset in c.offsets.values()}
        gathered: dict[Copy, list[RawChunk]] = defaultdict(list)
        for run in _runs(sorted(owners)):
            for partition, offset, chunk in self._chunks(run):
                if copy := owners.get((partition, offset)):
                    gathered[copy].append(chunk)
                    if len(gathered[copy]) == copy.chunks:
                        yield copy, gathered.pop(copy)

    def _chunks(self, offsets: dict[int, range]) -> Iterator[tuple[int, int, RawChunk]]:
        for batch in scan(self._settings, self._name, offsets):
            for message in batch:
                with suppress(Undecodable):  # the refractor has made it a dead letter
                    chunk = read_chunk(message.value() or b"")
                    yield message.partition() or 0, message.offset() or 0, chunk


def _is_whole(copy: Copy) -> bool:
    return len(copy.offsets) == copy.chunks


def _runs(places: list[tuple[int, int]]) -> list[dict[int, range]]:
    """Sorted partitions and offsets, as a few spans to read."""
    runs: list[dict[int, range]] = []
    for partition, offset in places:
        span = runs[-1].get(partition) if runs else None
        if not runs or (span and offset - span.stop > _WORTH_A_SEEK):
            runs.append({})
            span = None
        runs[-1][partition] = range(span.start if span else offset, offset + 1)
    return runs
