"""Finds the events in each form of file that holds an ABI."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from heapq import merge
from itertools import accumulate
from typing import Any

import msgspec

from prism_decode.abi.declared import Json, quoted
from prism_decode.abi.lines import Parser
from prism_decode.decoders.layout import MAX_FILE_BYTES, BadInterface

MAX_ENTRIES = 100_000
_MAX_WRAPPERS = 8
_OBJECTS = re.compile(r"\s*+(?:\[\s*+)?\{")
_UNVERIFIED = "Contract source code not verified"
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{40}")


def event_entries(document: Any) -> Iterator[tuple[str, Json]]:
    """Each after its place in the file. Nothing but its type has been checked."""
    for _ in range(_MAX_WRAPPERS):
        if isinstance(document, str):
            text = _plain(document)
            if (document := _parsed(text)) is None:
                return ((f"line {number}", entry) for number, entry in Parser(text).events())
        elif isinstance(document, list):
            return ((f"entry {number}", entry) for number, entry in _listed(document))
        elif isinstance(document, dict):
            document = _inside(document)
        else:
            break
    raise BadInterface("this is no ABI: expected a JSON array, an artefact or lines of events")


def proxy_note(document: Any) -> str | None:
    """Of a block explorer's reply about a proxy, whose own ABI has little but its upgrades."""
    match document:
        case {"result": [{"Proxy": "1" | 1} | {"IsProxy": "true" | True} as contract, *_]}:
            given = str(contract.get("Implementation") or contract.get("ImplementationAddress"))
            named = f", {given}," if _ADDRESS.fullmatch(given) else ""
            return (
                "This is the ABI of a proxy. For the contract's own events, add the ABI of its "
                f"implementation{named} with the proxy's address as --address"
            )
    return None


def _plain(text: str) -> str:
    if len(text) > MAX_FILE_BYTES:
        raise BadInterface(f"the ABI is larger than {MAX_FILE_BYTES >> 20} MiB")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _parsed(text: str) -> Any:
    """None for lines, which can start as JSON does: a JavaScript array of strings."""
    if not text.lstrip().startswith(("[", "{")):
        return None
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        if _OBJECTS.match(text):
            raise BadInterface(f"the ABI is not valid JSON: {error}") from None
        return None


def _inside(document: Json) -> Any:
    if "abi" in document:  # Hardhat, Foundry and Truffle
        return document["abi"]
    if isinstance(output := document.get("output"), dict) and "abi" in output:  # solc's metadata
        return output["abi"]
    if "result" in document:
        return _from_explorer(document)
    if isinstance(document.get("type"), str):
        return [document]
    raise BadInterface('this object holds no ABI: it has no "abi", "output.abi" or "result"')


def _from_explorer(reply: Json) -> Any:
    result = reply["result"]
    if reply.get("status") in ("0", 0):
        said = [text for text in (result, reply.get("message")) if text and isinstance(text, str)]
        cause = quoted(said[0]) if said else "it names no cause"
        raise BadInterface(f"the file is an error reply of a block explorer: {cause}")
    if isinstance(result, list) and result and isinstance(result[0], dict):  # getsourcecode
        result = result[0].get("ABI", result)
    if result == _UNVERIFIED:
        raise BadInterface(f"the block explorer has no ABI: {quoted(result)}")
    return result


def _listed(entries: list[Any]) -> Iterator[tuple[int, Json]]:
    """ethers lets objects and lines stand in one array. A struct's line serves all the others."""
    if len(entries) > MAX_ENTRIES:
        raise BadInterface(f"the ABI has more than {MAX_ENTRIES:,} entries")
    objects, lines = [], []
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict | str):
            raise BadInterface(f"entry {number}: it must be an object or a string")
        if isinstance(entry, dict) and entry.get("type") == "event":
            objects.append((number, entry))
        lines.append(_plain(entry) if isinstance(entry, str) else "")
    starts = list(accumulate((text.count("\n") + 1 for text in lines), initial=1))
    parser = Parser("\n".join(lines), "entry", partial(bisect_right, starts))
    return merge(objects, parser.events(), key=lambda found: found[0])
