"""Rewrites a Codama IDL as one of Anchor's shape, which is then checked as any other."""

from typing import Any

from prism_decode.decoders.layout import MAX_LAYOUTS, TOO_MANY, BadInterface, OverLimit
from prism_decode.idl.checks import Json, expect, is_count, listed, name_of, quote
from prism_decode.idl.codama_types import Types
from prism_decode.idl.codama_values import link_name
from prism_decode.idl.dialect import EVENT_TAG, holds_discriminator
from prism_decode.idl.packing import PRIMITIVES

_MAX_NAME = 200  # each type's name repeats its program's
_IN_DOUBT = (
    "the IDL does not say whether its first field is its discriminator or follows it; "
    "list the discriminator as a field with a default value"
)


def is_codama(document: Any) -> bool:
    return isinstance(document, dict) and document.get("kind") in ("rootNode", "programNode")


def from_codama(root: Json) -> tuple[Json, list[str]]:
    """With notes for the user."""
    program = root if root["kind"] == "programNode" else root.get("program")
    program = expect(program, dict, "`program`", "the Codama IDL")
    others = listed(root, "additionalPrograms", "the Codama IDL")
    names = [name_of(each, "a program") for each in (program, *others)]
    if any(len(name) > _MAX_NAME or "." in name for name in names):
        raise BadInterface(f"a program's name must have no dot, and at most {_MAX_NAME} characters")
    calls = listed(program, "instructions", "the program")
    events = listed(program, "events", "the program") or listed(root, "events", "the Codama IDL")
    if len(calls) + len(events) > MAX_LAYOUTS:
        raise BadInterface(TOO_MANY)
    entries = _Entries(Types([program, *others]), names[0])
    document = {
        "address": program.get("publicKey"),
        "metadata": {"name": names[0], "version": program.get("version"), "origin": "codama"},
        "instructions": [entries.instruction(node, len(calls) == 1) for node in calls],
        "events": [entries.event(node) for node in events],
        "types": entries.types.definitions,
    }
    note = f"Only its main program, {quote(names[0])}, is read, and none of `additionalPrograms`"
    return document, [note] if others else []


class _Entries:
    def __init__(self, types: Types, home: str) -> None:
        self.types, self._home = types, home

    def instruction(self, node: Any, alone: bool) -> Json:
        place = f"instruction {quote(name_of(node, 'an instruction'))}"
        found = self._entry(node, None, listed(node, "arguments", place), place)
        if not found["discriminator"] and "dataLength" not in found and not alone:
            raise BadInterface(f"{place}: it has no discriminator to tell it from the others")
        return found | {
            "args": found["fields"],
            "accounts": node.get("accounts"),
            "legacyOptionalAccountsStrategy": node.get("optionalAccountStrategy") == "omitted",
        }

    def event(self, node: Any) -> Json:
        place = f"event {quote(name_of(node, 'an event'))}"
        data, hidden = expect(node.get("data"), dict, "`data`", place), None
        if data.get("kind") == "hiddenPrefixTypeNode":
            data, hidden = expect(data.get("type"), dict, "its type", place), data.get("prefix")
        if data.get("kind") == "definedTypeLinkNode" and not data.get("program"):
            data = self.types.declared.get(link_name(data, self._home)) or data
        is_struct = isinstance(data, dict) and data.get("kind") == "structTypeNode"
        fields = listed(data, "fields", place) if is_struct else [{"name": "value", "type": data}]
        found = self._entry(node, hidden, fields, place)
        if bytes(found["discriminator"]).startswith(EVENT_TAG):  # the scan takes it off
            found["discriminator"] = found["discriminator"][len(EVENT_TAG) :]
            for key in found.keys() & {"fieldsAt", "dataLength"}:
                found[key] -= len(EVENT_TAG)
                if found[key] < 0:
                    found["unreadable"] = f"{place}: {_IN_DOUBT}"
        elif not found["discriminator"] and "dataLength" not in found:
            del found["discriminator"]
        return found

    def _entry(self, node: Json, hidden: Any, fields: list[Any], place: str) -> Json:
        self.types.budget.spend(len(fields), place)
        by_name = {name_of(field, f"{place}, a field"): field for field in fields}
        try:
            mark, length, marking = self._mark(listed(node, "discriminators", "it"), by_name)
            # The data is all in the fields, and the constant ones at its start spell the mark.
            head, used = self.types.constants.joined(hidden, self._home), 0
            for field in fields:
                constant = (
                    field["name"] in marking or field.get("defaultValueStrategy") == "omitted"
                )
                if not constant or (mark and len(head) >= len(mark)):
                    break
                if not mark and not holds_discriminator(field):
                    break
                head, used = head + self._default(field), used + 1
        except OverLimit:
            raise
        except BadInterface as fault:
            raise BadInterface(f"{place}: {fault}") from None
        spelled, mark = self.types.fields(fields[used:], self._home), mark or head
        found: Json = {"name": node["name"], "discriminator": list(mark), "fields": spelled}
        if length is not None:
            found["dataLength"] = length
        if (start := _start(mark, head, spelled)) is None:
            found["unreadable"] = f"{place}: {_IN_DOUBT}"
        else:
            found["fieldsAt"] = start
        return found

    def _mark(self, nodes: list[Any], fields: Json) -> tuple[bytes, int | None, set[str]]:
        """The bytes that begin the data, its length, and the fields that hold those bytes."""
        parts, length, names = set(), None, set()
        for node in nodes:
            match node:
                case {"kind": "sizeDiscriminatorNode", "size": size} if is_count(size, 2**32):
                    length = size
                    continue
                case {"kind": "constantDiscriminatorNode", "constant": constant}:
                    part = self.types.constants.of(constant, self._home)
                case {"kind": "fieldDiscriminatorNode", "name": str(name)} if name in fields:
                    part = self._default(fields[name])
                    names.add(name)
                case _:
                    raise BadInterface("a discriminator is no size, constant or field of its own")
            parts.add((expect(node.get("offset", 0), int, "`offset`", "a discriminator"), part))
        mark = b""
        for offset, part in sorted(parts):
            if offset != len(mark):
                raise BadInterface("its discriminators must follow one another from offset 0")
            mark += part
        return mark, length, names

    def _default(self, field: Json) -> bytes:
        if field.get("defaultValue") is None:
            raise BadInterface(f"its discriminator {quote(field['name'])} has no default value")
        return self.types.constants.encode(field.get("type"), field["defaultValue"], self._home)


def _start(mark: bytes, head: bytes, fields: list[Json]) -> int | None:
    """Where the fields begin. Some generators list a constant mark among them, and some do not."""
    if head.startswith(mark):
        return len(head)
    if not mark.startswith(head):
        return None
    if not fields:
        return len(mark)
    if holds_discriminator(fields[0]):
        return len(head)
    first = PRIMITIVES.get(kind) if isinstance(kind := fields[0]["type"], str) else None
    left = len(mark.removeprefix(EVENT_TAG) if not head else mark[len(head) :])
    return len(mark) if first and (first.size or 0) > left else None
