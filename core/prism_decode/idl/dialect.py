"""How a program marks its calls and events, as far as its IDL says or its origin implies."""

import re
from hashlib import sha256
from typing import Any

from prism_decode.decoders.layout import BadInterface
from prism_decode.decoders.names import snake_case
from prism_decode.idl.checks import Json, is_count, quote

EVENT_TAG = bytes.fromhex("e445a52e51cb9a1d")
"""What `emit_cpi!` puts before an event."""

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_FUNCTION = re.compile(r"[A-Za-z_][A-Za-z0-9_ -]*+")
_CARRIER = re.compile(r"(log|emit)(_(events?|cpi|data))?|events?(_log)?")
_DISCRIMINANTS = {"u8": 1, "u16": 2, "u32": 4, "u64": 8}
_HOW = '`"discriminant": {"type": "u8", "value": N}`'
_ASSUMED = (
    "The IDL gives no discriminators, so Anchor's are assumed. If the program is not Anchor's, "
    f"no call will match: give each instruction {_HOW} or, if they are numbered from 0 in the "
    'order of the file, add `"metadata": {"origin": "shank"}`'
)


class Dialect:
    """A wrong hash matches nothing, but a wrong index gives wrong rows, so none is guessed."""

    def __init__(self, instructions: list[Json], origin: str) -> None:
        self._origin = origin.strip().lower()
        self._unmarked = not any(map(is_marked, instructions))
        indexed = any(entry.get("discriminant") is not None for entry in instructions)
        self.is_anchor = self._origin in ("", "anchor") and not indexed
        self.notes = [_ASSUMED] if instructions and self._unmarked and not origin else []

    def of_call(self, entry: Json, index: int, place: str) -> list[int]:
        if is_marked(entry):
            return _given(entry, place)
        if self.is_anchor:
            return _hashed(f"global:{_function(entry['name'])}")
        if self._origin == "shank" and self._unmarked and index < 256:
            return [index]
        raise BadInterface(
            f"{place}: the program is not Anchor's, and the IDL does not say which bytes begin "
            f"this instruction; add {_HOW}"
        )

    def omits_accounts(self, entry: Json) -> bool:
        """Shank did so by default until 2023, when it also renamed `optional`."""
        older = any(account.get("optional") for account in entry.get("accounts") or ())
        by_default = self._origin == "shank" and older and not entry.get("defaultOptionalAccounts")
        return by_default or entry.get("legacyOptionalAccountsStrategy") is True

    def of_event(self, entry: Json, place: str) -> list[int]:
        return _given(entry, place) if is_marked(entry) else _hashed(f"event:{entry['name']}")

    def require_hashable(self, entry: Json, is_event: bool, place: str) -> None:
        name = entry["name"]
        plain = name.isidentifier() if is_event else _FUNCTION.fullmatch(name)
        if self.is_anchor and not is_marked(entry) and not plain:
            raise BadInterface(
                f"{place}: its name is no identifier, so nothing would match it; write it as the "
                "program does, or give its discriminator"
            )


def is_marked(entry: Json) -> bool:
    return entry.get("discriminator") is not None or entry.get("discriminant") is not None


def is_tag(call: Json) -> bool:
    """Whether an instruction only stands for `emit_cpi!`, whose calls are events."""
    start = bytes(call["discriminator"])
    return start == EVENT_TAG or (bool(start) and EVENT_TAG.startswith(start) and _logs(call))


def mark_carriers(calls: list[Json]) -> None:
    """Finds those that a program calls on itself with an event as the data, as ORE does `log`."""
    starts = [bytes(call["discriminator"]) for call in calls]
    for call, start in zip(calls, starts, strict=True):
        bare = [arg["type"] for arg in call.get("args", ())] in ([], ["restBytes"])
        if bare and _logs(call) and sum(other.startswith(start) for other in starts) == 1:
            call["carriesEvents"] = True


def holds_discriminator(field: Any) -> bool:
    """Steel writes an event's struct as it lies in memory, so its first field is the mark."""
    name = field.get("name") if isinstance(field, dict) else None
    return isinstance(name, str) and snake_case(name) in ("disc", "discriminator", "discriminant")


def event_notes(unmarked: list[str], events: list[Json], calls: list[Json]) -> list[str]:
    """For a program that is not Anchor's, since an IDL does not say how events are sent."""
    notes = []
    if unmarked:
        some = ", ".join(map(quote, unmarked[:10])) + ", …" * (len(unmarked) > 10)
        notes.append(f"These events get no table, as the IDL gives no discriminator: {some}")
    if events:
        carriers = [quote(call["name"]) for call in calls if call.get("carriesEvents")]
        ways = " or ".join([*carriers[:10], "Anchor's event tag"])
        notes.append(
            f"Events are read from `Program data:` lines, and where the program calls itself with "
            f"{ways}. Any that it sends in another way are not seen"
        )
    return notes


def _logs(call: Json) -> bool:
    return "unreadable" not in call and _CARRIER.fullmatch(snake_case(call["name"])) is not None


def _hashed(preimage: str) -> list[int]:
    return list(sha256(preimage.encode()).digest()[:8])


def _function(name: str) -> str:
    """The Rust name behind a legacy one, as Anchor's client finds it: a digit starts no word."""
    return re.sub(r"[^A-Za-z0-9]+", "_", _WORD_START.sub("_", name[:1000])).strip("_").lower()


def _given(entry: Json, place: str) -> list[int]:
    given = entry.get("discriminator")
    match entry["discriminant"] if given is None else given:
        case list(found) if all(is_count(byte, 256) for byte in found):
            return found[:]
        case {"type": str(kind), "value": value} if kind in _DISCRIMINANTS:
            if not is_count(value, 256 ** _DISCRIMINANTS[kind]):
                raise BadInterface(f"{place}: its discriminant is not a {kind}")
            return list(value.to_bytes(_DISCRIMINANTS[kind], "little"))
    raise BadInterface(f"{place}: its discriminator must be a list of bytes, or {_HOW}")
