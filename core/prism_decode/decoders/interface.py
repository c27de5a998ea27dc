"""Tells an IDL from an ABI, as either lies in a user's file."""

import json
import re
from typing import Any

from prism_decode.abi.read import Abi, read_abi
from prism_decode.decoders.layout import MAX_CONTAINERS, MAX_FILE_BYTES, BadInterface
from prism_decode.idl.read import Idl, read_idl

_MAX_COMMAS = 1_000_000
_AFTER_REMARKS = re.compile(r"(?:(?:```|//|#)[^\n]*+\s++)++(?:\[\s*+)?\{")


def read_interface(data: bytes) -> Idl | Abi:
    if len(data) > MAX_FILE_BYTES:
        raise BadInterface(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
    if data.count(b"{") + data.count(b"[") > MAX_CONTAINERS or data.count(b",") > _MAX_COMMAS:
        raise BadInterface("it holds too many values for an IDL or an ABI; leave some out")
    try:
        text = data.decode(json.detect_encoding(data)).strip()
    except UnicodeError:
        raise BadInterface("it is not text in UTF-8 or UTF-16") from None
    try:
        document = json.loads(text)
    except RecursionError:
        raise BadInterface("its JSON is nested too deeply") from None
    except ValueError as error:
        if text.startswith("{") or text[1:].lstrip().startswith("{"):
            raise BadInterface(f"it is not valid JSON: {error}") from None
        if _AFTER_REMARKS.match(text):
            raise BadInterface("it is not valid JSON: remove the comment or the fence") from None
        return read_abi(text)
    return interface_of(document)


def interface_of(document: Any) -> Idl | Abi:
    is_idl = isinstance(document, dict) and "instructions" in document
    return read_idl(document) if is_idl else read_abi(document)
