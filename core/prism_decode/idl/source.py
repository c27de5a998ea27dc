"""Reduces an IDL to what decoding needs, in the format of Anchor 0.30 and a few keys more.

| Key of an instruction or event | |
|---|---|
| `fieldsAt` | Where its fields begin, if not right after the discriminator |
| `dataLength` | The only length of data that it matches |
| `carriesEvents` | The program calls it on itself, with an event after the discriminator |
| `legacyOptionalAccountsStrategy` | Shank's: a call leaves absent accounts out |
| `unreadable` | Why it cannot be read. It stays, so that its calls are not taken for another's. |
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from solders.pubkey import Pubkey

from prism_decode.decoders.layout import MAX_LAYOUTS, TOO_MANY, BadInterface, OverLimit
from prism_decode.idl.accounts import spell_accounts
from prism_decode.idl.checks import Json, is_count, listed, name_of, printable, quote
from prism_decode.idl.dialect import (
    Dialect,
    event_notes,
    holds_discriminator,
    is_marked,
    is_tag,
    mark_carriers,
)
from prism_decode.idl.spelling import Speller


class Source(NamedTuple):
    json: Json
    """It has been checked for shape, and reads the same when it comes through again."""
    notes: list[str]


def to_source(document: Any) -> Source:
    if not isinstance(document, dict) or not isinstance(document.get("instructions"), list):
        raise BadInterface("not an Anchor IDL: it has no list of `instructions`")
    if len(document["instructions"]) + len(listed(document, "events", "the IDL")) > MAX_LAYOUTS:
        raise BadInterface(TOO_MANY)
    given_calls, given_events = _named(document, "instruction"), _named(document, "event")
    metadata = document["metadata"] if isinstance(document.get("metadata"), dict) else {}
    speller, dialect = Speller(document), Dialect(given_calls, _label(metadata.get("origin")))
    calls = [_instruction(entry, n, dialect, speller) for n, entry in enumerate(given_calls)]
    events = [
        _event(e, dialect, speller) for e in given_events if dialect.is_anchor or is_marked(e)
    ]
    notes = dialect.notes
    if not dialect.is_anchor:
        tags = [quote(call["name"]) for call in calls if is_tag(call)]
        notes += [f"{name} gets no table, since its calls are read as events" for name in tags[:1]]
        calls = [call for call in calls if not is_tag(call)]
        mark_carriers(calls)
        unmarked = [entry["name"] for entry in given_events if not is_marked(entry)]
        notes += event_notes(unmarked, events, calls)
    if not calls and not events:
        raise BadInterface(". ".join(["the IDL has no instructions and no events", *notes]))
    types = speller.definitions()
    calls, events = _settled(calls, speller), _settled(events, speller)
    for event in events:
        # A legacy event may share its name with a type. Only then do its fields stay inline.
        if "fields" in event and event["name"] not in types:
            body = {"kind": "struct", "fields": event.pop("fields")}
            types[event["name"]] = {"name": event["name"], "type": body}
    labels = {key: _label(metadata.get(key) or document.get(key)) for key in ("name", "version")}
    source = {
        "address": _address(document.get("address")) or _address(metadata.get("address")),
        "metadata": labels | {"spec": "0.1.0"},
        "instructions": calls,
        "events": events,
        "types": [types[name] for name in sorted(types)],
    }
    return Source(source, notes)


def _named(document: Json, what: str) -> list[Json]:
    entries = listed(document, f"{what}s", "the IDL")
    for number, entry in enumerate(entries, 1):
        name_of(entry, f"{what} {number}")
    return entries


def _label(value: Any) -> str:
    return value[:60] if isinstance(value, str) and value[:60].isprintable() else ""


def _address(value: Any) -> str:
    """Old files hold placeholders, and the user can name the program instead."""
    try:
        return str(Pubkey.from_string(_label(value)))
    except ValueError:
        return ""


def _instruction(entry: Json, index: int, dialect: Dialect, speller: Speller) -> Json:
    place = f"instruction {quote(entry['name'])}"
    found = _begun(entry, dialect.of_call(entry, index, place), speller, place)
    with _reading(found, speller):
        dialect.require_hashable(entry, False, place)
        found["accounts"] = spell_accounts(entry, speller.budget, place)
        found["args"] = speller.fields(entry, "args", place)
        if dialect.omits_accounts(entry):
            found["legacyOptionalAccountsStrategy"] = True
    if entry.get("carriesEvents") is True:
        found["carriesEvents"] = True
    return found


def _event(entry: Json, dialect: Dialect, speller: Speller) -> Json:
    place = f"event {quote(entry['name'])}"
    found = _begun(entry, dialect.of_event(entry, place), speller, place)
    with _reading(found, speller):
        dialect.require_hashable(entry, True, place)
        if entry.get("fields") is None:
            owner = speller.declared[speller.use(entry["name"], place)]["type"]
        else:
            found["fields"], owner = speller.fields(entry, "fields", place), entry
        match owner:
            case {"fields": [first, *_]} if not dialect.is_anchor and holds_discriminator(first):
                found.setdefault("fieldsAt", 0)
    return found


def _begun(entry: Json, discriminator: list[int], speller: Speller, place: str) -> Json:
    speller.budget.spend(1 + len(discriminator), place)
    found = {"name": entry["name"], "discriminator": discriminator}
    found |= {
        key: entry[key] for key in ("fieldsAt", "dataLength") if is_count(entry.get(key), 2**32)
    }
    if cause := entry.get("unreadable"):
        found["unreadable"] = printable(cause)
    return found


@contextmanager
def _reading(found: Json, speller: Speller) -> Iterator[None]:
    """A fault inside one instruction or event is its own."""
    speller.user = id(found)
    try:
        yield
    except OverLimit:
        raise
    except BadInterface as fault:
        found.setdefault("unreadable", str(fault))


def _settled(entries: list[Json], speller: Speller) -> list[Json]:
    """Of one that cannot be read, only what tells it from the others is kept."""
    kept = "name", "discriminator", "dataLength", "carriesEvents"
    return [
        {key: entry[key] for key in kept if key in entry} | {"unreadable": fault}
        if (fault := entry.get("unreadable") or speller.faults.get(id(entry)))
        else entry
        for entry in entries
    ]
