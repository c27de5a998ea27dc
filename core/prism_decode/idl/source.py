"""Reduces an IDL of either format to what decoding needs, in the format of Anchor 0.30."""

import re
from hashlib import sha256
from typing import Any

from solders.pubkey import Pubkey

from prism_decode.decoders.layout import MAX_LAYOUTS, MAX_NESTING, TOO_MANY, BadInterface
from prism_decode.idl.checks import Budget, Json, is_count, listed, name_of, quote
from prism_decode.idl.spelling import Speller

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_DISCRIMINANTS = {"u8": 1, "u16": 2, "u32": 4, "u64": 8}


def to_source(document: Any) -> Json:
    """What it returns has been checked for shape, and comes through it again unchanged."""
    if not isinstance(document, dict) or not isinstance(document.get("instructions"), list):
        raise BadInterface("not an Anchor IDL: it has no list of `instructions`")
    if len(document["instructions"]) + len(listed(document, "events", "the IDL")) > MAX_LAYOUTS:
        raise BadInterface(TOO_MANY)
    speller = Speller(document)
    instructions = [
        _instruction(entry, name_of(entry, f"instruction {number}"), speller)
        for number, entry in enumerate(document["instructions"], 1)
    ]
    events = [
        _event(entry, name_of(entry, f"event {number}"), speller)
        for number, entry in enumerate(listed(document, "events", "the IDL"), 1)
    ]
    if not instructions and not events:
        raise BadInterface("the IDL has no instructions and no events")
    types = {entry["name"]: entry for entry in speller.definitions()}
    for event in events:
        # A legacy event may share its name with a type. Only then do its fields stay inline.
        if "fields" in event and event["name"] not in types:
            body = {"kind": "struct", "fields": event.pop("fields")}
            types[event["name"]] = {"name": event["name"], "type": body}
    metadata = document["metadata"] if isinstance(document.get("metadata"), dict) else {}
    labels = {key: _label(metadata.get(key) or document.get(key)) for key in ("name", "version")}
    return {
        "address": _address(document.get("address")) or _address(metadata.get("address")),
        "metadata": labels | {"spec": "0.1.0"},
        "instructions": instructions,
        "events": events,
        "types": [types[name] for name in sorted(types)],
    }


def _label(value: Any) -> str:
    return value[:60] if isinstance(value, str) and value[:60].isprintable() else ""


def _address(value: Any) -> str:
    """Old files hold placeholders, and the user can name the program instead."""
    try:
        return str(Pubkey.from_string(_label(value)))
    except ValueError:
        return ""


def _instruction(entry: Json, name: str, speller: Speller) -> Json:
    place = f"instruction {quote(name)}"
    return {
        "name": name,
        "discriminator": _discriminator(entry, f"global:{_function(name)}", speller.budget, place),
        "accounts": _accounts(entry, speller.budget, place, 0),
        "args": speller.fields(entry, "args", place),
    }


def _function(name: str) -> str:
    """The Rust name behind a legacy one, as Anchor's client finds it: a digit starts no word."""
    return re.sub(r"[^A-Za-z0-9]+", "_", _WORD_START.sub("_", name[:1000])).strip("_").lower()


def _event(entry: Json, name: str, speller: Speller) -> Json:
    place = f"event {quote(name)}"
    discriminator = _discriminator(entry, f"event:{name}", speller.budget, place)
    if entry.get("fields") is None:
        return {"name": speller.use(name, place), "discriminator": discriminator}
    fields = speller.fields(entry, "fields", place)
    return {"name": name, "discriminator": discriminator, "fields": fields}


def _discriminator(entry: Json, preimage: str, budget: Budget, place: str) -> list[int]:
    match entry.get("discriminator"), entry.get("discriminant"):
        case None, None:
            found = list(sha256(preimage.encode()).digest()[:8])
        case None, {"type": str(kind), "value": value} if kind in _DISCRIMINANTS:  # Shank's
            if not is_count(value, 256 ** _DISCRIMINANTS[kind]):
                raise BadInterface(f"{place}: its discriminant is not a {kind}")
            found = list(value.to_bytes(_DISCRIMINANTS[kind], "little"))
        case list(given), _ if all(is_count(byte, 256) for byte in given):
            found = given[:]
        case _:
            raise BadInterface(f"{place}: its discriminator must be a list of bytes")
    budget.spend(1 + len(found), place)
    return found


def _accounts(owner: Json, budget: Budget, place: str, depth: int) -> list[Json]:
    if depth > MAX_NESTING:
        raise BadInterface(f"{place}: accounts are nested more than {MAX_NESTING} deep")
    entries = listed(owner, "accounts", place)
    budget.spend(len(entries), place)
    found: list[Json] = []
    for number, entry in enumerate(entries, 1):
        found.append({"name": name_of(entry, f"{place}, account {number}")})
        if entry.get("accounts") is not None:
            found[-1]["accounts"] = _accounts(entry, budget, place, depth + 1)
    return found
