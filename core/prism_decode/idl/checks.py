"""Takes values out of a file that may hold anything, and says where it is wrong."""

from typing import Any, TypeVar

from prism_decode.decoders.layout import BadInterface, OverLimit

MAX_PARTS = 100_000
"""Types, fields and accounts that the tables use, with generics and aliases expanded."""

T = TypeVar("T")
Json = dict[str, Any]

_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "a string", int: "a number"}


class Budget:
    """Bounds the work that one file can cause."""

    def __init__(self) -> None:
        self._left = MAX_PARTS

    def spend(self, parts: int, place: str) -> None:
        self._left -= parts
        if self._left < 0:
            raise OverLimit(f"{place}: the IDL expands to more than {MAX_PARTS:,} parts")


def quote(name: str) -> str:
    return repr(name[:60])


def printable(cause: Any) -> str:
    """A source holds the causes of its faults, but so may any file."""
    plain = isinstance(cause, str) and len(cause) < 1000 and cause.isprintable()
    return cause if plain else "it is marked as unreadable"


def expect(value: Any, kind: type[T], what: str, place: str) -> T:
    if not isinstance(value, kind):
        raise BadInterface(f"{place}: {what} must be {_KINDS[kind]}")
    return value


def listed(owner: Json, key: str, place: str) -> list[Any]:
    """Anchor leaves out a list that is empty."""
    return [] if owner.get(key) is None else expect(owner[key], list, f"`{key}`", place)


def text(value: Any, what: str, place: str) -> str:
    found = expect(value, str, what, place)
    try:
        found.encode()
    except UnicodeError:  # JSON can spell half of a surrogate pair
        raise BadInterface(f"{place}: {what} is not valid Unicode") from None
    return found


def name_of(entry: Any, place: str) -> str:
    return text(expect(entry, dict, "it", place).get("name"), "`name`", place)


def is_count(value: Any, limit: int) -> bool:
    return type(value) is int and 0 <= value < limit
