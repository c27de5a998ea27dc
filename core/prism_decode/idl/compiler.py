"""Turns the types of a source into nodes, each once, and refuses those that have no bound."""

import re
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from prism_decode.decoders.layout import MAX_NESTING, MAX_VALUES, BadInterface
from prism_decode.decoders.names import json_keys, snake_case
from prism_decode.idl import nodes, packing
from prism_decode.idl.borsh import Reader
from prism_decode.idl.checks import Budget, Json, quote
from prism_decode.idl.nodes import Node

Scope = dict[str, Node | str]
"""What each generic stands for: a type, or a constant as it is written."""

_WRAPPERS = {"option": nodes.option, "coption": nodes.coption, "vec": nodes.vec}
_PACKINGS: dict[str, Callable[..., Node]] = {
    "framed": packing.framed,
    "padded": packing.padded,
    "counted": packing.counted,
    "flagged": packing.flagged,
    "zeroable": packing.zeroable,
}
_LENGTH = re.compile(r"([0-9][0-9_]{0,25})(usize)?")


class Compiler:
    def __init__(self, types: list[Json]) -> None:
        self._types = {entry["name"]: entry for entry in types}
        self._nodes: dict[Hashable, Node] = {}
        self._budget = Budget()

    def forget(self) -> None:
        """After a fault, since nodes may rest on a type that was never finished."""
        self._nodes.clear()

    def members(
        self, fields: list[Any], scope: Scope, place: str, depth: int
    ) -> list[tuple[str, Node]]:
        """Those of a tuple have empty names."""
        if not _are_named(fields):
            return [("", self.node(field, scope, place, depth)) for field in fields]
        return [
            (f["name"], self.node(f["type"], scope, f"{place}, field {quote(f['name'])}", depth))
            for f in fields
        ]

    def node(self, spelled: Any, scope: Scope, place: str, depth: int) -> Node:
        self._budget.spend(1, place)
        node = None if depth > MAX_NESTING else self._build(spelled, scope, place, depth + 1)
        if node is None or node.depth > MAX_NESTING:
            raise BadInterface(f"{place}: types are nested more than {MAX_NESTING} deep")
        if node.weight > MAX_VALUES:
            raise BadInterface(f"{place}: its type expands to more than {MAX_VALUES:,} values")
        return node

    def _build(self, spelled: Any, scope: Scope, place: str, depth: int) -> Node:
        if isinstance(spelled, str):
            return packing.PRIMITIVES[spelled]
        ((kind, inner),) = spelled.items()
        if kind == "defined":
            return self._defined(inner, scope, place, depth)
        if kind == "generic":
            if not isinstance(bound := scope.get(inner), Node):
                raise BadInterface(f"{place}: generic {quote(inner)} stands for no type")
            return bound
        if kind == "tuple":
            return self._once(_tuple, *(self.node(item, scope, place, depth) for item in inner))
        if kind == "array":
            item = self.node(inner[0], scope, place, depth)
            return self._once(nodes.array, item, _length(inner[1], scope, place))
        if kind in _PACKINGS:
            item = self.node(inner[0], scope, place, depth)
            if item.size is None and (kind == "zeroable" or (kind == "flagged" and inner[2])):
                raise BadInterface(f"{place}: an option of a fixed size holds a type of none")
            return self._once(_PACKINGS[kind], item, *inner[1:])
        return self._once(_WRAPPERS[kind], self.node(inner, scope, place, depth))

    def _once(self, make: Callable[..., Node], *parts: Any) -> Node:
        """Equal types are one node, so that a generic type can tell when it meets itself."""
        if (key := (make, *parts)) not in self._nodes:
            self._nodes[key] = make(*parts)
        return self._nodes[key]

    def _defined(self, defined: Json, outer: Scope, place: str, depth: int) -> Node:
        name, given = defined["name"], defined.get("generics", ())
        entry, own_place = self._types[name], f"type {quote(name)}"
        generics = [generic["name"] for generic in entry.get("generics", ())]
        if len(given) != len(generics):
            counts = f"{len(generics)} generic arguments, not {len(given)}"
            raise BadInterface(f"{place}: {own_place} takes {counts}")
        # Even comparing names takes time, if a file makes them long enough.
        names = [name, *generics, *(argument.get("value", "") for argument in given)]
        self._budget.spend(len(given) + sum(map(len, names)) // 1000, place)
        arguments = [self._argument(argument, outer, place, depth) for argument in given]
        if (key := (name, *arguments)) in self._nodes:
            return self._nodes[key]
        scope, body = dict(zip(generics, arguments, strict=True)), entry["type"]
        if body["kind"] == "type":
            node = self.node(body["alias"], scope, own_place, depth)
        else:
            # Until it is whole, its own members reach it through this one.
            later = Reader(lambda cursor, level: node.reader.read(cursor, level))
            self._nodes[key] = Node(later, holds=frozenset([key]))
            make = self._struct if body["kind"] == "struct" else self._enum
            node = make(body, scope, own_place, depth)
            if key in node.holds:
                raise BadInterface(f"{own_place}: it always holds itself, so no value of it ends")
        if "serialization" in entry:
            node = _zero_copy(node, entry["repr"], own_place)
        self._nodes[key] = node
        return node

    def _argument(self, argument: Json, scope: Scope, place: str, depth: int) -> Node | str:
        match argument:
            case {"value": str(value)}:
                return scope.get(value, value)
            case {"type": {"generic": name}} if name in scope:  # a constant is passed on so too
                return scope[name]
        return self.node(argument["type"], scope, place, depth)

    def _struct(self, body: Json, scope: Scope, place: str, depth: int) -> Node:
        fields = body.get("fields", [])
        members = self.members(fields, scope, place, depth)
        names = [name for name, _ in members]
        return nodes.struct(members, self._keys(names, place) if _are_named(fields) else None)

    def _enum(self, body: Json, scope: Scope, place: str, depth: int) -> Node:
        variants = body["variants"]
        keys = self._keys([variant["name"] for variant in variants], place)
        places = (f"{place}, variant {quote(variant['name'])}" for variant in variants)
        pairs = zip(variants, places, strict=True)
        bodies = [
            self.node(v["body"], scope, at, depth)
            if "body" in v
            else self._struct(v, scope, at, depth)
            for v, at in pairs
        ]
        if "tags" not in body:
            return nodes.enum(bodies, keys)
        kind, tags = body["tags"]
        return packing.tagged(dict(zip(tags, zip(keys, bodies, strict=True), strict=True)), kind)

    def _keys(self, names: list[str], place: str) -> list[str]:
        # Long names take longer, and numbering those that are alike takes quadratic time.
        self._budget.spend(sum(1 + len(name[:400]) // 40 for name in names), place)
        alike = len(names) - len({snake_case(name)[:58] for name in names})
        self._budget.spend(alike**2 // 20, place)
        return json_keys(names)


def _are_named(fields: list[Any]) -> bool:
    return not fields or (isinstance(fields[0], dict) and "name" in fields[0])


def _tuple(*items: Node) -> Node:
    return nodes.struct([("", item) for item in items], None)


def _length(length: int | Json, scope: Scope, place: str) -> int:
    if isinstance(length, int):
        return length
    bound = scope.get(length["generic"])
    if not isinstance(bound, str) or not (number := _LENGTH.fullmatch(bound)):
        raise BadInterface(f"{place}: generic {quote(length['generic'])} stands for no length")
    return int(number[1].replace("_", ""))


def _zero_copy(node: Node, layout: Json, place: str) -> Node:
    """Without padding, its bytes in memory are its Borsh, so either may have been written."""
    if node.size is None:
        raise BadInterface(f"{place}: it is zero-copy, but has no fixed size")
    if layout.get("packed"):
        return replace(node, align=1)
    align = max(node.align, layout.get("align", 1))
    reordered = layout["kind"] == "rust" and len(node.members or ()) > 1
    if reordered or nodes.is_padded(node, align):
        raise BadInterface(f"{place}: it is zero-copy, with padding or in an order of Rust's own")
    return replace(node, align=align)
