"""Readers of Borsh values, put together once for each type. They raise only Misfit."""

from collections.abc import Callable, Sequence
from itertools import groupby
from operator import call
from struct import Struct
from typing import Any, NamedTuple

from prism_decode.decoders.layout import (
    CUT,
    EXACT,
    INVALID,
    MAX_NESTING,
    MAX_VALUES,
    SHORT,
    TOO_LARGE,
    TRAILING,
    UNKNOWN_VARIANT,
    Reading,
    as_text,
)
from prism_decode.idl.scalars import Misfit, Scalar

# Items can have no size, so without this a few bytes could claim all of MAX_VALUES.
_FREE_VALUES, _VALUES_A_BYTE = 1000, MAX_NESTING


class Cursor:
    __slots__ = ("allowed", "at", "data")

    def __init__(self, data: bytes, at: int) -> None:
        self.data, self.at = data, at
        self.allowed = min(MAX_VALUES, _FREE_VALUES + _VALUES_A_BYTE * len(data))

    def take(self, size: int) -> bytes:
        start = self.at
        self.at = end = start + size
        if end > len(self.data):
            raise Misfit(CUT)
        return self.data[start:end]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def enter(self, values: int, depth: int) -> None:
        self.allowed -= values
        if self.allowed < 0 or depth >= MAX_NESTING:
            raise Misfit(TOO_LARGE)


Read = Callable[[Cursor, int], Any]
"""The number is how many values hold this one."""


class Reader(NamedTuple):
    read: Read
    scalar: Scalar | None = None
    """With it, neighbours can be unpacked in one call."""


STRING = Reader(lambda cursor, _: as_text(cursor.take(cursor.number(4))))
BYTES = Reader(lambda cursor, _: cursor.take(cursor.number(4)).hex())


def scalar(kind: Scalar) -> Reader:
    packed, convert = Struct(f"<{kind.code}"), kind.convert
    return Reader(lambda cursor, _: convert(packed.unpack(cursor.take(packed.size))[0]), kind)


def option(item: Reader, tag_size: int, filler: int, levels: int) -> Reader:
    """`filler` is the room that an absent value takes."""

    def read(cursor: Cursor, depth: int) -> Any:
        if (tag := cursor.number(tag_size)) == 1:
            return item.read(cursor, depth + levels)
        if tag:
            raise Misfit(INVALID)
        cursor.take(filler)
        return None

    return Reader(read)


def sequence(item: Reader, length: int | None) -> Reader:
    """An array or, with no length, a vector."""
    read_item, kind = item
    packed = kind and Struct(f"<{kind.code}")

    def read(cursor: Cursor, depth: int) -> list[Any]:
        count = cursor.number(4) if length is None else length
        if count > cursor.allowed:
            # One item shows whether they take room, and so whether the data could hold them all.
            start = cursor.at
            cursor.enter(1, depth)
            read_item(cursor, depth + 1)
            lies = (cursor.at > start) * count > len(cursor.data) - start
            raise Misfit(CUT if lies else TOO_LARGE)
        cursor.enter(count, depth)
        if kind and packed:
            return [
                kind.convert(v) for (v,) in packed.iter_unpack(cursor.take(count * packed.size))
            ]
        return [read_item(cursor, depth + 1) for _ in range(count)]

    return Reader(read)


def struct(members: Sequence[Reader], keys: Sequence[str] | None) -> Reader:
    """An object or, with no keys, a list."""
    steps, count = [step for step, _ in _steps(members)], len(members)

    def read(cursor: Cursor, depth: int) -> Any:
        cursor.enter(count, depth)
        values: list[Any] = []
        for step in steps:
            values += step(cursor, depth + 1)
        return values if keys is None else dict(zip(keys, values, strict=True))

    return Reader(read)


def enum(variants: Sequence[tuple[str, Reader]]) -> Reader:
    def read(cursor: Cursor, depth: int) -> dict[str, Any]:
        if (tag := cursor.take(1)[0]) >= len(variants):
            raise Misfit(UNKNOWN_VARIANT)
        key, body = variants[tag]
        return {key: body.read(cursor, depth)}

    return Reader(read)


def as_bytea(item: Reader) -> Reader:
    def read(cursor: Cursor, depth: int) -> str | None:
        return None if (value := item.read(cursor, depth)) is None else f"\\x{value}"

    return Reader(read)


def row(fields: Sequence[Reader], offset: int) -> Callable[[bytes], Reading]:
    """Reads the fields that follow a discriminator, as far as they fit. It never raises."""
    steps = _steps(fields)

    def read(data: bytes) -> Reading:
        if len(data) < offset:
            return Reading(CUT, [], data)
        cursor, start = Cursor(data, offset), offset
        values: list[Any] = []
        try:
            for step, run in steps:
                try:
                    values += step(cursor, 0)
                except Misfit:
                    cursor.at = start
                    for field in run:  # one by one, to keep those before the one at fault
                        values.append(field.read(cursor, 0))
                        start = cursor.at
                    raise
                start = cursor.at
        except Misfit as misfit:
            ended = misfit.args[0] == CUT and start == len(data)
            return Reading(SHORT if ended else misfit.args[0], values, data[start:])
        return Reading(EXACT if start == len(data) else TRAILING, values, data[start:])

    return read


def _steps(members: Sequence[Reader]) -> list[tuple[Read, list[Reader]]]:
    """Each gives the next values: those of a run of scalars, which comes with it, or one other."""
    steps: list[tuple[Read, list[Reader]]] = []
    for fixed, group in groupby(members, lambda member: member.scalar is not None):
        run = list(group)
        if fixed:
            steps.append((_together([m.scalar for m in run if m.scalar]), run))
        else:
            steps += [(_alone(member.read), []) for member in run]
    return steps


def _together(kinds: list[Scalar]) -> Read:
    packed = Struct("<" + "".join(kind.code for kind in kinds))
    unpack, size, converters = packed.unpack, packed.size, [kind.convert for kind in kinds]
    return lambda cursor, _: list(map(call, converters, unpack(cursor.take(size))))


def _alone(read: Read) -> Read:
    return lambda cursor, depth: (read(cursor, depth),)
