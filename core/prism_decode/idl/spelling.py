"""Spells the types of either format as Anchor does from 0.30, and finds those that are used."""

import re
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from prism_decode.decoders.layout import MAX_FIELDS, MAX_NESTING, BadInterface, OverLimit
from prism_decode.idl.checks import (
    Budget,
    Json,
    expect,
    is_count,
    listed,
    name_of,
    printable,
    quote,
    text,
)
from prism_decode.idl.packing import COUNTS, PRIMITIVES, REST

_MAX_VARIANTS = 256  # the tag is one byte
_HEX = re.compile(r"(?:[0-9a-f]{2})*+")


class Speller:
    def __init__(self, document: Json) -> None:
        self.budget = Budget()
        self.declared: dict[str, Json] = {}
        # Before 0.30, an account's type was declared with the account.
        for key in "types", "accounts":
            for entry in listed(document, key, "the IDL"):
                if (
                    isinstance(entry, dict)
                    and "type" in entry
                    and isinstance(entry.get("name"), str)
                ):
                    self.declared.setdefault(entry["name"], entry)
        self.user: Hashable = None
        """What is being spelled: a type's name, or a key of the caller's."""
        self.faults: dict[Hashable, str] = {}
        """By user, once the definitions are made."""
        self._users: dict[Hashable, list[Hashable]] = defaultdict(list)
        self._waiting: list[str] = []

    def use(self, name: str, place: str) -> str:
        if name not in self.declared:
            raise BadInterface(f"{place}: type {quote(name)} is not defined")
        if name not in self._users:
            self._waiting.append(name)
        self._users[name].append(self.user)
        return name

    def definitions(self) -> dict[str, Json]:
        """Of the types used so far, and of those that they use, less any that rests on a fault."""
        found = {}
        while self._waiting:
            self.user = name = self._waiting.pop()
            try:
                found[name] = self._definition(name, self.declared[name], f"type {quote(name)}")
            except OverLimit:
                raise
            except BadInterface as fault:
                self.faults[name] = str(fault)
        spreading = list(self.faults)
        while spreading:
            for user in self._users[faulty := spreading.pop()]:
                if user not in self.faults:
                    self.faults[user] = self.faults[faulty]
                    spreading.append(user)
        return {name: entry for name, entry in found.items() if name not in self.faults}

    def fields(self, owner: Json, key: str, place: str) -> list[Any]:
        """Objects with a name and a type or, in a tuple, bare types."""
        fields = listed(owner, key, place)
        if len(fields) > MAX_FIELDS:
            raise BadInterface(f"{place}: it has more than {MAX_FIELDS} fields")
        if key != "args" and not any(isinstance(f, dict) and "name" in f for f in fields):
            return [self._type(f, f"{place}, field {n}") for n, f in enumerate(fields, 1)]
        names = [name_of(field, f"{place}, field {n}") for n, field in enumerate(fields, 1)]
        return [
            {"name": name, "type": self._type(field.get("type"), f"{place}, field {quote(name)}")}
            for name, field in zip(names, fields, strict=True)
        ]

    def _definition(self, name: str, entry: Json, place: str) -> Json:
        found: Json = {"name": name, "type": self._body(entry["type"], place)}
        if generics := listed(entry, "generics", place):
            self.budget.spend(len(generics), place)
            found["generics"] = [_parameter(generic, place) for generic in generics]
        return found | _memory_layout(entry, place)

    def _body(self, body: Any, place: str) -> Json:
        match body:
            case {"kind": "struct"}:
                return {"kind": "struct", "fields": self.fields(body, "fields", place)}
            case {"kind": "type", "alias": alias} | {"kind": "alias", "value": alias}:
                return {"kind": "type", "alias": self._type(alias, place)}
            case {"kind": "enum"}:
                variants = listed(body, "variants", place)
                self.budget.spend(len(variants), place)
                tags = _tags(body, len(variants), place)
                return {
                    "kind": "enum",
                    "variants": [self._variant(v, place) for v in variants],
                } | tags
        raise BadInterface(f"{place}: it is not a struct, an enum or an alias")

    def _variant(self, variant: Any, place: str) -> Json:
        name = name_of(variant, f"{place}, a variant")
        if "body" in variant:
            return {"name": name, "body": self._type(variant["body"], place)}
        fields = self.fields(variant, "fields", f"{place}, variant {quote(name)}")
        return {"name": name, "fields": fields} if fields else {"name": name}

    def _type(self, spelled: Any, place: str, depth: int = 0) -> Any:
        self.budget.spend(1, place)
        if depth > MAX_NESTING:
            raise BadInterface(f"{place}: types are nested more than {MAX_NESTING} deep")

        def inner(item: Any) -> Any:
            return self._type(item, place, depth + 1)

        match spelled:
            case "publicKey":
                return "pubkey"
            case str() if spelled in PRIMITIVES:
                return spelled
            case str():
                raise BadInterface(f"{place}: {quote(spelled)} is not a type")
            case {"size": size} if size != "u32":
                raise BadInterface(f"{place}: a length other than a u32 is not Borsh")
            case {"option": item}:
                return {"option": inner(item)}
            case {"coption": item}:
                return {"coption": inner(item)}
            # Sets, maps and tuples are Shank's.
            case {"vec": item} | {"hashSet": item} | {"bTreeSet": item}:
                return {"vec": inner(item)}
            case {"hashMap": [key, value]} | {"bTreeMap": [key, value]}:
                return {"vec": inner({"tuple": [key, value]})}
            case {"tuple": list(items)}:
                return {"tuple": [inner(item) for item in items]}
            case {"array": [item, {"generic": name}]} | {"genericLenArray": [item, name]}:
                return {"array": [inner(item), {"generic": text(name, "a generic", place)}]}
            case {"array": [item, length]}:
                if not is_count(length, 2**64):
                    raise BadInterface(f"{place}: an array's length must be a whole number")
                return {"array": [inner(item), length]}
            case {"generic": name}:
                return {"generic": text(name, "a generic", place)}
            case {"defined": str(name)}:
                return self._defined({"name": name}, "generics", place, depth)
            case {"defined": dict(defined)}:
                return self._defined(defined, "generics", place, depth)
            case {"definedWithTypeArgs": dict(defined)}:
                return self._defined(defined, "args", place, depth)
            case {"unreadable": cause}:
                raise BadInterface(f"{place}: {printable(cause)}")
            case dict() if spelled and _is_packing(*(first := next(iter(spelled.items())))):
                kind, (item, *settings) = first
                return {kind: [inner(item), *settings]}
            case dict() if spelled:
                raise BadInterface(f"{place}: malformed type {quote(str(next(iter(spelled))))}")
        raise BadInterface(f"{place}: it has no type")

    def _defined(self, defined: Json, key: str, place: str, depth: int) -> Json:
        found: Json = {"name": self.use(name_of(defined, place), place)}
        if arguments := listed(defined, key, place):
            found["generics"] = [self._argument(a, place, depth + 1) for a in arguments]
        return {"defined": found}

    def _argument(self, argument: Any, place: str, depth: int) -> Json:
        match argument:
            case {"value": value}:
                self.budget.spend(1, place)
                value = str(value) if is_count(value, 2**64) else value
                return {"kind": "const", "value": text(value, "a constant", place)}
            case {"type": spelled} | ({"generic": _} as spelled):
                return {"kind": "type", "type": self._type(spelled, place, depth)}
        raise BadInterface(f"{place}: a generic argument must be a type or a constant")


def _is_packing(kind: str, parts: Any) -> bool:
    """Whether it is a type and the other arguments of the function of that name in `packing`."""
    match kind, parts:
        case "framed", [_, size]:
            return size in COUNTS if isinstance(size, str) else is_count(size, 2**32)
        case "padded", [_, before, after]:
            return is_count(before, 2**32) and is_count(after, 2**32)
        case ("counted", [_, str(count)]) | ("flagged", [_, str(count), bool()]):
            return count in COUNTS or count == REST
        case "zeroable", [_, str(absent)]:
            return _HEX.fullmatch(absent) is not None
    return False


def _tags(body: Json, count: int, place: str) -> Json:
    """Borsh numbers an enum's variants in one byte. Codama gives the type and each value."""
    match body.get("tags"):
        case None if count <= _MAX_VARIANTS and body.get("size", "u8") == "u8":
            return {}
        case None:
            raise BadInterface(f"{place}: its variants need a tag of more than one byte")
        case [str(kind), list(values)] if kind in COUNTS and all(type(v) is int for v in values):
            if len(values) == len(set(values)) == count:
                return {"tags": [kind, values]}
    raise BadInterface(f"{place}: each variant needs a whole number of its own as its tag")


def _parameter(generic: Any, place: str) -> Json:
    match generic:
        case str():  # the legacy format does not tell a constant from a type
            return {"kind": "type", "name": text(generic, "a generic", place)}
        case {"kind": "const", "type": kind}:
            kind = text(kind, "a constant's type", place)
            return {"kind": "const", "name": name_of(generic, place), "type": kind}
    return {"kind": "type", "name": name_of(generic, f"{place}, a generic")}


def _memory_layout(entry: Json, place: str) -> Json:
    serialization = entry.get("serialization")
    if serialization in (None, "borsh"):
        return {}
    if serialization not in ("bytemuck", "bytemuckunsafe"):
        raise BadInterface(f"{place}: it has a custom serialization, which no IDL describes")
    given = expect(entry.get("repr") or {}, dict, "`repr`", place)
    kept: Json = {"kind": given["kind"] if given.get("kind") in ("rust", "transparent") else "c"}
    if given.get("packed"):
        kept["packed"] = True
    if is_count(given.get("align"), 2**32):
        kept["align"] = given["align"]
    return {"serialization": serialization, "repr": kept}
