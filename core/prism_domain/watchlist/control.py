"""The rules by which blocks are decoded: the environment's, and each version that was in force."""

import logging
import threading
from dataclasses import replace
from fractions import Fraction

from prism_core.errors import FatalError
from prism_core.pb.pipeline_pb2 import ControlRecord, Lookback, RawBlock, RulesSnapshot
from prism_decode.rulebook import Rulebook
from prism_decode.rules import Rules
from prism_domain.watchlist import snapshots
from prism_domain.watchlist.control_topic import RESTORE, ControlTopic, append
from prism_runtime.clock import now_us
from prism_runtime.kafka.clients import Publisher
from prism_runtime.settings import Settings

_SETTINGS = {
    "large_transfer_lamports": "large_transfer_sol",
    "evm_large_transfer_wei": "evm_large_transfer",
    "watch_addresses": "watch_addresses",
    "index_scope": "index_scope",
    "balance_changes": "balance_changes",
}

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


class ControlLog:
    """The rulebook, kept up with the topic. Any call raises KafkaException while Kafka is away."""

    def __init__(self, settings: Settings, saves_snapshots: bool = False) -> None:
        self._settings, self._topic = settings, ControlTopic(settings)
        self._saves_snapshots, self._reading = saves_snapshots, threading.Lock()
        self.book = Rulebook()

    def read(self) -> Rulebook:
        with self._reading:
            self._catch_up()
        return self.book

    def _catch_up(self) -> None:
        book, span, end = self.book, snapshots.SPAN, self._topic.end()
        saved = snapshots.read_snapshots(self._settings) if end - len(book) >= span else {}
        made = []
        while len(book) < end:
            after = len(book) - len(book) % span
            through = min(after + span, end)
            snapshot = saved.pop(len(book), None)
            try:
                if snapshot and snapshot.through == through and self._is_ours(snapshot):
                    book.restore(snapshot)
                    continue
                for record in self._topic.records(len(book), through):
                    book.add(record)
            except ValueError as error:
                where = f"{self._topic.name} offset {len(book)}"
                raise FatalError(f"{where} cannot be read: {error}; upgrade Prism") from None
            if self._saves_snapshots and not through % span and (snapshot := book.snapshot(after)):
                snapshots.seal(snapshot, record)
                made.append(snapshot)
        if made:
            snapshots.save_snapshots(self._settings, made)

    def _is_ours(self, snapshot: RulesSnapshot) -> bool:
        (last,) = self._topic.records(snapshot.through - 1, snapshot.through)
        return snapshots.is_sealed(snapshot, last)

    def in_force(self) -> Rules:
        """As last read. Before any refractor has run, the environment's, with no version."""
        return self.book.in_force or rules_from(self._settings)

    def rules_for(self, block: RawBlock) -> Rules:
        return self.at(block.rules_version) if block.rules_version else self.in_force()

    def at(self, version: int) -> Rules:
        if version > len(self.book) and version > len(self.read()):
            raise FatalError(
                f"a block names rules version {version}, and {self._topic.name} ends at "
                f"{len(self.book)}; {RESTORE}"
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
