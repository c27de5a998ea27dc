"""Programs that are not Anchor's, optional accounts, and IDLs of which only a part can be read."""

import json

import pytest

from prism_decode.decoders.interface import interface_of
from prism_decode.decoders.layout import BadInterface
from prism_decode.idl.dialect import EVENT_TAG
from prism_decode.idl.read import read_idl
from prism_decode.idl.scan import Scanner
from prism_dev.simulator.build import Call, address
from tests.decode.test_idl_events import OURS, build, other
from tests.support.idls import data_line, define, defined, named, scan_every_encoding
from tests.support.interfaces import planned, rows_of, stored_rows, values


@pytest.fixture
def case(recorded):
    return lambda name: json.loads((recorded / f"cases/interfaces/{name}.json").read_bytes())


def call(name, index=None, **more):
    marked = {} if index is None else {"discriminant": {"type": "u8", "value": index}}
    return {"name": name} | marked | more


def idl_of(*calls, origin=None, **more):
    return {"instructions": list(calls), "metadata": {"origin": origin}} | more


def scan(document, *calls):
    """As the stored source reads them: each hit's name, values and accounts, and the unknown."""
    idl = interface_of(json.loads(json.dumps(read_idl(document, partial=True).source)))
    hits, unknown, _ = scan_every_encoding(Scanner([(OURS, idl)]), build(*calls))[0]
    return [(idl.layouts[h.layout].name, h.reading.values, h.accounts) for h in hits], unknown


def test_shank_numbers_instructions_in_the_order_of_the_file(case):
    found = rows_of(case("native-amm.idl"), case("400000006"))
    assert list(found) == ["call_swap_base_in"]
    assert values(found["call_swap_base_in"], "amount_in", "fit") == [("77", "exact")]


def test_an_idl_that_does_not_say_gives_no_row_and_tells_what_to_add(case):
    document = case("native-amm.idl")
    del document["metadata"]["origin"]
    assert rows_of(document, case("400000006")) == {"unknown": 1}
    (note,) = read_idl(document).notes
    assert '"origin": "shank"' in note and '"discriminant"' in note
    document["metadata"]["origin"] = "anchor"
    assert read_idl(document).notes == read_idl(case("till.idl")).notes == ()


@pytest.mark.parametrize(
    "document",
    [
        idl_of(call("a"), call("b"), origin="steel"),
        idl_of(call("a", 5), call("b"), origin="shank"),
        idl_of(call("a", 0), call("b")),
        idl_of(*(call(f"a{n}") for n in range(257)), origin="shank"),
    ],
)
def test_an_index_that_may_have_gaps_is_not_guessed(document):
    with pytest.raises(BadInterface, match=r"does not say which bytes .* add `\"discriminant"):
        read_idl(document, partial=True)


def test_a_discriminant_needs_its_width():
    calls = call("a", discriminant=[1, 2]), call("b", discriminator={"type": "u32", "value": 2})
    assert [each.selector for each in read_idl(idl_of(*calls)).layouts] == ["0102", "02000000"]
    with pytest.raises(BadInterface, match="must be a list of bytes, or"):
        read_idl(idl_of(call("a", discriminant=1)))


def test_ores_events_come_through_its_log_instruction(case):
    found = rows_of(case("ore.idl"), case("400000007"))
    columns = (
        "fit",
        "disc",
        "ore_buried",
        "ore_shared",
        "sol_amount",
        "new_circulating_supply",
        "ts",
    )
    assert values(found["evt_bury_event"], *columns) == [
        ("exact", "1", "5", "1", "2", "3", "1750000000")
    ]
    assert sorted(found) == ["call_bury", "call_log", "evt_bury_event"]


DONE = {"name": "Done", "discriminator": [9], "fields": named(disc="u8", n="u8")}
STEEL = idl_of(call("go", 1), call("log", 8), origin="steel", events=[DONE])


def go(*inner):
    return Call(OURS, data=b"\1", inner=inner)


def log(event, *inner):
    return Call(OURS, data=b"\x08" + event, inner=inner)


def events(document, *calls):
    hits, unknown = scan(document, *calls)
    return [found for name, found, _ in hits if name == "Done"], unknown


def test_only_the_program_itself_can_send_an_event_through_a_carrier():
    forged = log(b"\x09\7", data_line(b"\x09\7"))
    assert events(STEEL, forged, other(forged), go(other(forged), log(b"\x09\2"))) == ([[9, 2]], 0)


def test_an_event_that_is_carried_and_logged_is_one():
    line = data_line(b"\x09\2")
    assert events(STEEL, go(line, log(b"\x09\2", line), data_line(b"\x09\3"))) == (
        [[9, 2], [9, 3]],
        0,
    )
    assert events(STEEL, go(log(b"other"))) == ([], 1)


@pytest.mark.parametrize(
    "calls",
    [
        [call("log", 8, args=named(level="u8"))],
        [call("login", 8)],
        [call("log", 8), call("longer", discriminator=[8, 7])],
    ],
)
def test_no_other_instruction_is_taken_for_a_carrier(calls):
    document = STEEL | {"instructions": [call("go", 1), *calls]}
    assert events(document, go(log(b"\x09\2"))) == ([], 0)


def test_an_instruction_that_stands_for_anchors_tag_gets_no_table():
    document = STEEL | {"instructions": [call("go", 1), call("emitEvent", EVENT_TAG[0])]}
    idl = read_idl(document)
    assert [layout.name for layout in idl.layouts] == ["go", "Done"]
    assert "'emitEvent' gets no table" in idl.notes[0]
    assert events(document, go(Call(OURS, data=EVENT_TAG + b"\x09\2"))) == ([[9, 2]], 0)


def test_an_event_that_nothing_marks_gets_a_note_and_no_table():
    idl = read_idl(STEEL | {"events": [{"name": "Lost", "fields": named(n="u8")}]})
    assert [layout.name for layout in idl.layouts] == ["go", "log"]
    assert idl.notes == ("These events get no table, as the IDL gives no discriminator: 'Lost'",)


@pytest.mark.parametrize("name", ["Trade Event", "events::Trade", "Trade\n", ""])
def test_an_event_whose_name_is_no_identifier_needs_its_discriminator(name):
    event = {"name": name, "fields": named(n="u8")}
    with pytest.raises(BadInterface, match="its name is no identifier"):
        read_idl(idl_of(events=[event]))
    idl = read_idl(idl_of(events=[event | {"discriminator": [9]}]))
    assert idl.events.read(b"\x09\2") == (0, ("exact", [2], b""))


def test_an_absent_optional_account_is_null(case):
    (row,) = rows_of(case("till.idl"), case("400000004"))["call_pay"]
    assert (row["account_payer"][:4], row["account_till"][:4]) == ("AWxg", "CCCC")
    assert row["account_referrer"] is None


A, B, C, D = map(address, "abcd")
OMITTED = {"legacyOptionalAccountsStrategy": True}


@pytest.mark.parametrize(
    ("listed", "more", "given", "wanted"),
    [
        ("r?r", {}, [OURS, OURS, OURS, OURS], [OURS, None, OURS, OURS]),
        ("r?r", {}, [A, B, C], [A, B, C]),
        ("r?r", OMITTED, [A, B, C, D], [A, B, C, D]),
        ("r?r", OMITTED, [A, C], [A, None, C]),
        ("r??", OMITTED, [A, B], [A, B]),
        ("r?r?", OMITTED, [A, B, C], [A, None, None, None, B, C]),
    ],
)
def test_no_account_is_given_anothers_name(listed, more, given, wanted):
    accounts = [{"name": f"a{n}", "isOptional": sign == "?"} for n, sign in enumerate(listed)]
    document = idl_of(call("go", 1, accounts=[{"name": "group", "accounts": accounts}], **more))
    assert scan(document, Call(OURS, tuple(given), b"\1")) == ([("go", [], wanted)], 0)


def test_older_shank_leaves_absent_accounts_out_unless_it_says_otherwise():
    accounts = [{"name": "a", "optional": True}, {"name": "b"}]
    for more, given in ({}, (B,)), ({"defaultOptionalAccounts": True}, (OURS, B)):
        document = idl_of(call("go", 1, accounts=accounts, **more), origin="shank")
        assert scan(document, Call(OURS, given, b"\1")) == ([("go", [], [None, B])], 0)


def test_an_instruction_with_an_undefined_type_may_be_left_out(case):
    document = case("undefined-type.idl")
    with pytest.raises(BadInterface, match="not defined; --only can leave out 'setDeadline'"):
        read_idl(document)
    plan = planned(read_idl(document, partial=True), only=["pay"])
    assert [table.name for table in plan.tables] == ["call_pay"]
    found = rows_of(document, case("400000004"), partial=True, only=["pay"])
    assert values(found["call_pay"], "amount", "fit") == [("10", "exact")]


def test_a_fault_reaches_all_that_rest_on_it_and_nothing_else():
    types = [
        define("Good", named(n="u8")),
        define("Outer", named(good=defined("Good"), inner={"vec": defined("Inner")})),
        define("Inner", named(outer={"option": defined("Outer")}, n="u7")),
        define("Tree", named(kids={"vec": defined("Tree")}, endless=defined("Endless"))),
        define("Endless", [defined("Endless")]),
    ]
    uses = ["Outer", "Inner", "Tree", "Tree", "Good"]
    calls = [call(f"c{n}", n, args=named(a=defined(name))) for n, name in enumerate(uses)]
    longer = call("longer", discriminator=[4, 4], args=named(a="u7"))
    document = idl_of(*calls, longer, call("twin", 7), call("other", 7), types=types)
    idl = read_idl(document, partial=True)
    assert [layout.name for layout in idl.layouts if not layout.fault] == ["c4"]
    assert interface_of(idl.source).layouts == idl.layouts
    hits, _ = scan(document, Call(OURS, data=b"\4\5"), Call(OURS, data=b"\4\4"))
    assert hits == [("c4", [{"n": 5}], []), ("longer", [], [])]


def released(program, calls, events=(), types=()):
    """A source as 0.1 stored it."""
    metadata = {"name": "x", "version": "0.1.0", "spec": "0.1.0"}
    lists = {"instructions": calls, "events": list(events), "types": list(types)}
    return {"address": program, "metadata": metadata} | lists


def test_a_released_source_keeps_the_stand_in_for_an_absent_account(case):
    till = case("till.idl")
    accounts = [{"name": name} for name in ("payer", "referrer", "till")]
    source = released(till["address"], [till["instructions"][0] | {"accounts": accounts}])
    found = stored_rows(planned(interface_of(source)), source, case("400000004"))
    assert values(found["call_pay"], "account_referrer") == [(till["address"],)]


def test_a_released_source_gains_no_events_and_the_file_then_starts_their_range_again(case):
    ore = case("ore.idl")
    bare = {"accounts": [], "args": []}
    calls = [{"name": n, "discriminator": [d]} | bare for n, d in (("log", 8), ("bury", 13))]
    event = ore["events"][1]
    types = [define("BuryEvent", event.pop("fields"))]
    source = released(ore["metadata"]["address"], calls, [event], types)
    before = planned(interface_of(source))
    assert sorted(stored_rows(before, source, case("400000007"))) == ["call_bury", "call_log"]
    after = planned(read_idl(case("ore.idl")))
    changed = [t.name for t in before.tables if t.selector != after.table(t.name).selector]
    assert changed == ["evt_bury_event"]
