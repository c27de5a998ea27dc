"""Reads an IDL: Anchor's of either format, Shank's, Steel's or Codama's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from prism_decode.decoders.layout import (
    MAX_FIELDS,
    BadInterface,
    Field,
    Layout,
    OverLimit,
    Reading,
    require_readable,
)
from prism_decode.idl import borsh
from prism_decode.idl.accounts import OptionalAccounts, flattened
from prism_decode.idl.checks import Json, quote
from prism_decode.idl.codama import from_codama, is_codama
from prism_decode.idl.compiler import Compiler
from prism_decode.idl.nodes import Node
from prism_decode.idl.source import to_source

Kind = Literal["call", "evt"]
Mark = tuple[bytes, int | None]
"""A discriminator, and the length that the data must have, if any."""
ReadRow = Callable[[bytes], Reading]

_WORDS: dict[Kind, str] = {"call": "instruction", "evt": "event"}


class Selectors:
    """The readers of an IDL's instructions, or of its events, by discriminator."""

    def __init__(self, readers: dict[Mark, tuple[int, ReadRow]]) -> None:
        self._readers = readers
        self._lengths = sorted({len(start) for start, _ in readers}, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._readers)

    def read(self, data: bytes) -> tuple[int, Reading] | None:
        """The place of the layout whose discriminator is the longest match, and its values."""
        get = self._readers.get
        for length in self._lengths:
            if found := get((start := data[:length], len(data))) or get((start, None)):
                return found[0], found[1](data)
        return None


@dataclass(frozen=True)
class Idl:
    address: str | None
    layouts: tuple[Layout, ...]
    source: dict[str, Any] = field(repr=False)
    """A smaller IDL that reads the same."""
    calls: Selectors = field(repr=False, compare=False)
    events: Selectors = field(repr=False, compare=False)
    optional: Mapping[int, OptionalAccounts] = field(repr=False, compare=False)
    """By layout, for those that have any."""
    carriers: tuple[bytes, ...] = field(repr=False, compare=False)
    """The discriminators of the instructions through which the program sends itself events."""
    notes: tuple[str, ...] = field(compare=False)
    """What the user should know about the file, in sentences."""


def is_idl(document: Any) -> bool:
    return isinstance(document, dict) and ("instructions" in document or is_codama(document))


def read_idl(document: Any, partial: bool = False) -> Idl:
    """Raises BadInterface, and nothing else, whatever the JSON."""
    document, remarks = from_codama(document) if is_codama(document) else (document, [])
    source, notes = to_source(document)
    compiler, instructions = Compiler(source["types"]), source["instructions"]
    carriers = [bytes(each["discriminator"]) for each in instructions if "carriesEvents" in each]
    # Events that are sought in more places match other data, so their ranges must start again.
    sought = "".join(f"/in {carrier.hex()}" for carrier in carriers[:10])
    layouts: list[Layout] = []
    calls = _compile("call", instructions, compiler, layouts, "")
    events = _compile("evt", source["events"], compiler, layouts, sought)
    if not partial:
        require_readable(layouts)
    optional = {n: found for n, each in enumerate(instructions) if (found := _optional(each))}
    return Idl(
        source["address"] or None,
        tuple(layouts),
        source,
        calls,
        events,
        optional,
        tuple(carriers) if events else (),
        (*remarks, *notes),
    )


def _compile(
    kind: Kind, entries: list[Json], compiler: Compiler, layouts: list[Layout], sought: str
) -> Selectors:
    readers: dict[Mark, tuple[int, ReadRow]] = {}
    for entry in entries:
        place = f"{_WORDS[kind]} {quote(entry['name'])}"
        mark = bytes(entry["discriminator"]), entry.get("dataLength")
        layout = Layout(kind, entry["name"], _selector(entry) + sought, ())
        try:
            layout, read = _compiled(layout, entry, compiler, place)
        except OverLimit:
            raise
        except BadInterface as fault:
            compiler.forget()
            layout, read = layout._replace(fault=str(fault)), borsh.row([], 0)
        if mark in readers:  # the data could be either's, so neither can have it
            first = layouts[at := readers[mark][0]]
            twice = f"{place}: it has the same discriminator as {quote(first.name)}"
            layouts[at], layout = first._replace(fault=twice), layout._replace(fault=twice)
        readers.setdefault(mark, (len(layouts), read))
        layouts.append(layout)
    return Selectors(readers)


def _selector(entry: Json) -> str:
    start = bytes(entry["discriminator"])
    usual = {"dataLength": None, "fieldsAt": len(start)}
    unusual = (key for key in usual if entry.get(key, usual[key]) != usual[key])
    return start.hex() + "".join(f"/{key} {entry[key]}" for key in unusual)


def _compiled(
    layout: Layout, entry: Json, compiler: Compiler, place: str
) -> tuple[Layout, ReadRow]:
    if "unreadable" in entry:
        raise BadInterface(entry["unreadable"])
    members = _members(entry, compiler, place)
    accounts = tuple(name for name, _ in flattened(entry.get("accounts", [])))
    if len(members) + len(accounts) > MAX_FIELDS:
        raise BadInterface(f"{place}: it has more than {MAX_FIELDS} fields and accounts")
    columns = [
        borsh.as_bytea(node.reader) if node.column == "bytea" else node.reader
        for _, node in members
    ]
    fields = tuple(Field(name, node.column, node.long) for name, node in members)
    read = borsh.row(columns, entry.get("fieldsAt", len(entry["discriminator"])))
    return layout._replace(fields=fields, accounts=accounts), read


def _members(entry: Json, compiler: Compiler, place: str) -> list[tuple[str, Node]]:
    if (fields := entry.get("args", entry.get("fields"))) is not None:
        return compiler.members(fields, {}, place, 0)
    # An event's own struct is the row, so it is no level of nesting.
    node = compiler.node({"defined": {"name": entry["name"]}}, {}, place, -1)
    return [("value", node)] if node.members is None else list(node.members)


def _optional(entry: Json) -> OptionalAccounts | None:
    flags = [optional for _, optional in flattened(entry.get("accounts", []))]
    places = tuple(place for place, optional in enumerate(flags) if optional)
    omitted = "legacyOptionalAccountsStrategy" in entry
    return OptionalAccounts(places, len(flags), omitted) if places else None
