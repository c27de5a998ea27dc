"""The bytes of Codama's constants, which mark instructions and stand for absent values."""

import binascii
from typing import Any

from based58 import b58decode

from prism_decode.decoders.layout import MAX_NESTING, BadInterface
from prism_decode.idl.checks import Budget, Json, is_count, name_of, quote

_WIDTHS = {f"{sign}{8 * size}": size for sign in "ui" for size in (1, 2, 4, 8, 16)}
_MAX_BYTES = 1024


def link_name(link: Json, home: str) -> str:
    """The name of a defined type, after its program's. `home` is where the link stands."""
    program = link.get("program")
    owner = name_of(program, "a link's program") if program else home
    return f"{owner}.{name_of(link, 'a link')}"


def kind_of(node: Any) -> str:
    kind = node.get("kind") if isinstance(node, dict) else None
    return quote(kind) if isinstance(kind, str) else "node of no kind"


class Constants:
    def __init__(self, types: dict[str, Any], budget: Budget) -> None:
        self._types, self._budget = types, budget

    def of(self, constant: Any, home: str) -> bytes:
        match constant:
            case {"type": kind, "value": value}:
                return self.encode(kind, value, home)
        raise BadInterface("a constant needs a type and a value")

    def joined(self, constants: Any, home: str) -> bytes:
        if not isinstance(constants, list | None):
            raise BadInterface("its hidden constants must be a list")
        return b"".join(self.of(constant, home) for constant in constants or ())

    def encode(self, kind: Any, value: Any, home: str, depth: int = 0) -> bytes:
        try:
            found = self._encode(kind, value, home, depth + 1) if depth <= MAX_NESTING else None
        except BadInterface:
            raise
        except (ValueError, OverflowError):
            found = None
        if found is None or len(found) > _MAX_BYTES:
            raise BadInterface(f"the value of a {kind_of(value)} does not fit its {kind_of(kind)}")
        self._budget.spend(1 + len(found) // 8, "its constants")
        return found

    def _encode(self, kind: Any, value: Any, home: str, depth: int) -> bytes | None:
        def inner(kind: Any, value: Any) -> bytes:
            return self.encode(kind, value, home, depth)

        match kind, value:
            case _, {"kind": "constantValueNode", "type": own, "value": given}:
                return inner(own, given)
            case {"kind": "definedTypeLinkNode"}, _:
                self._budget.spend(len(name := link_name(kind, home)) // 1000, "its constants")
                return self.encode(self._types.get(name), value, name.partition(".")[0], depth)
            case {"kind": "numberTypeNode", "format": str(form)}, {"number": int(number)}:
                if form in _WIDTHS:
                    big = kind.get("endian") == "be"
                    return number.to_bytes(
                        _WIDTHS[form], "big" if big else "little", signed=form[0] == "i"
                    )
            case {"kind": "booleanTypeNode", "size": size}, {"boolean": bool(flag)}:
                return inner(size, {"number": int(flag)})
            case {"kind": "fixedSizeTypeNode", "size": size, "type": item}, _:
                if is_count(size, _MAX_BYTES):
                    return inner(item, value)[:size].ljust(size, b"\0")
            case {"kind": "sizePrefixTypeNode", "prefix": prefix, "type": item}, _:
                body = inner(item, value)
                return inner(prefix, {"number": len(body)}) + body
            case {"kind": "bytesTypeNode"}, {"data": str(data), "encoding": encoding}:
                return _decoded(data, encoding)
            case {"kind": "stringTypeNode", "encoding": encoding}, {"string": str(data)}:
                return _decoded(data, encoding)
            case {"kind": "publicKeyTypeNode"}, {"publicKey": str(data)}:
                return _decoded(data, "base58")
            case {"item": item, "count": {"kind": "fixedCountNode"}}, {"items": list(items)}:
                return b"".join(inner(item, each) for each in items)
            case {"variants": list(variants), "size": size}, {"variant": name}:
                self._budget.spend(len(variants) // 8, "its constants")
                for index, variant in enumerate(variants):
                    match variant:
                        case {"kind": "enumEmptyVariantTypeNode", "name": own} if own == name:
                            return inner(size, {"number": variant.get("discriminator", index)})
        return None


def _decoded(data: str, encoding: Any) -> bytes | None:
    match encoding if len(data) <= 2 * _MAX_BYTES else None:
        case "utf8":
            return data.encode()
        case "base16":  # Codama writes an index below 16 with one digit
            return bytes.fromhex(data.zfill(2) if data else data)
        case "base58":
            return b58decode(data.encode())
        case "base64":
            return binascii.a2b_base64(data, strict_mode=True)
    return None
