"""Turns records into rows for a binary COPY. A column takes the field of the same name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from psycopg.sql import Composed, Identifier

from prism_core.topic import Topic
from prism_decode.declaration import BIGINT, BYTES, INTEGER, TEXT, TIME, Column
from prism_decode.projections import PROJECTIONS
from prism_decode.records import DLQ
from prism_runtime.postgres.compose import joined

_Values = Callable[[Sequence[Any]], list[Any]]

# On the wire a timestamptz is a bigint of microseconds since 2000, so no datetime is built.
_EPOCH_US = 946_684_800_000_000

_LETTER_KEY = {"topic": TEXT, "partition": INTEGER, "offset": BIGINT, "tx_index": INTEGER}
_LETTER = {"chain_id": BIGINT, "height": BIGINT, "reason": TEXT, "payload": BYTES}


class Unstorable(Exception):
    """A record has a value that no column can hold: something other than Prism wrote it."""


class Layout:
    """The columns of a topic's table that its records fill."""

    def __init__(
        self, topic: Topic[Any], columns: Mapping[str, Column], key: Sequence[str]
    ) -> None:
        self.table, self.key = str(topic.table), list(key)
        self.columns: list[str] = []
        self.types: list[str] = []
        self._values: list[_Values] = []
        fields = topic.message.DESCRIPTOR.fields_by_name
        for name, column in columns.items():
            if field := fields.get(name) or fields.get(f"{name}_us"):
                kind = column.type.partition("(")[0]
                self.columns.append(name)
                self.types.append("bigint" if kind == "timestamptz" else kind)
                read = _reader if field.has_presence or not column.nullable else _unless_odd
                self._values.append(read(field, _converter(field, kind)))

    def rows(self, records: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
        """Column by column, which keeps the loops out of Python."""
        return zip(*(values(records) for values in self._values), strict=True)


@cache
def layout_of(topic: Topic[Any]) -> Layout:
    if topic is DLQ:
        return Layout(topic, _LETTER_KEY | _LETTER | {"created_at": TIME}, list(_LETTER_KEY))
    projection = next(p for p in PROJECTIONS if p.topic is topic)
    return Layout(topic, projection.columns, projection.key)


def of(alias: str, columns: Sequence[str]) -> Composed:
    return joined(Identifier(alias, name) for name in columns)


def _converter(field: FieldDescriptor, kind: str) -> Callable[[Any], Any] | None:
    if kind == "timestamptz":
        if field.name.endswith("_us"):
            return (-_EPOCH_US).__add__
        return lambda seconds: seconds * 1_000_000 - _EPOCH_US
    if kind == "jsonb":
        return dict
    if field.is_repeated:
        return list
    if kind == "numeric" and field.type == FieldDescriptor.TYPE_STRING:
        return int
    return None


def _reader(field: FieldDescriptor, convert: Callable[[Any], Any] | None) -> _Values:
    name, get = field.name, attrgetter(field.name)
    if field.has_presence:
        if convert:
            return lambda records: [convert(get(r)) if r.HasField(name) else None for r in records]
        return lambda records: [get(r) if r.HasField(name) else None for r in records]
    if convert:
        return lambda records: list(map(convert, map(get, records)))
    return lambda records: list(map(get, records))


def _unless_odd(field: FieldDescriptor, convert: Callable[[Any], Any] | None) -> _Values:
    """For a field that was released with no way to be absent."""
    name, get = field.name, attrgetter(field.name)

    def value(record: Any) -> Any:
        if (found := get(record)) in ("", []) or name in getattr(record, "odd", ()):
            return None
        return convert(found) if convert else found

    return lambda records: list(map(value, records))
