"""Each form of file that holds an ABI, and those that cannot be used."""

import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prism_decode.abi.read import read_abi
from prism_decode.decoders.layout import MAX_FILE_BYTES, BadInterface, Field, Layout
from prism_decode.evm.token_logs import TRANSFER


def event(*inputs, name="E", **more):
    return {"type": "event", "name": name, "inputs": list(inputs)} | more


def given_as(kind, name="", **more):
    return {"type": kind, "name": name} | more


LINE = "event Transfer(address indexed from, address indexed to, uint256 value)"
ENTRY = event(
    *(given_as("address", end, indexed=True, internalType="address") for end in ("from", "to")),
    given_as("uint256", "value", indexed=False),
    name="Transfer",
    anonymous=False,
)
BARE = [{"type": "constructor"}, {"name": "old", "inputs": [{"type": "Lib.Odd storage"}]}, ENTRY]
FORMS = {
    "bare": BARE,
    "unparsed": "\ufeff" + json.dumps(BARE),
    "artefact": {"contractName": "Coin", "abi": BARE, "bytecode": {"object": "0x60"}},
    "metadata": {"compiler": {"version": "0.8.26"}, "output": {"abi": BARE}},
    "getabi": {"status": "1", "message": "OK", "result": json.dumps(BARE)},
    "getsourcecode": {"status": "1", "result": [{"SourceCode": "", "ABI": json.dumps(BARE)}]},
    "one event": ENTRY,
    "strings": ["function f(uint a) view returns (uint)", "error No() // event Not()", LINE],
    "repeats": [ENTRY, LINE, LINE.replace("value", "wad")],
    "line": LINE,
    "ethers": f'[\r\n  "constructor(string a)",\r\n\r\n  "{LINE}", // event Not()\r\n]',
    "viem": f"const event = parseAbi([\n  '{LINE}',\n  `error No(uint a)`,\n]) as const",
    "solidity": """
        # from the token
        struct Unused { mapping(address => uint) held; }
        /* event Old(uint a);
        */ event Transfer (
            address payable indexed from,  /// who's paying
            address indexed to,
            uint value
        );
        function send(address to)
            external returns(uint256);
    """,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same(form):
    abi = read_abi(FORMS[form])
    fields = Field("from", "text"), Field("to", "text"), Field("value", "numeric(78)")
    assert abi.layouts == (Layout("evt", "Transfer", f"{TRANSFER}/110", fields),)
    assert abi == read_abi(json.loads(json.dumps(abi.source))) == read_abi(LINE)
    assert len(json.dumps(abi.source)) < 250


def test_tuples_are_written_in_three_ways():
    inline = read_abi("event E((uint a, (bool on)[2] b)[] all)")
    assert inline == read_abi("event E(tuple(uint256 a, tuple(bool on)[2] b)[] all)")
    structs = ["struct A { uint a; Lib.B[2] b; }", "event E(A[] all)", "struct B { bool on }"]
    assert inline == read_abi(structs)


def test_overloads_stay_in_file_order():
    lines = ["event B(uint a)", event(name="A"), "event B(int a)", "event B(uint indexed a)"]
    abi = read_abi([*lines, "event B(uint a) anonymous"])
    assert [layout.name for layout in abi.layouts] == ["B", "A", "B", "B", "B"]
    assert (len({layout.selector for layout in abi.layouts}), abi.anonymous) == (5, {4})
    assert read_abi(abi.source) == abi


def test_each_type_has_its_column():
    columns = {"int32": "integer", "uint32": "bigint", "int64": "bigint", "uint64": "numeric(20)"}
    columns |= {"ufixed": "numeric", "bool": "boolean", "uint8[1]": "jsonb", "(bool)": "jsonb"}
    texts = "address", "bytes", "byte", "function", "string", "bool[1] indexed", "(bool) indexed"
    columns |= dict.fromkeys(texts, "text")
    (layout,) = read_abi(f"event E({', '.join(columns)})").layouts
    long = "uint8[1]", "(bool)", "bytes", "string"
    assert layout.fields == tuple(Field("", columns[kind], kind in long) for kind in columns)


def test_a_hostile_name_stays_a_name():
    name = '"; DROP TABLE blocks; --\0\x1b' + "é" * 5000
    (layout,) = read_abi(event(given_as("bool", name), name=name, anonymous=True)).layouts
    assert (layout.name, layout.fields[0].name) == (name, name)


def test_the_limits_themselves_are_allowed():
    deep = "(" * 16 + "bool" + "[]" * 16 + ")" * 16
    abi = read_abi(f"event E({deep}{', bool' * 399})")
    assert len(read_abi(abi.source).layouts[0].fields) == 400


DOUBLING = "".join(f"struct S{n} {{ S{n + 1} a; S{n + 1} b; }}" for n in range(30))
REFUSED = [
    (None, "this is no ABI"),
    ({"abi": 5}, "this is no ABI"),
    ({"instructions": []}, "holds no ABI"),
    (BARE[:2], "declares no event"),
    ("", "declares no event"),
    ('[{"type": "event",', "not valid JSON"),
    ({"status": "0", "message": "NOTOK", "result": "Invalid API Key"}, "error.*'Invalid API Key'"),
    ({"status": "0", "message": "No data found", "result": None}, "'No data found'"),
    ({"status": "1", "result": [{"ABI": "Contract source code not verified"}]}, "not verified"),
    ([ENTRY, 7], "entry 2: it must be an object"),
    ([event(name=None)], "entry 1: an event has no name"),
    ([event(name="\ud800")], "is not Unicode"),
    ([event(inputs={})], "event 'E': its inputs must be a list"),
    ([event("bool")], "input 1: it must be an object"),
    ([event(given_as(["bool"]))], "its type must be a string"),
    ([event(given_as("tuple", "a"))], "input 'a': its components must be a list"),
    ([event(given_as("bool", indexed="false"))], "indexed must be true or false"),
    ([event(given_as("x", "\n" + "n" * 99))], r"input '\\nn{59}': 'x' is no ABI type"),
    *(
        ([event(given_as(kind))], "is no ABI type")
        for kind in ("uint7", "int264", "bytes33", "uint08", "fixed8x81", "bool[-1]", "bool[", "")
    ),
    ([event(given_as(f"bool[{'9' * 5000}]"))], "is no ABI type"),
    (f"event E({'bool indexed,' * 4})", "more than 3 inputs are indexed"),
    (f"event E({'bool indexed,' * 5}) anonymous", "more than 4"),
    (f"event E({'bool,' * 401})", "more than 400 inputs"),
    (f"event E(bool{'[]' * 33})", "more than 32 deep"),
    (f"event E({'(' * 17}bool{'[]' * 16}{')' * 17})", "more than 32 deep"),
    ("struct A { A[] a; }\nevent E(A a)", "line 1: .* more than 32 deep"),
    (DOUBLING + "struct S30 { bool a; } event E(S0 a)", "too many or too large"),
    (event(name="E" * 600_000), "too many or too large"),
    ("/*\n*/\nevent E(IERC20 token)", "line 3: 'IERC20' is no ABI type: write address"),
    (["function f(\n)", "event E(\nbool a b)"], r"entry 2: expected ',' or '\)', but found 'b'"),
    ("event E(bool a\n", "line 1: .* found the end"),
    ("event (bool a)", "expected the event's name"),
    (f"{LINE}\nevnt Paid(uint a)", 'line 2: a declaration must start with "event"'),
    (f"{LINE}\nPaid(uint indexed a)", 'line 2: a declaration must start with "event"'),
]


@pytest.mark.parametrize(("document", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_a_bad_file_is_refused_with_its_cause_and_place(document, cause):
    with pytest.raises(BadInterface, match=cause):
        read_abi(document)


@pytest.mark.parametrize(
    ("start", "repeated"),
    [
        *(("", part) for part in ("/*a", "#\n", "[", '{"abi":', "event E()", "struct A{", "a")),
        *(("event E(", part) for part in ("(", "bool,", " ")),
        ("event E(bool", "[]"),
    ],
)
def test_the_largest_file_is_refused_quickly(start, repeated):
    text = (start + repeated * (MAX_FILE_BYTES // len(repeated)))[:MAX_FILE_BYTES]
    began = time.process_time()
    with pytest.raises(BadInterface):
        read_abi(text)
    assert time.process_time() - began < 3


WORDS = "event", "struct", "tuple", "uint", "bool", "indexed", "anonymous", "A", "2", "²", "\ud800"
KEYS = "abi", "result", "status", "output", "type", "name", "inputs", "components", "indexed"
TEXTS = st.lists(st.sampled_from([*WORDS, *"()[]{},;\n'", "event A(", "/*"])).map(" ".join)
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.sampled_from(WORDS) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)


@settings(max_examples=150)
@given(TEXTS | JSON | JSON.map(event))
def test_anything_is_read_or_refused(document):
    try:
        abi = read_abi(document)
    except BadInterface as refusal:
        assert str(refusal).isprintable()
    else:
        assert read_abi(abi.source) == abi
