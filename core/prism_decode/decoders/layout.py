"""What an IDL and an ABI have in common once they are read, and the limits on both."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

MAX_FILE_BYTES = 16 * 2**20
MAX_CONTAINERS = 250_000
"""Objects and arrays in one JSON text. Parsed, each takes thirty times its bytes."""
MAX_LAYOUTS = 2500
TOO_MANY = f"it has more than {MAX_LAYOUTS:,} instructions and events"
MAX_NESTING = 32
"""Of a type in a file, and of a value on the chain."""
MAX_FIELDS = 400
"""Of one table, an instruction's accounts included."""
MAX_VALUES = 100_000
"""In one row, counting each item of each list."""

EXACT, TRAILING, SHORT, CUT = "exact", "trailing", "short", "cut"
UNKNOWN_VARIANT, INVALID, TOO_LARGE = "unknown_variant", "invalid", "too_large"


class BadInterface(ValueError):
    """The file cannot be used. The message names the cause and the place, for its user."""


class OverLimit(BadInterface):
    """The file as a whole is too much, so it is not read on in search of what can be used."""


class Field(NamedTuple):
    name: str
    """As the file spells it, which may be empty, or anything at all."""
    type: str
    """In PostgreSQL."""
    long: bool = False
    """A value can have any length."""


class Layout(NamedTuple):
    """One instruction or event."""

    kind: Literal["call", "evt"]
    name: str
    selector: str
    """What tells it from all others on the chain. With another, it matches other data."""
    fields: tuple[Field, ...]
    accounts: tuple[str, ...] = ()
    fault: str = ""
    """Why it cannot be read. Such a layout must get no table."""


def require_readable(layouts: Sequence[Layout]) -> None:
    for layout in layouts:
        if layout.fault:
            way_out = f"; --only can leave out {layout.name[:60]!r}"
            raise BadInterface(layout.fault + way_out * any(not each.fault for each in layouts))


class Reading(NamedTuple):
    fit: str
    values: list[Any]
    """As JSON that the column's type takes, in the order of the fields. It may end early."""
    rest: bytes
    """What was not read: from the first field that is not in `values`, or after the last."""


def integer_type(bits: int, signed: bool) -> str:
    """The narrowest that holds every value exactly."""
    if bits + (not signed) <= 64:
        return "integer" if bits + (not signed) <= 32 else "bigint"
    return f"numeric({len(str(2 ** (bits - signed)))})"


def as_text(data: bytes) -> str:
    """As a memo's: PostgreSQL takes neither bad UTF-8 nor NUL."""
    return data.decode(errors="replace").replace("\0", "")
