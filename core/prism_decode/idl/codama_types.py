"""Spells Codama's types as a source does. Their shape is checked later, as any IDL's is."""

from typing import Any

from prism_decode.decoders.layout import MAX_NESTING, BadInterface, OverLimit
from prism_decode.idl.checks import Budget, Json, expect, listed, name_of
from prism_decode.idl.codama_values import Constants, kind_of, link_name
from prism_decode.idl.packing import REST

_BORSH = {"restString": "string", "restBytes": "bytes"}
_PLACE = "a type"


class Types:
    """A defined type is named after its program, and one that is written in place is numbered."""

    def __init__(self, programs: list[Json]) -> None:
        self.declared = {
            f"{program['name']}.{name_of(entry, 'a defined type')}": entry.get("type")
            for program in programs
            for entry in listed(program, "definedTypes", "the program")
        }
        self.budget = Budget()
        self.constants = Constants(self.declared, self.budget)
        self.definitions: list[Json] = []
        for name, node in self.declared.items():
            alias = {"kind": "type", "alias": self.spell(node, name.partition(".")[0], name=name)}
            if not self.definitions or self.definitions[-1]["name"] != name:
                self.definitions.append({"name": name, "type": alias})

    def fields(self, nodes: list[Any], home: str, depth: int = 0) -> list[Json]:
        return [
            {"name": name_of(node, "a field"), "type": self.spell(node.get("type"), home, depth)}
            for node in nodes
        ]

    def spell(self, node: Any, home: str, depth: int = 0, name: str = "") -> Any:
        """What cannot be spelled becomes a fault of whatever uses it."""
        self.budget.spend(1, "its types")
        try:
            if depth > MAX_NESTING:
                raise BadInterface(f"types are nested more than {MAX_NESTING} deep")
            if (body := self._body(node, home, depth + 1)) is None:
                return self._spell(node, home, depth + 1)
        except OverLimit:
            raise
        except BadInterface as fault:
            return {"unreadable": str(fault)}
        name = name or f"{body['kind']} {len(self.definitions) + 1}"
        self.definitions.append({"name": name, "type": body})
        return {"defined": name}

    def _body(self, node: Any, home: str, depth: int) -> Json | None:
        match node:
            case {"kind": "structTypeNode"}:
                fields = self.fields(listed(node, "fields", _PLACE), home, depth)
                return {"kind": "struct", "fields": fields}
            case {"kind": "enumTypeNode", "size": size}:
                variants = [self._variant(v, home, depth) for v in listed(node, "variants", _PLACE)]
                tags = [variant.pop("tag", index) for index, variant in enumerate(variants)]
                return {"kind": "enum", "variants": variants, "tags": [_number(size), tags]}
        return None

    def _variant(self, node: Any, home: str, depth: int) -> Json:
        found: Json = {"name": name_of(node, "a variant")}
        if node.get("discriminator") is not None:
            found["tag"] = node["discriminator"]
        match node.get("struct") or node.get("tuple"):
            case {"kind": "structTypeNode"} as struct:
                found["fields"] = self.fields(listed(struct, "fields", _PLACE), home, depth)
            case {"kind": "tupleTypeNode"} as items:
                found["fields"] = [
                    self.spell(i, home, depth) for i in listed(items, "items", _PLACE)
                ]
            case None:
                pass
            case wrapped:
                found["body"] = self.spell(wrapped, home, depth)
        return found

    def _spell(self, node: Any, home: str, depth: int) -> Any:
        def inner(key: str) -> Any:
            return self.spell(node.get(key), home, depth)

        match expect(node, dict, "it", _PLACE).get("kind"):
            case "numberTypeNode":
                return _number(node)
            case "amountTypeNode" | "solAmountTypeNode" | "dateTimeTypeNode":
                return inner("number")
            case "booleanTypeNode":
                size = _number(node.get("size"))
                return "bool" if size == "u8" else f"bool{size[1:]}"
            case "publicKeyTypeNode":
                return "pubkey"
            case "stringTypeNode" if node.get("encoding") == "utf8":
                return "restString"
            case "bytesTypeNode" | "stringTypeNode":  # the other encodings only show bytes
                return "restBytes"
            case "definedTypeLinkNode":
                return {"defined": link_name(node, home)}
            case "tupleTypeNode":
                return {
                    "tuple": [self.spell(i, home, depth) for i in listed(node, "items", _PLACE)]
                }
            case "arrayTypeNode" | "setTypeNode":
                return _list(inner("item"), node.get("count"))
            case "mapTypeNode":
                return _list({"tuple": [inner("key"), inner("value")]}, node.get("count"))
            case "optionTypeNode":
                item, tag, fixed = inner("item"), _number(node.get("prefix")), node.get("fixed")
                plain = tag == "u8" and not fixed
                return {"option": item} if plain else {"flagged": [item, tag, bool(fixed)]}
            case "remainderOptionTypeNode":
                return {"flagged": [inner("item"), REST, False]}
            case "zeroableOptionTypeNode":
                absent = self.constants.of(zero, home) if (zero := node.get("zeroValue")) else b""
                return {"zeroable": [inner("item"), absent.hex()]}
            case "fixedSizeTypeNode":
                return {"framed": [inner("type"), node.get("size")]}
            case "sizePrefixTypeNode":
                item, size = inner("type"), _number(node.get("prefix"))
                plain = size == "u32" and isinstance(item, str) and item in _BORSH
                return _BORSH[item] if plain else {"framed": [item, size]}
            case "hiddenPrefixTypeNode" | "hiddenSuffixTypeNode":
                ends = (self.constants.joined(node.get(end), home) for end in ("prefix", "suffix"))
                return {"padded": [inner("type"), *map(len, ends)]}
            case "preOffsetTypeNode" if node.get("strategy") == "padded":
                return {"padded": [inner("type"), node.get("offset"), 0]}
            case "postOffsetTypeNode" if node.get("strategy") == "padded":
                return {"padded": [inner("type"), 0, node.get("offset")]}
        raise BadInterface(f"a {kind_of(node)} such as this is not supported")


def _number(node: Any) -> str:
    match node:
        case {"kind": "numberTypeNode", "format": str(form)}:
            if node.get("endian") not in (None, "le", "be"):
                raise BadInterface('a number\'s `endian` must be "le" or "be"')
            ordered = node.get("endian") == "be" and form not in ("u8", "i8", "shortU16")
            return form + "be" * ordered
    raise BadInterface(f"a {kind_of(node)} is not supported where a plain number is usual")


def _list(item: Any, count: Any) -> Json:
    match count:
        case {"kind": "fixedCountNode", "value": length}:
            return {"array": [item, length]}
        case {"kind": "prefixedCountNode", "prefix": prefix}:
            return (
                {"vec": item} if _number(prefix) == "u32" else {"counted": [item, _number(prefix)]}
            )
        case {"kind": "remainderCountNode"}:
            return {"counted": [item, REST]}
    raise BadInterface(f"a {kind_of(count)} is no count")
