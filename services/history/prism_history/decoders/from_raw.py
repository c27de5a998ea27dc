"""Decodes stored blocks again from the raw topic, newest first. It costs no provider anything."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from prism_decode.chunks import read_payloads
from prism_decode.decoders.alone import holds_all_for
from prism_decode.records import Undecodable
from prism_domain.coverage.spans import Span
from prism_history.decoders.outbox import Outbox
from prism_history.raw_index import RawIndex
from prism_nodes.block import SourceBlock
from prism_runtime.postgres.connection import Connection
from prism_runtime.settings import Settings

WINDOW = 32  # live blocks' rows queue behind these

_STORED = """
SELECT height, hash FROM manifests WHERE chain_id = %s AND height BETWEEN %s AND %s
ORDER BY height DESC LIMIT %s
"""


def stored_blocks(
    connection: Connection, chain_id: int, spans: Sequence[Span]
) -> Iterator[list[tuple[int, str]]]:
    """Their heights and hashes, a window at a time, newest first."""
    for first, last in reversed(spans):
        while window := connection.execute(_STORED, [chain_id, first, last, WINDOW]).fetchall():
            yield window
            last = window[-1][0] - 1


class RawSource:
    def __init__(self, settings: Settings, outbox: Outbox) -> None:
        self._settings, self._outbox = settings, outbox

    @cached_property
    def _index(self) -> RawIndex:
        return RawIndex(self._settings, self._outbox.chain_id, by_address=True)

    async def decode(self, most: float = float("inf")) -> None:
        """At `most` about this many blocks."""
        outbox, wanted = self._outbox, self._outbox.wanted
        for window in stored_blocks(outbox.connection, outbox.chain_id, wanted):
            index, copies = self._index, []
            for height, hash_ in window:
                while not (copy := index.take(height, hash_)) and not index.exhausted:
                    for _ in index.read_more(range(wanted[0].first, height + 1)):
                        pass
                    outbox.tick()
                copies += [copy] if copy else []
            for _, chunks in index.read(copies):
                header = chunks[0].block
                due = [d for d in outbox.lacking(header) if holds_all_for(header, d.version)]
                try:
                    transactions = [each for chunk in chunks for each in read_payloads(chunk)]
                except Undecodable:
                    continue
                if due:
                    outbox.put(outbox.decode(SourceBlock(header, transactions), due), due)
            await outbox.flush()
            if (most := most - len(window)) <= 0 or not index.has_below(window[-1][0]):
                break
