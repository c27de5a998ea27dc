"""An event as the topic's `Event` message, whose `data` is a `google.protobuf.Struct`.

The library fills a Struct in Python, a value at a time, which costs as much as making the event.
Encoded fields can simply be joined, and all but their texts repeat from event to event.
"""

import struct
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from prism_core.pb.events_pb2 import Event

# Each is a field's number and wire type.
_DATA, _ENTRY, _KEY, _VALUE, _ITEM = b"\x22", b"\x0a", b"\x0a", b"\x12", b"\x0a"
_NULL, _NUMBER, _STRING, _BOOL = b"\x08\0", b"\x11", b"\x1a", b"\x20"
_STRUCT, _LIST = b"\x2a", b"\x32"


def event_record(event: Mapping[str, Any], wallet: str) -> bytes:
    rest = Event(type=event["type"], id=event["id"], timestamp=event["timestamp"], wallet=wallet)
    return rest.SerializeToString() + _field(_DATA, _struct(event["data"]))


def _struct(fields: Mapping[str, Any]) -> bytes:
    parts: list[bytes] = []
    for name, value in fields.items():
        if type(value) is str:
            text = value.encode()
            parts += _before_text(name, len(text)), text
        elif type(value) in (list, dict):
            parts.append(_entry(name, value))
        else:
            parts.append(_scalar_entry(name, value))
    return b"".join(parts)


def _entry(name: str, value: object) -> bytes:
    return _field(_ENTRY, _field(_KEY, name.encode()) + _field(_VALUE, _value(value)))


_scalar_entry = lru_cache(maxsize=4096, typed=True)(_entry)


@lru_cache(maxsize=4096)
def _before_text(name: str, length: int) -> bytes:
    return _entry(name, " " * length)[: -length or None]


def _value(value: Any) -> bytes:
    if isinstance(value, str):
        return _field(_STRING, value.encode())
    if value is None:
        return _NULL
    if isinstance(value, bool):
        return _BOOL + bytes([value])
    if isinstance(value, dict):
        return _field(_STRUCT, _struct(value))
    if isinstance(value, list):
        return _field(_LIST, b"".join([_field(_ITEM, _value(item)) for item in value]))
    return _NUMBER + struct.pack("<d", value)


def _field(tag: bytes, content: bytes) -> bytes:
    length = len(content)
    while length > 127:
        tag, length = b"%b%c" % (tag, length & 127 | 128), length >> 7
    return b"%b%c%b" % (tag, length, content)
