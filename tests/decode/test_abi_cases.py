"""ABIs as users bring them, and logs as contracts write them."""

import json

import pytest

from prism_decode.decoders.interface import interface_of, read_interface
from prism_decode.decoders.layout import BadInterface
from tests.support.interfaces import as_file, planned, rows_of, stored_rows, values

PAID = {"type": "event", "name": "Paid", "inputs": [{"name": "amount", "type": "uint256"}]}
IMPLEMENTATION = "0x" + "1b" * 20


@pytest.fixture
def cases(recorded):
    return recorded / "cases/interfaces"


@pytest.fixture
def odd_logs(recorded):
    return json.loads((recorded / "cases/money/evm-odd-transfer-logs.json").read_bytes())


def test_longer_and_empty_data_give_rows_and_other_topics_do_not(cases, odd_logs):
    found = rows_of((cases / "erc20.abi.txt").read_bytes(), odd_logs)
    assert values(found["evt_transfer"], "log_index", "fit", "value", "undecoded_bytes") == [
        (0, "exact", "100", None),
        (3, "trailing", "103", "\\x" + "00" * 64),
        (5, "short", None, None),
        (6, "invalid", "106", f"\\x{106:064x}"),
    ]
    assert (found["evt_transfer"][2]["to"], found["unknown"]) == ("0x" + "aa" * 20, 3)


def test_a_released_source_gives_the_rows_that_it_gave(odd_logs):
    ends = [{"name": name, "type": "address", "indexed": True} for name in ("from", "to")]
    inputs = [*ends, {"name": "value", "type": "uint256"}]
    source = [{"type": "event", "name": n, "inputs": inputs} for n in ("No name", "Transfer")]
    found = stored_rows(planned(interface_of(source)), source, odd_logs)
    assert values(found["evt_transfer"], "log_index", "fit") == [(0, "exact"), (6, "invalid")]
    assert found["unknown"] == 5


@pytest.mark.parametrize(
    "name", ["Paid ", "Paid(uint256)", "Till.Paid", "event Paid", "2x", "P\u0430id", "Paid\x1b[2J"]
)
def test_an_event_whose_name_is_no_identifier_is_refused(name):
    with pytest.raises(BadInterface, match=r"entry 1: the event's name .* no identifier") as error:
        read_interface(as_file([PAID | {"name": name}]))
    assert str(error.value).isprintable()


def test_a_line_is_held_to_the_same_names():
    assert read_interface(b"event $_Paid2()").layouts[0].name == "$_Paid2"
    with pytest.raises(BadInterface, match=r"line 2: .* no identifier"):
        read_interface("event A()\nevent Payé()".encode())


def test_an_event_that_cannot_be_read_may_be_left_out(odd_logs):
    broken = PAID | {"inputs": [{"name": "side", "type": "Lib.Side"}]}
    file = [broken, "event Transfer(address indexed, address indexed, uint value)"]
    with pytest.raises(BadInterface, match="is no ABI type; --only can leave out 'Paid'"):
        read_interface(as_file(file))
    found = rows_of(file, odd_logs, partial=True, only=["Transfer"])
    assert found["evt_transfer"][0]["value"] == "100"


def test_typescript_is_to_be_saved_as_json(cases):
    scripts = [
        (cases / "ponder-abi.ts").read_text(),
        f"// generated\nexport default {json.dumps([PAID])} as const;",
        "[{ type: 'event', name: 'Paid', inputs: [] }]",
        "module.exports = ['event A()', { type: `event`, name: 'B' }]",
    ]
    for script in scripts:
        with pytest.raises(BadInterface, match=r"TypeScript.*save the array as JSON"):
            read_interface(script.encode())
    with pytest.raises(BadInterface, match="save the IDL's object as JSON"):
        read_interface(b'export type Till = { "instructions": [{ "name": "pay" }] };')
    with pytest.raises(BadInterface, match="not valid JSON"):
        read_interface(as_file([PAID])[:-1])


def test_an_empty_file_is_not_taken_for_an_abi():
    with pytest.raises(BadInterface, match="it is empty"):
        read_interface(b" \r\n")


def test_a_proxys_reply_names_the_implementation(cases):
    abi = read_interface((cases / "etherscan-proxy.json").read_bytes())
    assert [layout.name for layout in abi.layouts] == ["Upgraded"]
    assert f"the ABI of its implementation, {IMPLEMENTATION}," in abi.notes[0]


def test_only_a_proxy_gets_the_note_and_only_an_address_is_repeated():
    def read(abi, **contract):
        reply = {"status": "1", "result": [{"ABI": json.dumps(abi)} | contract]}
        return read_interface(as_file(reply))

    assert read([PAID], Proxy="0", Implementation="").notes == ()
    assert "\x1b" not in read([PAID], Proxy="1", Implementation="\x1b[2J").notes[0]
    with pytest.raises(BadInterface, match=f"declares no event.*{IMPLEMENTATION}"):
        read([], IsProxy="true", ImplementationAddress=IMPLEMENTATION)
