"""What adding a decoder says about its file, and what it lets be left out."""

import json

import pytest

from prism_decode.decoders.layout import BadInterface
from tests.support.decoders import add


@pytest.fixture
def file(recorded):
    return lambda name: json.loads((recorded / f"cases/interfaces/{name}.json").read_bytes())


def test_only_leaves_out_an_instruction_that_cannot_be_read(stack, file):
    document = file("undefined-type.idl")
    for only in [], [""], ["pay,setDeadline"]:
        with pytest.raises(BadInterface, match="type 'UnixTimestamp' is not defined"):
            add(stack, "orders", document, only=only)
    added = add(stack, "orders", document, only=["pay"])
    assert [table.name for table in added.plan.tables] == ["call_pay"]
    assert stack.query("SELECT amount FROM orders.call_pay") == []


def test_a_proxys_implementation_is_named(stack, file):
    (note,) = add(stack, "proxy", file("etherscan-proxy")).notes
    assert "0x" + "1b" * 20 in note


def test_an_anonymous_event_gets_no_table_that_nothing_could_fill(stack):
    file = ["event Named(uint8 a)", "event Nameless(uint8 b) anonymous"]
    with pytest.raises(BadInterface, match="evt_nameless is anonymous, so it needs --address"):
        add(stack, "mixed", file, only=["Nameless"])
    anywhere = add(stack, "mixed", file)
    assert [table.name for table in anywhere.plan.tables] == ["evt_named"]
    assert "gets no table" in anywhere.notes[0]
    assert len(add(stack, "mixed", file, addresses=["0x" + "1b" * 20]).plan.tables) == 2
