"""An IDL or ABI that is far too large is refused before the work that grows with it."""

import json

import pytest

from prism_decode.abi.declared import Checker
from prism_decode.decoders.interface import read_interface
from prism_decode.decoders.layout import MAX_LAYOUTS, BadInterface
from prism_decode.idl import source

NAMES = [f"E{n}" for n in range(100_000)]
FILES = {
    "events": lambda: json.dumps([{"type": "event", "name": name} for name in NAMES]),
    "lines": lambda: "\n".join(f"event {name}(uint a)" for name in NAMES),
    "array of lines": lambda: json.dumps([f"event {name}(uint a)" for name in NAMES]),
    "instructions": lambda: json.dumps({"instructions": [{"name": name} for name in NAMES]}),
}


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_no_more_are_read_than_a_decoder_can_have(text, monkeypatch):
    read = []
    for owner, name in ((Checker, "event"), (source, "_instruction")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, real=real: read.append(1) or real(*given))
    with pytest.raises(BadInterface, match="more than 2,500 instructions and events"):
        read_interface(text().encode())
    assert len(read) <= MAX_LAYOUTS + 1


@pytest.mark.parametrize(
    "never_closed", [b"[" + b"{}," * 250_000, b"[" + b"0," * 1_000_001], ids=len
)
def test_json_of_too_many_values_is_not_parsed(never_closed):
    with pytest.raises(BadInterface, match="too many values"):
        read_interface(never_closed)
