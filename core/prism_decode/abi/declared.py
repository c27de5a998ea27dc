"""An event as an ABI's JSON declares it, checked and cut down to what decoding needs."""

import re
from typing import Any, NamedTuple

from prism_decode.abi.words import canonical, is_elementary
from prism_decode.decoders.layout import MAX_FIELDS, MAX_NESTING, BadInterface, OverLimit

MAX_TOPICS = 4
TOO_DEEP = f"types are nested more than {MAX_NESTING} deep"
TOO_MUCH = "the events are too many or too large: leave out those that you do not need"

_ROOM, _EACH = 2_000_000, 50
_TYPE = re.compile(r"([^\[]++)((?:\[[0-9]{0,78}\])*+)")

Json = dict[str, Any]


def quoted(name: str) -> str:
    return repr(name[:60])


class Input(NamedTuple):
    name: str
    base: str
    """An elementary type, or "tuple"."""
    lengths: tuple[int | None, ...]
    """Of the arrays around the base, innermost first. A dynamic one has None."""
    members: tuple["Input", ...]
    indexed: bool

    @property
    def _brackets(self) -> str:
        return "".join("[]" if length is None else f"[{length}]" for length in self.lengths)

    @property
    def signature(self) -> str:
        return (_listed(self.members) if self.base == "tuple" else self.base) + self._brackets

    def to_json(self) -> Json:
        entry: Json = {"name": self.name, "type": self.base + self._brackets}
        if self.base == "tuple":
            entry["components"] = [member.to_json() for member in self.members]
        return entry | {"indexed": True} if self.indexed else entry


class AbiEvent(NamedTuple):
    name: str
    inputs: tuple[Input, ...]
    anonymous: bool
    any_length: bool
    """Whether a log gives a row when its data is longer or shorter than fixed inputs take."""

    @property
    def signature(self) -> str:
        return self.name + _listed(self.inputs)

    def to_json(self) -> Json:
        inputs = [each.to_json() for each in self.inputs]
        entry: Json = {"type": "event", "name": self.name, "inputs": inputs}
        flags = {"anonymous": self.anonymous, "anyLength": self.any_length}
        return entry | {key: True for key, flag in flags.items() if flag}


def _listed(inputs: tuple[Input, ...]) -> str:
    return f"({','.join(each.signature for each in inputs)})"


class Checker:
    """For one file. It counts all that it reads, since a struct that is written once can stand
    for billions of members."""

    def __init__(self) -> None:
        self._room = _ROOM

    def name(self, entry: Json, place: str) -> str:
        if not (name := self._text(entry, "name", place)):
            raise BadInterface(f"{place}: an event has no name")
        return name

    def event(self, entry: Json, place: str) -> AbiEvent:
        name = self.name(entry, place)
        place = f"{place}, event {quoted(name)}"
        inputs = self._inputs(entry.get("inputs", []), place, 0)
        anonymous = _flag(entry, "anonymous", place)
        if sum(each.indexed for each in inputs) > (most := MAX_TOPICS - (not anonymous)):
            raise BadInterface(f"{place}: more than {most} inputs are indexed")
        return AbiEvent(name, inputs, anonymous, entry.get("anyLength") is True)

    def _inputs(self, given: object, place: str, depth: int) -> tuple[Input, ...]:
        what = "components" if depth else "inputs"
        if not isinstance(given, list):
            raise BadInterface(f"{place}: its {what} must be a list")
        if len(given) > MAX_FIELDS:
            raise BadInterface(f"{place}: it has more than {MAX_FIELDS} {what}")
        return tuple(self._input(each, place, n, depth) for n, each in enumerate(given, 1))

    def _input(self, given: object, outer: str, number: int, depth: int) -> Input:
        what = f"{outer}, {'member' if depth else 'input'}"
        if not isinstance(given, dict):
            raise BadInterface(f"{what} {number}: it must be an object")
        name = self._text(given, "name", f"{what} {number}")
        place = f"{what} {quoted(name) if name else number}"
        spelt = self._text(given, "type", place)
        if spelt.count("[") > MAX_NESTING:
            raise BadInterface(f"{place}: {TOO_DEEP}")
        parts = _TYPE.fullmatch(spelt)
        if not parts or not ((base := canonical(parts[1])) == "tuple" or is_elementary(base)):
            raise BadInterface(f"{place}: {quoted(spelt)} is no ABI type")
        lengths = tuple(int(n) if n else None for n in re.findall(r"\[(\d*)", parts[2]))
        if (below := depth + len(lengths) + (base == "tuple")) > MAX_NESTING:
            raise BadInterface(f"{place}: {TOO_DEEP}")
        members = self._inputs(given.get("components"), place, below) if base == "tuple" else ()
        return Input(name, base, lengths, members, not depth and _flag(given, "indexed", place))

    def _text(self, given: Json, key: str, place: str) -> str:
        text = "" if given.get(key) is None else given[key]
        if not isinstance(text, str):
            raise BadInterface(f"{place}: its {key} must be a string")
        self._room -= _EACH + len(text)
        if self._room < 0:
            raise OverLimit(TOO_MUCH)
        try:
            text.encode()
        except UnicodeError:
            raise BadInterface(f"{place}: its {key} {quoted(text)} is not Unicode") from None
        return text


def _flag(given: Json, key: str, place: str) -> bool:
    if given.get(key) not in (None, False, True):
        raise BadInterface(f"{place}: {key} must be true or false")
    return bool(given.get(key))
