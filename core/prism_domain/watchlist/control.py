"""The control topic: the rules by which blocks are decoded, and their versions."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from fractions import Fraction

from google.protobuf.message import DecodeError

from prism_core import topics
from prism_core.errors import FatalError
from prism_core.pb.pipeline_pb2 import ControlRecord, Lookback, RawBlock
from prism_decode.rulebook import Rulebook
from prism_decode.rules import Rules
from prism_runtime.clock import now_us
from prism_runtime.kafka.clients import Publisher, held_offsets, reader, scan
from prism_runtime.settings import Settings

_SETTINGS = {
    "large_transfer_lamports": "large_transfer_sol",
    "evm_large_transfer_wei": "evm_large_transfer",
    "watch_addresses": "watch_addresses",
    "index_scope": "index_scope",
    "balance_changes": "balance_changes",
}
_RESTORE = "`prism migrate` on new topics restores it from the tables; see docs/operations.md"

log = logging.getLogger(__name__)


def rules_from(settings: Settings) -> Rules:
    watched = settings.watch_addresses
    return Rules(
        large_transfer_lamports=int(Fraction(settings.large_transfer_sol) * 10**9),
        evm_large_transfer_wei=int(Fraction(settings.evm_large_transfer) * 10**18),
        watch_addresses=frozenset(watched.split(",") if watched else ()),
        index_scope=settings.index_scope or "",
        balance_changes=settings.balance_changes,
    )


def overridden(rules: Rules, settings: Settings) -> Rules:
    """These rules, with whichever of them the environment sets itself."""
    own = rules_from(settings)
    given = [field for field, name in _SETTINGS.items() if name in settings.model_fields_set]
    return replace(rules, **{field: getattr(own, field) for field in given})


def control_end(settings: Settings) -> int:
    """The latest version."""
    with closing(reader(settings)) as consumer:
        return held_offsets(consumer, topics.CONTROL.name(settings.topic_prefix))[0].stop


def control_records(settings: Settings, after: int) -> Iterator[ControlRecord]:
    """Those that follow a version, in order. No record can be passed over, so none is."""
    name, expected = topics.CONTROL.name(settings.topic_prefix), after
    end = control_end(settings)
    for batch in scan(settings, name, {0: range(after, end)}) if after < end else ():
        for message in batch:
            if message.offset() != expected:
                raise FatalError(f"{name} has lost offset {expected}; {_RESTORE}")
            try:
                yield ControlRecord.FromString(message.value() or b"")
            except DecodeError:
                raise FatalError(f"{name} offset {expected} is not a ControlRecord") from None
            expected += 1
    if expected < end:
        raise FatalError(f"{name} has lost offset {expected}; {_RESTORE}")


def append(publisher: Publisher, record: ControlRecord) -> None:
    publisher.send(topics.CONTROL, record.WhichOneof("change") or "", record.SerializeToString())


class ControlLog:
    """The rulebook, kept up with the topic. Any call raises KafkaException while Kafka is away."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._name = topics.CONTROL.name(settings.topic_prefix)
        self.book = Rulebook()

    def read(self) -> Rulebook:
        for record in control_records(self._settings, len(self.book)):
            try:
                self.book.add(record)
            except ValueError as error:
                raise FatalError(
                    f"{self._name} offset {len(self.book)} cannot be read: {error}; upgrade Prism"
                ) from None
        return self.book

    def in_force(self) -> Rules:
        """As last read. Before any refractor has run, the environment's, with no version."""
        return self.book.in_force or rules_from(self._settings)

    def rules_for(self, block: RawBlock) -> Rules:
        return self.at(block.rules_version) if block.rules_version else self.in_force()

    def at(self, version: int) -> Rules:
        if version > len(self.book) and version > len(self.read()):
            raise FatalError(
                f"a block names rules version {version}, and {self._name} ends at "
                f"{len(self.book)}; {_RESTORE}"
            )
        return self.book.at(version) if self.book.first else self.in_force()

    def announce(self, publisher: Publisher) -> Rules:
        """Puts the environment's rules in force, unless they are."""
        own = rules_from(self._settings)
        if self.read().in_force != own:
            self._append(publisher, ControlRecord(configuration=own.configuration))
            log.info("the rules are now at version %d", len(self.book))
        return self.in_force()

    def for_history(self, publisher: Publisher, rules: Rules, at_least: int = 0) -> Rules:
        """A version of these rules that outranks those in force, and keeps former wallets too."""
        if self.book.in_force is None:
            return rules
        while True:
            if found := self.book.for_history(rules, at_least):
                return found
            lookback = Lookback(configuration=rules.configuration)
            self._append(publisher, ControlRecord(lookback=lookback))

    def _append(self, publisher: Publisher, record: ControlRecord) -> None:
        record.created_at_us = now_us()
        append(publisher, record)
        publisher.flush()
        self.read()
