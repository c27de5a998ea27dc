"""Publishes the blocks that history has decoded, no faster than the writer stores them.

They go to the decoded topic alone, so no row of Prism's own tables is written again.
"""

import random
import time
from collections.abc import Callable, Sequence

from prism_core import topics
from prism_core.chain import chain_name
from prism_core.pb.decoded_pb2 import DecodedBlock
from prism_core.pb.pipeline_pb2 import RawBlock
from prism_decode.decoders.alone import decode_alone
from prism_decode.decoders.running import ChainDecoders
from prism_domain.coverage.grants import THIS_CHAIN
from prism_domain.coverage.spans import Span, united, without
from prism_domain.decoders.catalogue import Decoder, edition_of
from prism_domain.decoders.coverage import proven_heights
from prism_history.patience import Patience
from prism_nodes.block import SourceBlock
from prism_runtime import metrics
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, scalar

_TURN_SECONDS = 600

_ON_RECORD = "SELECT true FROM decoded_blocks WHERE (chain_id, height, decoder) = (%s, %s, %s)"
_REVISIONS = (
    "SELECT height, revision FROM revisions WHERE chain_id = %s AND height = ANY(%s::int8[])"
)
_UNWRITTEN = sql(
    """
WITH proven AS MATERIALIZED (
    SELECT id, edition AS e, {proven} AS heights FROM decoders
    WHERE id = ANY(%(decoders)s::int8[]) AND problem IS NULL)
SELECT count(*)
FROM unnest(%(decoders)s::int8[], %(editions)s::int4[], %(heights)s::int8[]) w (id, e, h)
JOIN proven USING (id, e)
WHERE NOT h <@ heights AND NOT EXISTS (
    SELECT FROM decoded_blocks
    WHERE (chain_id, height, decoder) = (%(chain)s, h, id) AND edition >= e)
""",
    proven=proven_heights(THIS_CHAIN, "id", "edition"),
)


class Outbox:
    """For one pass over one chain."""

    def __init__(
        self,
        connection: Connection,
        publisher: Publisher,
        chain_id: int,
        missing: dict[Decoder, list[Span]],
        tick: Callable[[], None],
    ) -> None:
        self.connection, self.chain_id, self.tick = connection, chain_id, tick
        self._publisher = publisher
        self.editions = {d: edition_of(connection, d, d.edition) for d in missing}
        self.unsent = dict(missing)
        self.trouble: str | None = None
        """Why the first height that stays missing does."""
        self.cut_short = False
        """It has had its turn, and there is more to do."""
        self.awaits_finality = False
        self._until = time.monotonic() + _TURN_SECONDS
        self._groups: dict[tuple[Decoder, ...], ChainDecoders] = {}
        self._ready: list[DecodedBlock] = []
        self._sent: list[tuple[int, int, int]] = []

    @property
    def wanted(self) -> list[Span]:
        return united(span for spans in self.unsent.values() for span in spans)

    def going(self) -> bool:
        """Whether a source may ask its node for more."""
        self.cut_short |= time.monotonic() > self._until
        return not self.cut_short

    def needs_hash(self, decoder: Decoder, height: int) -> bool:
        """Where a search finds nothing, only the hash shows that earlier rows there may stay."""
        return bool(scalar(self.connection, _ON_RECORD, [self.chain_id, height, decoder.id]))

    def compiled(self, *decoders: Decoder) -> ChainDecoders:
        if decoders not in self._groups:
            self._groups[decoders] = ChainDecoders([self.editions[d] for d in decoders])
        return self._groups[decoders]

    def decode(self, block: SourceBlock, decoders: Sequence[Decoder]) -> list[DecodedBlock]:
        version = max(decoder.version or 0 for decoder in decoders)
        compiled, copy_id = self.compiled(*decoders), random.getrandbits(64)
        return decode_alone(block.header, block.transactions, compiled, version, copy_id)

    def lacking(self, header: RawBlock) -> list[Decoder]:
        """Those that miss a height which the block speaks for."""
        first, last = spoken_for(header)
        return [
            d for d, own in self.unsent.items() if any(a <= last and first <= b for a, b in own)
        ]

    def put(self, parts: Sequence[DecodedBlock], decoders: Sequence[Decoder]) -> None:
        """One block's parts. They go out with the next `flush`."""
        self._ready += parts
        if not parts[0].whole:
            self.trouble = self.trouble or f"block {parts[0].height} cannot be decoded whole"
            return
        for decoder in decoders:
            self.unsent[decoder] = without(self.unsent[decoder], [spoken_for(parts[0])])

    async def flush(self) -> None:
        """Waits for the writer to store those of the flush before, so that it is never idle."""
        ready, self._ready, earlier = self._ready, [], self._sent
        asked = [self.chain_id, [part.height for part in ready]]
        revisions: dict[int, int] = dict(self.connection.execute(_REVISIONS, asked).fetchall())
        for part in ready:
            part.revision = revisions.get(part.height, 0)
        self._publisher.deliver([(topics.decoded_topic(self.chain_id), part) for part in ready])
        blocks = [part for part in ready if not part.part]
        metrics.DECODED_HISTORY.labels(chain_name(self.chain_id)).inc(len(blocks))
        self._sent = [(run.id, run.edition, b.height) for b in blocks for run in b.decoders]
        await self._wait_for(earlier)

    async def _wait_for(self, sent: list[tuple[int, int, int]]) -> None:
        patience, names = Patience(), ("decoders", "editions", "heights")
        asked = dict(zip(names, map(list, zip(*sent, strict=True)), strict=False))
        self.tick()
        while sent and (
            left := scalar(self.connection, _UNWRITTEN, asked | {"chain": self.chain_id})
        ):
            await patience.wait(left, "decoded rows have not come; is the writer running?")
            self.tick()


def spoken_for(block: RawBlock | DecodedBlock) -> Span:
    return Span(min(block.parent + 1, block.height), block.height)


def as_search(parts: Sequence[DecodedBlock], first: int) -> Sequence[DecodedBlock]:
    """Makes a block speak for the heights from `first`, at which the node's index has nothing."""
    for part in parts:
        part.parent, part.by_address, part.searched = max(first - 1, 0), True, True
    return parts
