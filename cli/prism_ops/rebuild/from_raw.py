"""Decodes the raw topics again under today's rules, and publishes what that changed."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from confluent_kafka import Message

from prism_core.pb.pipeline_pb2 import RawBlock
from prism_decode.chunks import read_chunk
from prism_decode.records import Record, Undecodable
from prism_decode.refract import Refractor
from prism_domain.store.readback import origin_of
from prism_domain.store.republish import Republisher, Stored
from prism_domain.watchlist.control import overridden
from prism_runtime.settings import Settings

Place = tuple[int, int]
"""A chain id and a height."""


class RawDecoder:
    def __init__(self, settings: Settings, republisher: Republisher) -> None:
        self._republisher, control = republisher, republisher.control
        self._rules = overridden(control.in_force(), settings)
        self._refractor = Refractor(
            lambda b: control.rules_for(b) if b.rules_version else self._rules
        )
        self._stored: dict[Place, Stored] = {}  # as before the swap, so that both passes agree
        self.newer: set[Place] = set()
        """The blocks that now have a later version than their raw copy."""

    def decode(self, messages: Iterable[Message]) -> Iterator[Record]:
        for message in messages:
            value = message.value() or b""
            with suppress(Undecodable):  # the refractor makes it a dead letter
                chunk = read_chunk(value)
                self._stamp(chunk.block)
                value = chunk.SerializeToString()
            yield from self._refractor.feed(value, origin_of(message))

    def restate(
        self,
        messages: Iterable[Message],
        latest: Mapping[Place, int],
        revisions: Mapping[Place, int],
    ) -> None:
        """Publishes the `latest` copy of some blocks under these revisions."""
        records: list[Record] = []
        for message in messages:
            with suppress(Undecodable):
                chunk = read_chunk(message.value() or b"")
                block = chunk.block
                place = block.chain_id, block.height
                if place in revisions and block.revision == latest.get(place, 0):
                    self._stamp(block)
                    block.revision = revisions[place]
                    records += self._refractor.feed(chunk.SerializeToString(), origin_of(message))
        self._republisher.publisher.deliver(records)

    def _stamp(self, block: RawBlock) -> None:
        place = block.chain_id, block.height
        if place not in self._stored:
            self._stored[place] = self._republisher.stored(block.chain_id, [block.height])[
                block.height
            ]
        stored = self._stored[place]
        before = block.rules_version
        if self._republisher.widen(block, stored, self._rules).version > before:
            self.newer.add(place)
