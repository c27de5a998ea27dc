"""What read_idl makes of files, good and hostile, and its readers of hostile data."""

import copy
import json
import random
import time
import tracemalloc
from hashlib import sha256

import pytest

from prism_decode.decoders.layout import MAX_FIELDS, MAX_NESTING, MAX_VALUES, BadInterface, Field
from prism_decode.idl.read import read_idl
from tests.support.idls import alias, define, defined, enum, named, reading, with_args
from tests.support.refracting import wallet

T = {"generic": "T"}
UNIT = define("Unit", [])
LIST = define("List", named(head=T, tail={"option": defined("List", T)}), "T")
LIE = b"\xff\xff\xff\xff"


def with_call(**call):
    return {"instructions": [{"name": "go"} | call]}


def nested(wrap, inner, times):
    for _ in range(times):
        inner = wrap(inner)
    return inner


def test_columns():
    columns = {
        "integer": ["u8", "i32", {"option": "u16"}],
        "bigint": ["u32", "i64", defined("Time")],
        "numeric(20)": ["u64", {"coption": "u64"}],
        "numeric(39)": ["u128", "i128"],
        "numeric(78)": ["u256"],
        "boolean": ["bool", {"option": {"option": "bool"}}],
        "text": ["string", "pubkey", "publicKey"],
        "bytea": ["bytes", {"option": "bytes"}],
        "double precision": ["f32", "f64"],
        "jsonb": [{"vec": "u8"}, {"array": ["u8", 2]}, {"option": defined("Unit")}],
    }
    for column, types in columns.items():
        for spelled in types:
            idl = read_idl(with_args(define("Time", alias("i64")), UNIT, a=spelled))
            long = spelled == "string" or column in ("bytea", "jsonb")
            assert idl.layouts[0].fields == (Field("a", column, long),)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("swapV2", "swap_v2"),
        ("initialize2", "initialize2"),
        ("mip1Sell", "mip1_sell"),
        ("goToABin", "go_to_a_bin"),
        ("swapXToY", "swap_x_to_y"),
        ("CreateNFTPool", "create_nft_pool"),
        ("already_snake", "already_snake"),
    ],
)
def test_a_legacy_discriminator_is_made_from_the_rust_name(name, function):
    (layout,) = read_idl(with_call(name=name)).layouts
    assert layout.selector == sha256(f"global:{function}".encode()).hexdigest()[:16]


def test_the_address_is_taken_from_either_place_unless_it_is_none():
    assert read_idl(with_call() | {"address": wallet(1)}).address == wallet(1)
    assert read_idl(with_call() | {"metadata": {"address": wallet(2)}}).address == wallet(2)
    assert read_idl(with_call() | {"metadata": {"address": "TODO"}}).address is None


def test_groups_of_accounts_are_flattened_and_names_kept_as_they_are():
    inner = {"name": "pool", "accounts": [{"name": "vault"}]}
    group = {"name": "common", "accounts": [{"name": "user"}, inner]}
    odd = 'x"; DROP TABLE \0'
    idl = read_idl(with_call(name=odd, discriminator=[1], accounts=[group, {"name": odd}]))
    assert idl.layouts[0].accounts == ("common_user", "common_pool_vault", odd)
    assert (idl.layouts[0].name, read_idl(idl.source)) == (odd, idl)


def test_the_longest_discriminator_wins():
    calls = [{"name": "x", "discriminator": d} for d in ([1], [1, 2, 3], [], [1, 2])]
    idl = read_idl({"instructions": calls})
    places = [idl.calls.read(data)[0] for data in (b"\1\2\3\4", b"\1\2", b"\1\3", b"\2", b"")]
    assert places == [1, 3, 0, 2, 2]


def test_shank_has_discriminants_maps_sets_and_tuples():
    args = named(m={"hashMap": ["string", "u8"]}, s={"bTreeSet": "u8"}, t={"tuple": ["u8", "bool"]})
    idl = read_idl(with_call(discriminant={"type": "u8", "value": 1}, args=args))
    found = reading(idl.source, b"\1\0\0\0\1\0\0\0k\7" + b"\1\0\0\0\5" + b"\6\1")
    assert found == ("exact", [[["k", 7]], [5], [6, True]], b"")


def test_a_legacy_event_may_share_its_name_with_a_type():
    document = with_args(define("Fill", named(size="u8")), fill=defined("Fill"))
    idl = read_idl(document | {"events": [{"name": "Fill", "fields": named(at="i64")}]})
    assert [field.name for each in idl.layouts for field in each.fields] == ["fill", "at"]
    assert read_idl(idl.source) == idl


def test_unused_types_are_neither_checked_nor_kept():
    idl = read_idl(with_args(UNIT, define("Broken", named(a="u7")), a=defined("Unit")))
    assert [entry["name"] for entry in idl.source["types"]] == ["Unit"]


def test_generics_are_passed_on_and_may_be_recursive():
    row = define("Row", alias({"array": [T, {"generic": "N"}]}), "T", "N")
    pair = define("Pair", [defined("Row", "u8", {"generic": "M"}), defined("List", T)], "M", "T")
    tree = define("Tree", named(kids=defined("Many", defined("Tree"))))
    many = define("Many", alias({"vec": T}), "T")
    document = with_args(row, pair, LIST, tree, many, a=defined("Pair", 2, "i8"), b=defined("Tree"))
    fit, values, _ = reading(document, b"\1\2" + b"\xff\1\5\0" + b"\1\0\0\0\0\0\0\0")
    chain = {"head": -1, "tail": {"head": 5, "tail": None}}
    assert (fit, values) == ("exact", [[[1, 2], chain], {"kids": [{"kids": []}]}])


def zero_copy(layout, **fields):
    event = define("E", named(**fields), serialization="bytemuckunsafe", repr=layout)
    return {"instructions": [], "events": [{"name": "E", "discriminator": [1]}], "types": [event]}


def test_a_zero_copy_event_without_padding_is_read():
    packed = read_idl(zero_copy({"kind": "rust", "packed": True}, a="u8", b="u16"))
    aligned = read_idl(zero_copy({"kind": "c"}, a="u16", b={"array": ["u8", 2]}))
    assert packed.events.read(b"\1\2\3\0")[1] == ("exact", [2, 3], b"")
    assert aligned.events.read(b"\1\2\0\3\4")[1] == ("exact", [2, [3, 4]], b"")


DOUBLING = [define(f"T{n}", [defined(f"T{n + 1}")] * 10) for n in range(9)]
FORKING = [
    define(f"G{n}", [defined(f"G{n + 1}", {w: T}) for w in ("vec", "option")], "T")
    for n in range(14)
]
ALIKE = [define(f"S{n}", [{"name": "a", "type": "u8"}] * MAX_FIELDS) for n in range(200)]
REFUSED = {
    "not an Anchor IDL": [[], None, {"abi": []}, {"instructions": {}}],
    "no instructions and no events": [{"instructions": []}],
    "instruction 1: `name` must be a string": [with_call(name=1)],
    "instruction 1: `name` is not valid Unicode": [with_call(name="\ud800")],
    "instruction 'go': its discriminator": [with_call(discriminator=d) for d in ([256], "01")],
    "the same discriminator as 'go'": [{"instructions": [{"name": "go"}] * 2}],
    "instruction 'go', field 'a': 'u7' is not a type": [with_args(a="u7")],
    f"type '{'x' * 60}' is not defined": [with_args(a=defined("x" * 10**6))],
    "event 'E': type 'E' is not defined": [with_call() | {"events": [{"name": "E"}]}],
    "length must be a whole number": [with_args(a={"array": ["u8", n]}) for n in (-1, 1.5, True)],
    "is not Borsh": [with_args(a={"vec": "u8", "size": "u64"})],
    "takes 1 generic arguments, not 0": [with_args(LIST, a=defined("List"))],
    "generic 'T' stands for no type": [with_args(a=T), with_args(LIST, a=defined("List", 3))],
    "stands for no length": [with_args(a={"array": ["u8", T]})],
    "more than one byte": [
        with_args(define("E", enum(**{f"V{n}": [] for n in range(257)})), a=defined("E"))
    ],
    "always holds itself": [with_args(define("A", [defined("A")]), a=defined("A"))],
    f"more than {MAX_FIELDS} fields": [
        with_args(**{f"a{n}": "u8" for n in range(MAX_FIELDS + 1)}),
        with_call(args=named(a="u8"), accounts=[{"name": "a"}] * MAX_FIELDS),
    ],
    f"more than {MAX_NESTING} deep": [
        with_args(a=nested(lambda t: {"vec": t}, "u8", MAX_NESTING + 1)),
        with_args(a=nested(lambda t: {"option": t}, "u8", 5000)),
        with_call(accounts=nested(lambda a: [{"name": "g", "accounts": a}], [], 5000)),
        with_args(define("A", alias({"option": defined("A")})), a=defined("A")),
        with_args(define("A", [{"vec": defined("A", {"vec": T})}], "T"), a=defined("A", "u8")),
    ],
    "expands to more than": [
        with_args(*DOUBLING, define("T9", []), a=defined("T0")),
        with_args(*FORKING, define("G14", [T], "T"), a=defined("G0", "u8")),
        with_args(*ALIKE, **{entry["name"]: defined(entry["name"]) for entry in ALIKE}),
        with_call(discriminator=[0] * 200_000),
    ],
    "type 'E': it is zero-copy": [
        zero_copy({"kind": "c"}, a="u8", b="u64"),
        zero_copy({"kind": "c"}, a="u64", b="u8"),
        zero_copy({"kind": "rust"}, a="u8", b="u8"),
        zero_copy({"kind": "c", "packed": True}, a="string"),
    ],
    "custom serialization": [
        with_args(UNIT | {"serialization": {"custom": "x"}}, a=defined("Unit"))
    ],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_file_is_refused_quickly_with_its_cause(cause):
    for document in REFUSED[cause]:
        started = time.process_time()
        with pytest.raises(BadInterface) as refusal:
            read_idl(document)
        assert time.process_time() - started < 5
        assert cause in str(refusal.value)
        assert len(str(refusal.value)) < 300


def slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def test_any_damage_to_a_file_is_refused_or_gives_a_source_that_reads_the_same():
    row = define("Row", alias({"array": [T, {"generic": "N"}]}), "T", "N")
    side = define("Side", enum(Bid=[], Ask=["u8"], Both=named(x=defined("Row", "u8", 2))))
    whole = with_args(row, side, LIST, a=defined("List", defined("Side")), b={"coption": "u8"})
    whole["instructions"][0]["accounts"] = [{"name": "g", "accounts": [{"name": "a"}]}]
    whole["events"] = [{"name": "E"}, {"name": "Old", "fields": named(a={"defined": "Side"})}]
    whole["types"] += zero_copy({"kind": "c", "align": 1}, a="u8")["types"]
    junk = [None, True, 0, -1, 2**70, 1.5, "", "\ud800", [], {}, [[]], [None], {"name": []}]
    junk += [owner[key] for owner, key in slots(whole)]
    chance, accepted = random.Random(1), 0
    for _ in range(2000):
        document = json.loads(json.dumps(whole))
        for owner, key in chance.sample(list(slots(document)), chance.randint(1, 2)):
            owner[key] = copy.deepcopy(chance.choice(junk[: chance.choice([13, None])]))
        try:
            idl = read_idl(document)
        except BadInterface:
            continue
        accepted += 1
        again = read_idl(json.loads(json.dumps(idl.source, ensure_ascii=False).encode()))
        data = b"\1" + bytes(chance.choices([0, 1, 2], k=12))
        assert (again, again.calls.read(data)) == (idl, idl.calls.read(data))
    assert 100 < accepted < 1900


@pytest.mark.parametrize(
    ("spelled", "data", "fit"),
    [
        ("bool", b"\2", "invalid"),
        ({"vec": "bool"}, b"\2\0\0\0\1\2", "invalid"),
        ({"option": "u8"}, b"\2\0", "invalid"),
        ({"coption": "u8"}, b"\1\0\0\1\0", "invalid"),
        (defined("Side"), b"\1", "unknown_variant"),
        ("string", LIE + b"abc", "cut"),
        ("bytes", LIE, "cut"),
        ({"vec": "u256"}, b"\xff\xff\0\0" + bytes(99), "cut"),
        ({"vec": {"vec": "u8"}}, LIE * 9, "cut"),
        ({"vec": "u8"}, LIE + bytes(9), "cut"),
        ({"array": ["u64", 2**63]}, bytes(99), "cut"),
        ({"coption": {"array": ["u64", 2**63]}}, bytes(99), "cut"),
        ({"vec": defined("Unit")}, LIE, "too_large"),
        ({"vec": {"array": ["u8", 0]}}, LIE, "too_large"),
        (nested(lambda t: {"array": [t, 60_000]}, defined("Unit"), 9), b"", "too_large"),
        ({"array": ["u8", MAX_VALUES + 1]}, bytes(MAX_VALUES + 1), "too_large"),
        (defined("List", "u8"), b"\1" * 10_000, "too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_hostile_data_gives_a_fit_and_costs_little(spelled, data, fit):
    document = with_args(UNIT, LIST, define("Side", enum(Bid=[])), a="u8", b=spelled, c="u8")
    tracemalloc.start()
    try:
        found = reading(document, b"\7" + data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found == (fit, [7], data)
    assert peak < 500_000


def test_a_value_may_be_nested_up_to_the_limit():
    document = with_args(LIST, a=defined("List", "u8"))
    fits = [reading(document, b"\0\1" * n + b"\0\0").fit for n in (MAX_NESTING - 1, MAX_NESTING)]
    assert fits == ["exact", "too_large"]
