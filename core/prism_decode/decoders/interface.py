"""Tells an IDL from an ABI, as either lies in a user's file."""

import json
import re
from typing import Any

from prism_decode.abi.read import Abi, open_abi, read_abi
from prism_decode.decoders.layout import MAX_CONTAINERS, MAX_FILE_BYTES, BadInterface
from prism_decode.idl.read import Idl, is_idl, read_idl

_MAX_COMMAS = 1_000_000
_AFTER_REMARKS = re.compile(r"(?:(?:```|//|#)[^\n]*+\s++)++(?:\[\s*+)?\{")
_ABI_OBJECT = re.compile(r"""type["']?\s*+:\s*+["'`](?:event|function)["'`]""")
_IDL_OBJECT = re.compile(r"""instructions["']?\s*+:\s*+\[""")
_JSON_START = re.compile(r'(?:\[\s*+)?\{\s*+"')


def read_interface(data: bytes, partial: bool = False) -> Idl | Abi:
    """With `partial`, what cannot be read gives a layout with a fault instead of a refusal."""
    if len(data) > MAX_FILE_BYTES:
        raise BadInterface(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
    if data.count(b"{") + data.count(b"[") > MAX_CONTAINERS or data.count(b",") > _MAX_COMMAS:
        raise BadInterface("it holds too many values for an IDL or an ABI; leave some out")
    try:
        text = data.decode(json.detect_encoding(data)).strip()
    except UnicodeError:
        raise BadInterface("it is not text in UTF-8 or UTF-16") from None
    if not text:
        raise BadInterface("it is empty")
    try:
        document = json.loads(text)
    except RecursionError:
        raise BadInterface("its JSON is nested too deeply") from None
    except ValueError as error:
        if cause := _why_not_json(text, error):
            raise BadInterface(cause) from None
        return read_abi(text, partial)
    return read_idl(document, partial) if is_idl(document) else read_abi(document, partial)


def interface_of(source: Any) -> Idl | Abi:
    """Opens a stored source, which is held to no rule for files that came after it."""
    return open_abi(source) if isinstance(source, list) else read_idl(source, partial=True)


def _why_not_json(text: str, error: ValueError) -> str | None:
    """None for what may be lines of events."""
    if _AFTER_REMARKS.match(text):
        return "it is not valid JSON: remove the comment or the fence"
    if not _JSON_START.match(text):
        for sign, what in (_IDL_OBJECT, "the IDL's object"), (_ABI_OBJECT, "the array"):
            if sign.search(text):
                how = "which JSON.stringify writes"
                return f"it is TypeScript or JavaScript: save {what} as JSON, {how}"
    if text.startswith("{") or text[1:].lstrip().startswith("{"):
        return f"it is not valid JSON: {error}"
    return None
