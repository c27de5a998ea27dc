"""Compiled types: each one's reader, its column, and the measures that the limits apply to."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from struct import calcsize

from prism_decode.idl import borsh
from prism_decode.idl.scalars import SCALARS, Scalar


@dataclass(frozen=True, eq=False)  # hashed by identity, as the argument of a generic type
class Node:
    reader: borsh.Reader
    column: str = "jsonb"
    size: int | None = None
    """In bytes, if all its values have the same."""
    align: int = 1
    """In a program's memory."""
    depth: int = 0
    weight: int = 1
    """How many types it would take to write it out in full."""
    holds: frozenset[Hashable] = frozenset()
    """The types still being compiled of which each of its values must hold one."""
    members: tuple[tuple[str, "Node"], ...] | None = None
    optional: bool = False
    long: bool = True
    """As a field's. Only a scalar of a fixed size is known to be short."""


def _scalar(name: str, kind: Scalar) -> Node:
    size = calcsize(f"<{kind.code}")
    align = 1 if name == "pubkey" else min(size, 8)
    return Node(borsh.scalar(kind), kind.column, size, align, long=False)


PRIMITIVES = {name: _scalar(name, kind) for name, kind in SCALARS.items()} | {
    "string": Node(borsh.STRING, "text"),
    "bytes": Node(borsh.BYTES, "bytea"),
}


def around(item: Node, reader: borsh.Reader) -> Node:
    return Node(reader, depth=item.depth + 1, weight=item.weight + 1)


def option(item: Node) -> Node:
    return _optional(item, 1, 0)


def coption(item: Node) -> Node:
    """As in SPL's accounts: a tag of four bytes, and room for the value even when it is absent."""
    node = _optional(item, 4, item.size or 0)
    return node if item.size is None else replace(node, size=4 + item.size)


def _optional(item: Node, tag_size: int, filler: int) -> Node:
    # An option adds no level to JSON, but a chain of them must not escape the limit on depth.
    reader = borsh.option(item.reader, tag_size, filler, levels=int(item.optional))
    return replace(around(item, reader), column=item.column, long=item.long, optional=True)


def vec(item: Node) -> Node:
    return around(item, borsh.sequence(item.reader, None))


def array(item: Node, length: int) -> Node:
    return replace(
        around(item, borsh.sequence(item.reader, length)),
        size=None if item.size is None else item.size * length,
        align=item.align,
        holds=item.holds if length else frozenset(),
    )


def struct(members: Sequence[tuple[str, Node]], keys: Sequence[str] | None) -> Node:
    nodes = [node for _, node in members]
    sizes = [node.size for node in nodes if node.size is not None]
    return Node(
        borsh.struct([node.reader for node in nodes], keys),
        size=sum(sizes) if len(sizes) == len(nodes) else None,
        align=max((node.align for node in nodes), default=1),
        depth=1 + max((node.depth for node in nodes), default=0),
        weight=1 + sum(node.weight for node in nodes),
        holds=frozenset().union(*(node.holds for node in nodes)),
        members=tuple(members),
    )


def enum(bodies: Sequence[Node], keys: Sequence[str]) -> Node:
    return Node(
        borsh.enum([(key, body.reader) for key, body in zip(keys, bodies, strict=True)]),
        size=1 if all(body.size == 0 for body in bodies) else None,
        depth=max((body.depth for body in bodies), default=1),
        weight=max((body.weight for body in bodies), default=1),
    )


def is_padded(node: Node, align: int) -> bool:
    """Whether C would leave a gap in this struct, or after it."""
    offset = 0
    for _, member in node.members or ():
        if offset % member.align:
            return True
        offset += member.size or 0
    return offset % align != 0
