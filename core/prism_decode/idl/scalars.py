"""The types of a fixed size: how each is unpacked, its value in JSON, and its column."""

import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from prism_decode.decoders.layout import INVALID, integer_type
from prism_decode.solana.transaction import address


class Misfit(Exception):
    """The data is not of the type. Its one argument is the row's fit."""


class Scalar(NamedTuple):
    code: str
    """For `struct`."""
    convert: Callable[[Any], Any]
    column: str


def _boolean(byte: int) -> bool:
    if byte > 1:
        raise Misfit(INVALID)
    return byte == 1


def _float(value: float) -> float | str:
    """JSON has no number for these three, and PostgreSQL takes them as text."""
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _integer(bits: int, signed: bool) -> Scalar:
    def wide(data: bytes) -> str:
        return str(int.from_bytes(data, "little", signed=signed))

    column = integer_type(bits, signed)
    if bits > 64:
        return Scalar(f"{bits // 8}s", wide, column)
    code = {8: "b", 16: "h", 32: "i", 64: "q"}[bits]
    return Scalar(code if signed else code.upper(), str if bits == 64 else int, column)


def _big_endian(little: Scalar) -> Scalar:
    packed = struct.Struct(f"<{little.code}")
    return Scalar(
        f"{packed.size}s", lambda data: little.convert(*packed.unpack(data[::-1])), little.column
    )


SCALARS = {
    "bool": Scalar("B", _boolean, "boolean"),
    "f32": Scalar("f", _float, "double precision"),
    "f64": Scalar("d", _float, "double precision"),
    "pubkey": Scalar("32s", address, "text"),
} | {
    f"{letter}{bits}": _integer(bits, letter == "i")
    for letter in "ui"
    for bits in (8, 16, 32, 64, 128, 256)
}
SCALARS |= {f"{name}be": _big_endian(kind) for name, kind in SCALARS.items() if name[0] in "uif"}
SCALARS |= {f"bool{n}": Scalar(SCALARS[f"u{n}"].code, _boolean, "boolean") for n in (16, 32, 64)}
