"""What sources, repair and the journal tell the ledger. Only `changes.apply` acts on it."""

import time
from dataclasses import dataclass, field

from prism_core.pb.pipeline_pb2 import OrphanReport, RawBlock, RefetchRequest
from prism_ingest.gaps import Gap
from prism_nodes.block import SourceBlock

MISSED = "not received from the stream; being fetched"


@dataclass(frozen=True)
class Missing:
    """The node has a block here that the stream did not deliver."""

    height: int
    reason: str = MISSED


@dataclass(frozen=True)
class Final:
    """Finality has reached this height. Only with a hash does that make a block final."""

    height: int
    hash: str = ""


@dataclass(frozen=True)
class NoFinality:
    """The node names no finalized block."""


@dataclass(frozen=True)
class Rooted:
    """The finalized chain has a block in this slot, and the stream does not say which."""

    height: int


@dataclass(frozen=True)
class Tip:
    height: int
    may_fall: bool = False
    heard_at: float = field(default_factory=time.monotonic, compare=False)


@dataclass(frozen=True)
class Short:
    """A block that was given without counts has got one more transaction."""

    header: RawBlock
    most_votes: int


@dataclass(frozen=True)
class Reorg:
    """The node's chain ends at `tip`, and has left these blocks, given as hashes by height."""

    tip: int
    orphans: dict[int, str]


@dataclass(frozen=True)
class Counting:
    """Whether the stream can show that a block is whole."""

    works: bool


@dataclass(frozen=True)
class Genesis:
    hash: str


@dataclass(frozen=True)
class Deferred:
    """Repair could not get these heights, and says when it tries again."""

    gap: Gap


@dataclass(frozen=True)
class AcceptedGap:
    """Nobody needs these heights: they are skipped, or an operator gave up on them."""

    first: int
    last: int


@dataclass(frozen=True)
class Replacement:
    """The writer's doubt, with the finalized block at its height if there is one to be had."""

    doubt: OrphanReport
    block: SourceBlock | None


Finality = Final | Rooted
Progress = Finality | NoFinality | Tip | Counting | Genesis
"""Never worth making a source wait: it can be saved with the next block."""

Event = (
    SourceBlock
    | Missing
    | Short
    | Reorg
    | Deferred
    | AcceptedGap
    | Replacement
    | RefetchRequest
    | Progress
)
