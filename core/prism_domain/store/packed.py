"""A batch that went from Kafka's bytes to COPY's in compiled code, and is parsed only on demand."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field

from prism_core.native import kernel
from prism_core.topic import Topic
from prism_decode.projections import PROJECTIONS

COPY_HEADER, COPY_TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"

# In the order of native/copy.c, each with its wire type.
_SOURCES = {
    Field.TYPE_UINT64: 0,
    Field.TYPE_UINT32: 0,
    Field.TYPE_INT64: 0,
    Field.TYPE_SFIXED32: 5,
    Field.TYPE_BOOL: 0,
    Field.TYPE_STRING: 2,
    Field.TYPE_BYTES: 2,
}
_TARGETS = ("integer", "bigint", "numeric", "boolean", "varlena", "microseconds", "seconds")
_ONLY = {
    Field.TYPE_SFIXED32: "integer",
    Field.TYPE_BOOL: "boolean",
    Field.TYPE_STRING: "text",
    Field.TYPE_BYTES: "bytea",
}
_OF_NUMBERS = ("integer", "bigint", "numeric", "timestamptz")
_FIELDS = 64


class Packed(Sequence[Any]):
    def __init__(
        self,
        topic: Topic[Any],
        values: list[bytes],
        data: bytes,
        runs: list[tuple[int, int, int]],
        oldest_us: int,
    ) -> None:
        self._parse, self._values = topic.message.FromString, values
        self.data, self.oldest_us = data, oldest_us
        self.places = Counter[tuple[int, int]]()
        """How many records each height and revision has."""
        for height, revision, count in runs:
            self.places[height, revision] += count

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, which: Any) -> Any:
        found = self._values[which]
        return list(map(self._parse, found)) if isinstance(which, slice) else self._parse(found)


def pack(topic: Topic[Any], values: list[bytes]) -> Packed | None:
    """None without the kernel, and for a table or a record that it leaves to Python."""
    copy, layout = kernel("copy"), _layout(topic)
    found = copy.pack(values, *layout) if copy and layout and values else None
    return Packed(topic, values, *found) if found else None


@cache
def _layout(topic: Topic[Any]) -> tuple[Any, ...] | None:
    projection = next((p for p in PROJECTIONS if p.topic is topic and p.chain == "solana"), None)
    fields = topic.message.DESCRIPTOR.fields_by_name
    plain = (
        f.type in _SOURCES and f.number < _FIELDS and not f.is_repeated for f in fields.values()
    )
    if not projection or not all(plain):
        return None
    columns, wires = bytearray(), bytearray([255] * _FIELDS)
    for name, column in projection.columns.items():
        if field := fields.get(name) or fields.get(f"{name}_us"):
            kind = column.type.partition("(")[0]
            if column.nullable or kind not in (
                [_ONLY[field.type]] if field.type in _ONLY else _OF_NUMBERS
            ):
                return None
            if kind == "timestamptz":
                kind = "microseconds" if field.name.endswith("_us") else "seconds"
            target = _TARGETS.index("varlena" if kind in ("text", "bytea") else kind)
            columns += bytes(
                (field.number, list(_SOURCES).index(field.type), target, field.has_presence)
            )
    used = set(columns[::4])
    for field in fields.values():  # text that no column takes would go unchecked
        if field.number in used or field.type != Field.TYPE_STRING:
            wires[field.number] = _SOURCES[field.type]
    place = (fields[name].number for name in ("slot", "tx_index", "revision", "created_at_us"))
    return bytes(columns), bytes(wires), *place
