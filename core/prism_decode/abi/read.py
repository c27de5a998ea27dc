"""Reads an ABI, in any form that users have it, and compiles its events."""

import json
from dataclasses import dataclass, field
from typing import Any

from prism_decode.abi.declared import TOO_MUCH, AbiEvent, Checker
from prism_decode.abi.event import EventReader
from prism_decode.abi.files import event_entries
from prism_decode.decoders.layout import MAX_LAYOUTS, TOO_MANY, BadInterface, Layout

MAX_SOURCE_BYTES = 512 * 1024
"""It has to fit one Kafka record."""


@dataclass(frozen=True)
class Abi:
    layouts: tuple[Layout, ...]
    anonymous: frozenset[int]
    """Places in `layouts`."""
    source: list[Any] = field(hash=False, repr=False)
    """The events alone, as a bare JSON array that reads as the same ABI."""
    readers: tuple[EventReader, ...] = field(compare=False, repr=False)
    """One for each layout."""


def read_abi(document: Any) -> Abi:
    """Takes parsed JSON or text, and raises nothing but BadInterface."""
    checker = Checker()
    distinct: dict[object, AbiEvent] = {}
    for place, entry in event_entries(document):
        event = checker.event(entry, place)
        # No log tells apart two that differ only in their inputs' names, so the first stands.
        indexed = tuple(each.indexed for each in event.inputs)
        distinct.setdefault((event.signature, indexed, event.anonymous), event)
        if len(distinct) > MAX_LAYOUTS:
            raise BadInterface(TOO_MANY)
    if not (events := list(distinct.values())):
        raise BadInterface("the ABI declares no event")
    source = [event.to_json() for event in events]
    if len(json.dumps(source, separators=(",", ":"))) > MAX_SOURCE_BYTES:
        raise BadInterface(TOO_MUCH)
    readers = tuple(map(EventReader, events))
    anonymous = frozenset(place for place, event in enumerate(events) if event.anonymous)
    return Abi(tuple(reader.layout for reader in readers), anonymous, source, readers)
