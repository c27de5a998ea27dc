"""What a hub needs of the tables behind a stream."""

import re
from collections.abc import Set
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from prism_api.database import Database, Row

WHOLE = 10**12


class Position(NamedTuple):
    """It depends on the tables alone, so it holds on any replica, for any filter."""

    sequence: int
    place: int = WHOLE
    """Among the messages that share a sequence, as those of one block do."""

    @property
    def last_whole(self) -> int:
        return self.sequence - (self.place < WHOLE)


@dataclass(eq=False)
class Message:
    position: Position
    name: str
    row: Row


class Head(NamedTuple):
    latest: int
    notices: Set[bytes] = frozenset()
    """Frames with no position. Each goes to whoever is connected when it first appears."""
    warning: bytes = b""
    """A frame to send with each keep-alive."""


class Batch(NamedTuple):
    messages: list[Message]
    reached: int
    """No other message up to this sequence is wanted."""
    expired_through: int
    """Read after the messages, so that a drop during that read is not missed."""
    expired_data: str = "{}"


class Interest(Protocol):
    def wants(self, message: Message) -> bool: ...


Wanted_contra = TypeVar("Wanted_contra", bound=Interest, contravariant=True)


class Source(Protocol[Wanted_contra]):
    """Its rows must commit in the order of their sequence, so that a position passes none."""

    poll_seconds: float
    drops_slow_clients: bool
    """Otherwise such a client falls back to a replay."""
    away_warning: bytes
    """In place of the head's, while PostgreSQL is away."""

    async def head(self, db: Database) -> Head: ...

    async def read(
        self, db: Database, interests: Set[Wanted_contra], after: int, through: int
    ) -> Batch:
        """The next few messages, with at least those that any of the interests wants."""

    def id_of(self, position: Position) -> str: ...

    def data_of(self, message: Message) -> str: ...


def frame(name: str, data: str, event_id: str = "") -> bytes:
    # JSON escapes CR and LF. Some clients wrongly end a line at these three as well.
    data = re.sub("[\x85\u2028\u2029]", lambda c: f"\\u{ord(c[0]):04x}", data)
    id_line = event_id and f"id: {event_id}\n"
    return f"event: {name}\n{id_line}data: {data}\n\n".encode()
