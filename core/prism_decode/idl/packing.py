"""The ways to lay out a value that Codama can describe and Borsh has not."""

from dataclasses import replace
from typing import Any

from prism_decode.decoders.layout import INVALID, UNKNOWN_VARIANT, as_text
from prism_decode.idl import nodes
from prism_decode.idl.borsh import Cursor, Read, Reader
from prism_decode.idl.nodes import Node
from prism_decode.idl.scalars import SCALARS, Misfit

REST = "rest"
COUNTS = {"shortU16", *(name for name in SCALARS if name[0] in "ui")}
"""The types that can hold a length or a tag."""


def _short_u16(cursor: Cursor, _: int) -> int:
    value = 0
    for shift in 0, 7, 14:
        value |= ((byte := cursor.number(1)) & 0x7F) << shift
        if byte < 0x80 and value < 2**16:
            return value
    raise Misfit(INVALID)


def _rest(cursor: Cursor) -> bytes:
    return cursor.take(len(cursor.data) - cursor.at)


PRIMITIVES = nodes.PRIMITIVES | {
    "shortU16": Node(Reader(_short_u16), "integer", long=False),
    "restString": Node(Reader(lambda cursor, _: as_text(_rest(cursor))), "text"),
    "restBytes": Node(Reader(lambda cursor, _: _rest(cursor).hex()), "bytea"),
}


def _count(cursor: Cursor, kind: str) -> int:
    if (count := int(PRIMITIVES[kind].reader.read(cursor, 0))) < 0:
        raise Misfit(INVALID)
    return count


def _same_value(item: Node, read: Read, size: int | None) -> Node:
    """It adds no level to JSON, but counts as one, so that a chain of them has an end."""
    return replace(nodes.around(item, Reader(read)), column=item.column, long=item.long, size=size)


def framed(item: Node, size: int | str) -> Node:
    """In room of a fixed size, or of one that comes first. What it leaves is padding."""

    def read(cursor: Cursor, depth: int) -> Any:
        room = cursor.take(size if isinstance(size, int) else _count(cursor, size))
        data, at = cursor.data, cursor.at
        cursor.data, cursor.at = room, 0
        try:
            return _inside(item, cursor, depth)
        finally:
            cursor.data, cursor.at = data, at

    return _same_value(item, read, size if isinstance(size, int) else None)


def padded(item: Node, before: int, after: int) -> Node:
    def read(cursor: Cursor, depth: int) -> Any:
        cursor.take(before)
        value = _inside(item, cursor, depth)
        cursor.take(after)
        return value

    return _same_value(item, read, None if item.size is None else before + item.size + after)


def counted(item: Node, count: str) -> Node:
    """A list after its count, or to the end of the data."""

    def read(cursor: Cursor, depth: int) -> list[Any]:
        wanted = None if count == REST else _count(cursor, count)
        values: list[Any] = []
        while cursor.at < len(cursor.data) if wanted is None else len(values) < wanted:
            cursor.enter(1, depth)
            values.append(item.reader.read(cursor, depth + 1))
        return values

    return nodes.around(item, Reader(read))


def flagged(item: Node, tag: str, fixed: bool) -> Node:
    """An option after its tag or, with REST, one that is absent where the data ends."""
    filler = (item.size or 0) * fixed

    def read(cursor: Cursor, depth: int) -> Any:
        present = cursor.at < len(cursor.data) if tag == REST else _count(cursor, tag)
        if present > 1:
            raise Misfit(INVALID)
        if present:
            return _inside(item, cursor, depth)
        cursor.take(filler)
        return None

    tag_size = PRIMITIVES[tag].size if fixed and tag != REST else None
    return _same_value(item, read, tag_size and tag_size + filler)


def zeroable(item: Node, absent: str) -> Node:
    """An option with no tag. `absent` is its bytes in hex, or empty for all zeros."""
    mark, size = bytes.fromhex(absent), item.size or 0

    def read(cursor: Cursor, depth: int) -> Any:
        start = cursor.at
        found = cursor.take(size)
        if found == mark if mark else not any(found):
            return None
        cursor.at = start
        return _inside(item, cursor, depth)

    return _same_value(item, read, size)


def _inside(item: Node, cursor: Cursor, depth: int) -> Any:
    """A type can hold itself through these, so a value's depth must count them."""
    cursor.enter(0, depth)
    return item.reader.read(cursor, depth + 1)


def tagged(bodies: dict[int, tuple[str, Node]], tag: str) -> Node:
    """An enum with a tag of any type, and each variant's key and body by its value."""

    def read(cursor: Cursor, depth: int) -> dict[str, Any]:
        if (value := int(PRIMITIVES[tag].reader.read(cursor, 0))) not in bodies:
            raise Misfit(UNKNOWN_VARIANT)
        key, body = bodies[value]
        return {
            key: body.reader.read(cursor, depth)
            if body.members is not None
            else _inside(body, cursor, depth)
        }

    node = nodes.enum([body for _, body in bodies.values()], [key for key, _ in bodies.values()])
    return replace(node, reader=Reader(read), size=node.size and PRIMITIVES[tag].size)
