"""Codama's IDLs: its types, its discriminators, and damaged files."""

import copy
import json
import random

import pytest

from prism_decode.decoders.interface import interface_of, read_interface
from prism_decode.decoders.layout import BadInterface
from prism_decode.idl.dialect import EVENT_TAG
from prism_decode.idl.read import read_idl
from tests.decode.test_idl_files import slots
from tests.support.interfaces import planned


def node(kind, **more):
    return {"kind": f"{kind}Node"} | more


def number(form, endian="le"):
    return node("numberType", format=form, endian=endian)


def field(name, kind, value=None):
    default = {"defaultValue": value, "defaultValueStrategy": "omitted"} if value else {}
    return node("structFieldType", name=name, type=kind) | default


def struct(**fields):
    return node("structType", fields=[field(*pair) for pair in fields.items()])


def link(name, **more):
    return node("definedTypeLink", name=name, **more)


def fixed(kind, size):
    return node("fixedSizeType", type=kind, size=size)


def constant(data):
    value = node("bytesValue", data=data.hex(), encoding="base16")
    return node("constantValue", type=BYTES, value=value)


def marked(data, offset=0):
    return node("constantDiscriminator", constant=constant(data), offset=offset)


def by_field(name, offset=0):
    return node("fieldDiscriminator", name=name, offset=offset)


def instruction(name, fields, *marks):
    return node("instruction", name=name, arguments=fields, discriminators=list(marks))


def root(*instructions, events=(), **types):
    defined = [node("definedType", name=name, type=kind) for name, kind in types.items()]
    lists = {"instructions": list(instructions), "events": list(events), "definedTypes": defined}
    return node("root", standard="codama", program=node("program", name="till", **lists))


def stored(document):
    idl = read_idl(document)
    again = interface_of(json.loads(json.dumps(idl.source)))
    assert again == idl
    return again


U8, U16, U64 = number("u8"), number("u16"), number("u64")
BYTES, TEXT = node("bytesType"), node("stringType", encoding="utf8")
ONE, REST = node("numberValue", number=1), node("remainderCount")
SIDE = node(
    "enumType",
    size=U16,
    variants=[
        node("enumEmptyVariantType", name="bid"),
        node(
            "enumTupleVariantType", name="ask", discriminator=7, tuple=node("tupleType", items=[U8])
        ),
        node("enumStructVariantType", name="bothSides", struct=fixed(struct(minSize=U8), 2)),
    ],
)
LIST = struct(head=U8, tail=node("optionType", item=link("list"), prefix=U8))
OPTION = node("optionType", item=U16, prefix=number("u32"), fixed=True)
TYPES = [
    (number("i16", "be"), b"\xff\xfe", -2),
    (number("u128", "be"), bytes(15) + b"\5", "5"),
    (number("f32", "be"), b"\x3f\xc0\0\0", 1.5),
    (number("shortU16"), b"\x80\x80\x01", 16384),
    (node("solAmountType", number=U64), b"\5" + bytes(7), "5"),
    (node("booleanType", size=number("u32")), b"\1\0\0\0", True),
    (node("publicKeyType"), bytes(32), "1" * 32),
    (TEXT, b"hello", "hello"),
    (fixed(TEXT, 4), b"hi\0\0", "hi"),
    (fixed(BYTES, 2), b"\1\2", "\\x0102"),
    (node("sizePrefixType", type=TEXT, prefix=number("u32")), b"\2\0\0\0hi", "hi"),
    (node("sizePrefixType", type=TEXT, prefix=U64), b"\2" + bytes(7) + b"hi", "hi"),
    (node("arrayType", item=U8, count=node("fixedCount", value=2)), b"\1\2", [1, 2]),
    (node("setType", item=U8, count=node("prefixedCount", prefix=U8)), b"\1\2", [2]),
    (node("mapType", key=U8, value=U16, count=REST), b"\1\2\0\3\4\0", [[1, 2], [3, 4]]),
    (OPTION, b"\1\0\0\0\5\0", 5),
    (OPTION, bytes(6), None),
    (node("remainderOptionType", item=U8), b"", None),
    (node("remainderOptionType", item=U8), b"\0", 0),
    (node("zeroableOptionType", item=U16), b"\0\0", None),
    (node("zeroableOptionType", item=U8, zeroValue=constant(b"\xff")), b"\xff", None),
    (node("zeroableOptionType", item=U8, zeroValue=constant(b"\xff")), b"\0", 0),
    (node("hiddenSuffixType", type=U8, suffix=[constant(b"ab")]), b"\5ab", 5),
    (node("preOffsetType", type=U8, offset=2, strategy="padded"), b"\0\0\5", 5),
    (SIDE, b"\0\0", {"bid": {}}),
    (SIDE, b"\7\0\5", {"ask": [5]}),
    (SIDE, b"\2\0\5\0", {"both_sides": {"min_size": 5}}),
    (link("list"), b"\1\1\2\0", {"head": 1, "tail": {"head": 2, "tail": None}}),
]


def taking(kind, **types):
    fields = [field("discriminator", U8, ONE), field("a", kind)]
    return root(instruction("go", fields, by_field("discriminator")), list=LIST, **types)


def test_a_codama_file_gives_its_table(recorded):
    idl = read_interface((recorded / "cases/interfaces/codama.idl.json").read_bytes())
    plan = planned(idl)
    assert plan.program == "2HRbXDoT3fpNhiFo8VxM7yeay29jBuxmLbzuq47Xbo43"
    assert [(table.name, table.fields) for table in plan.tables] == [("call_pay", ("amount",))]
    assert idl.calls.read(b"\0\x4d" + bytes(7)) == (0, ("exact", ["77"], b""))


@pytest.mark.parametrize(("kind", "data", "value"), TYPES, ids=range(len(TYPES)))
def test_each_type_is_read(kind, data, value):
    assert stored(taking(kind)).calls.read(b"\1" + data) == (0, ("exact", [value], b""))


@pytest.mark.parametrize(
    ("kind", "data", "fit"),
    [
        (SIDE, b"\1\0", "unknown_variant"),
        (number("shortU16"), b"\xff\xff\x7f", "invalid"),
        (OPTION, b"\2" + bytes(5), "invalid"),
        (node("sizePrefixType", type=TEXT, prefix=number("i8")), b"\xff", "invalid"),
        (node("sizePrefixType", type=U16, prefix=U8), b"\1\5\5", "cut"),
        (node("arrayType", item=U8, count=node("prefixedCount", prefix=U64)), b"\xff" * 9, "cut"),
        (node("arrayType", item=struct(), count=REST), b"\1", "too_large"),
        (link("endless"), b"\1", "too_large"),
    ],
    ids=range(8),
)
def test_data_that_does_not_fit_is_kept(kind, data, fit):
    idl = stored(taking(kind, endless=struct(again=fixed(link("endless"), 1))))
    assert idl.calls.read(b"\1" + data) == (0, (fit, [], data))


def test_a_type_that_is_not_supported_matters_only_where_it_is_used():
    ended = node("sentinelType", type=TEXT, sentinel=constant(b"\0"))
    assert stored(taking(U8, ended=ended)).layouts[0].fields[0].type == "integer"
    with pytest.raises(BadInterface, match=r"'sentinelTypeNode' .* is not supported"):
        read_idl(taking(link("ended"), ended=ended))


def test_an_unknown_byte_order_is_not_taken_for_the_usual_one():
    with pytest.raises(BadInterface, match="field 'a': a number's `endian` must be"):
        read_idl(taking(number("u16", "big")))


def test_a_link_finds_the_type_of_the_program_that_it_names():
    document = taking(link("outer", program=node("programLink", name="other")), inner=U8)
    other = root(outer=struct(n=link("inner")), inner=U16)["program"] | {"name": "other"}
    document["additionalPrograms"] = [other]
    assert stored(document).calls.read(b"\1\0\1")[1] == ("exact", [{"n": 256}], b"")
    assert "Only its main program, 'till', is read" in read_idl(document).notes[0]


def test_each_kind_of_discriminator_tells_its_calls():
    amount, side = field("amount", U16), node("enumValue", enum=link("side"), variant="bid")
    two = [field("group", U8, ONE), field("side", link("side"), side), amount]
    hashed = field(
        "discriminator", fixed(BYTES, 2), node("bytesValue", data="q80=", encoding="base64")
    )
    idl = stored(
        root(
            instruction("twoFields", two, by_field("side", 1), by_field("group")),
            instruction("unlisted", [hashed, amount]),
            instruction("before", [amount], marked(b"\2")),
            instruction("within", [field("discriminator", U8), amount], marked(b"\3")),
            instruction("sized", [amount], node("sizeDiscriminator", size=2)),
            side=SIDE,
        )
    )
    sent = b"\1\0\0\5\0", b"\xab\xcd\5\0", b"\2\5\0", b"\3\5\0", b"\5\0"
    for place, data in enumerate(sent):
        assert idl.calls.read(data) == (place, ("exact", [3, 5] if place == 3 else [5], b""))
    assert idl.calls.read(b"\5\0\0") is None


def test_a_programs_only_instruction_needs_no_discriminator():
    idl = stored(root(instruction("memo", [field("text", TEXT)]))["program"])
    assert idl.calls.read(b"hi") == (0, ("exact", ["hi"], b""))


@pytest.mark.parametrize(
    ("marks", "cause"),
    [
        ([], "no discriminator to tell it from the others"),
        ([marked(b"\2", 4)], "must follow one another from offset 0"),
        ([by_field("tag")], "'tag' has no default value"),
        ([by_field("none")], "no size, constant or field of its own"),
        ([marked(b"\2")], "whether its first field is its discriminator"),
    ],
)
def test_a_discriminator_in_doubt_is_refused(marks, cause):
    document = root(
        instruction("a", [field("tag", U8)], *marks), instruction("b", [], marked(b"\1"))
    )
    with pytest.raises(BadInterface, match=f"instruction 'a': .*{cause}"):
        read_idl(document)


def hidden(kind, *prefixes):
    return node("hiddenPrefixType", type=kind, prefix=list(map(constant, prefixes)))


EVENTS = [
    node("event", name="a", data=hidden(struct(n=U16), b"\0"), discriminators=[marked(b"\0")]),
    node("event", name="b", data=link("body"), discriminators=[marked(b"\1")]),
    node(
        "event",
        name="c",
        data=hidden(link("body"), EVENT_TAG, b"\2"),
        discriminators=[marked(EVENT_TAG), marked(b"\2", 8)],
    ),
    node("event", name="unmarked", data=struct(n=U16)),
]


def test_events_are_read_with_or_without_their_prefix():
    document = root(events=EVENTS, body=struct(n=U16))
    idl = stored(document)
    assert [layout.name for layout in idl.layouts] == ["a", "b", "c"]
    for place in range(3):
        assert idl.events.read(bytes([place, 5, 0])) == (place, ("exact", [5], b""))
    assert "no discriminator: 'unmarked'" in read_idl(document).notes[0]


@pytest.mark.parametrize(
    ("strategy", "given"), [("programId", ["program", "b"]), ("omitted", ["b"])]
)
def test_an_optional_account_follows_its_instructions_strategy(strategy, given):
    accounts = [node("instructionAccount", name=name, isOptional=name == "a") for name in "ab"]
    call = instruction("go", []) | {"accounts": accounts, "optionalAccountStrategy": strategy}
    assert stored(root(call)).optional[0].aligned(given, "program") == [None, "b"]


def test_any_damage_is_refused_or_gives_a_source_that_reads_the_same():
    junk = [None, True, 0, -1, 2**70, 1.5, "", "\ud800", "\x1b", [], {}, [[]], [None], {"name": []}]
    chance, accepted = random.Random(1), 0
    for _ in range(3000):
        whole = taking(chance.choice(TYPES)[0], body=struct(n=U16))
        whole["program"]["events"] = [chance.choice(EVENTS)]
        document = json.loads(json.dumps(whole))
        places = list(slots(document))
        parts = [owner[key] for owner, key in slots(whole)]
        for owner, key in chance.sample(places, chance.randint(1, 2)):
            owner[key] = copy.deepcopy(chance.choice(chance.choice([junk, parts])))
        try:
            idl = read_idl(document, partial=True)
        except BadInterface as refusal:
            assert str(refusal).isprintable()
            continue
        accepted += 1
        again = interface_of(json.loads(json.dumps(idl.source, ensure_ascii=False).encode()))
        data = b"\1" + bytes(chance.choices([0, 1, 2], k=12))
        assert (again.layouts, again.calls.read(data)) == (idl.layouts, idl.calls.read(data))
    assert 300 < accepted < 2900
