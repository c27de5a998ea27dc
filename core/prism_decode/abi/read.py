"""Reads an ABI, in any form that users have it, and compiles its events."""

import json
import re
from dataclasses import dataclass, field, replace
from typing import Any

from prism_decode.abi.declared import TOO_MUCH, AbiEvent, Checker, Json, quoted
from prism_decode.abi.event import EventReader
from prism_decode.abi.files import event_entries, proxy_note
from prism_decode.decoders.layout import (
    MAX_LAYOUTS,
    TOO_MANY,
    BadInterface,
    Layout,
    OverLimit,
    require_readable,
)

MAX_SOURCE_BYTES = 512 * 1024
"""It has to fit one Kafka record."""

_IDENTIFIER = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]*+")


@dataclass(frozen=True)
class Abi:
    layouts: tuple[Layout, ...]
    """Those with a fault come last, and are not in the source."""
    anonymous: frozenset[int]
    """Places in `layouts`."""
    source: list[Any] = field(hash=False, repr=False)
    """The events alone, as a bare JSON array that reads as the same ABI."""
    readers: tuple[EventReader, ...] = field(compare=False, repr=False)
    """One for each layout of the source."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    """What the user should know about the file, in sentences."""


def read_abi(document: Any, partial: bool = False) -> Abi:
    """Takes parsed JSON or text, and raises nothing but BadInterface."""
    checker, note = Checker(), proxy_note(document)
    distinct: dict[object, AbiEvent] = {}
    faulty: list[Layout] = []
    for place, entry in event_entries(document):
        try:
            event = _from_file(checker, entry, place)
        except OverLimit:
            raise
        except BadInterface as fault:
            faulty.append(Layout("evt", checker.name(entry, place), "", (), fault=str(fault)))
        else:
            # No log tells apart two that differ only in their inputs' names, so the first stands.
            indexed = tuple(each.indexed for each in event.inputs)
            distinct.setdefault((event.signature, indexed, event.anonymous), event)
        if len(distinct) + len(faulty) > MAX_LAYOUTS:
            raise BadInterface(TOO_MANY)
    if not distinct and not faulty:
        raise BadInterface("the ABI declares no event" + (f". {note}" if note else ""))
    abi = _compiled(list(distinct.values()))
    if len(json.dumps(abi.source, separators=(",", ":"))) > MAX_SOURCE_BYTES:
        raise BadInterface(TOO_MUCH)
    abi = replace(abi, layouts=(*abi.layouts, *faulty), notes=(note,) if note else ())
    if not partial:
        require_readable(abi.layouts)
    return abi


def open_abi(source: list[Any]) -> Abi:
    """Takes each event as it was stored, so that an edition always gives the same rows."""
    checker = Checker()
    return _compiled([checker.event(entry, place) for place, entry in event_entries(source)])


def _from_file(checker: Checker, entry: Json, place: str) -> AbiEvent:
    event = checker.event(entry, place)
    if not event.anonymous and not _IDENTIFIER.fullmatch(event.name):
        raise BadInterface(
            f"{place}: the event's name {quoted(event.name)} is no identifier, so no log would "
            "match it; write it as the contract does"
        )
    return event._replace(any_length=True)


def _compiled(events: list[AbiEvent]) -> Abi:
    readers = tuple(map(EventReader, events))
    anonymous = frozenset(place for place, event in enumerate(events) if event.anonymous)
    source = [event.to_json() for event in events]
    return Abi(tuple(reader.layout for reader in readers), anonymous, source, readers)
