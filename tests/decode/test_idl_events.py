"""Which calls and events a transaction gives, and in which order."""

import json

import pytest

from prism_core.pb.pipeline_pb2 import ENCODING_SOLANA_JSON
from prism_decode.idl.dialect import EVENT_TAG
from prism_decode.idl.read import read_idl
from prism_decode.idl.scan import Scanner
from prism_decode.records import Undecodable
from prism_decode.solana.read_json import read_json
from prism_dev.simulator.build import Call, address, transaction
from tests.support.idls import data_line, define, named, scan_every_encoding, with_args

OURS, OTHER = address("ours"), address("other")
NO_EVENTS = with_args(n="u8")
IDL = NO_EVENTS | {
    "events": [{"name": "Done", "discriminator": [9]}],
    "types": [define("Done", named(n="u8"))],
}
SCANNER = Scanner([(OURS, read_idl(IDL))])
OK = "Program {} success".format


def go(n, *inner):
    return Call(OURS, data=bytes([1, n]), inner=inner)


def emit(n, discriminator=9):
    return Call(OURS, data=EVENT_TAG + bytes([discriminator, n]))


def other(*inner):
    return Call(OTHER, inner=inner)


def log(n, padding=0):
    return data_line(bytes([9, n]) + bytes(padding))


def run(call, depth=1):
    """Takes the lines out from among its inner calls: the call without them, and its logs."""
    inner, lines = [], [f"Program {call.program} invoke [{depth}]"]
    for step in call.inner:
        if isinstance(step, str):
            lines.append(step)
        else:
            step, more = run(step, depth + 1)
            inner.append(step)
            lines += more
    return Call(call.program, call.accounts, call.data, tuple(inner)), [*lines, OK(call.program)]


def build(*calls, logs=lambda lines: lines, heights=True, **options):
    ran = [run(call) for call in calls]
    built = transaction(*(call for call, _ in ran), **options)
    lines = logs([line for _, lines in ran for line in lines])
    built.meta.log_messages[:] = lines or []
    built.meta.log_messages_none = lines is None
    for group in () if heights else built.meta.inner_instructions:
        for call in group.instructions:
            call.ClearField("stack_height")
    return built


def scan(*calls, **options):
    """The hits as in "go1 done2", the count of unknown ones, and whether the logs were cut."""
    hits, unknown, cut = scan_every_encoding(SCANNER, build(*calls, **options))[0]
    return " ".join(f"{('go', 'done')[h.layout]}{h.reading.values[0]}" for h in hits), unknown, cut


@pytest.mark.parametrize("heights", [True, False])
def test_calls_and_both_kinds_of_event_come_in_execution_order(heights):
    calls = go(1, log(2), other(), emit(3), go(4, log(5)), log(6)), other(go(7, emit(8), log(9)))
    assert scan(*calls, heights=heights) == (
        "go1 done2 done3 go4 done5 done6 go7 done8 done9",
        0,
        False,
    )


def test_an_event_that_comes_both_ways_is_one_and_equal_events_are_two():
    assert scan(go(1, log(2), emit(2)))[0] == "go1 done2"
    assert scan(go(1, emit(2), log(2), emit(2), log(2)))[0] == "go1 done2 done2"
    assert scan(go(1, log(2), log(2)))[0] == "go1 done2 done2"
    assert scan(go(1, log(2), log(2), emit(2)))[0] == "go1 done2 done2"
    assert scan(other(go(1, log(2)), go(3, emit(2))))[0] == "go1 done2 go3 done2"


def test_unknown_discriminators_are_counted_once_each():
    both_ways = go(1, data_line(b"\x08\2"), emit(2, discriminator=8))
    assert scan(both_ways, Call(OURS, data=b"\7"), Call(OURS)) == ("go1", 3, False)
    assert scan(go(1, "Program data: not base64 ✓", "Program data: ")) == ("go1", 2, False)


def test_an_event_logged_in_several_slices_is_joined():
    assert scan(go(1, data_line(b"\x09", b"\2")))[0] == "go1 done2"


def test_another_programs_lines_are_not_ours_whatever_they_look_like():
    fakes = [f"Program {OURS} invoke [3]", OK(OTHER), "success", "invoke [1]", "Log truncated"]
    lines = [f"Program log: {text}" for fake in fakes for text in (fake, f"\n{fake}\n{log(7)}")]
    assert scan(go(1, other(*lines, log(7)), *lines, log(2))) == ("go1 done2", 0, False)


@pytest.mark.parametrize("known_by", [{}, {"heights": False}, {"logs": lambda _: None}])
def test_a_forged_self_invocation_is_neither_an_event_nor_a_call(known_by):
    calls = emit(7), other(go(1, emit(2)), emit(7)), go(3, other(emit(7)), emit(4))
    assert scan(*calls, **known_by)[:2] == ("go1 done2 go3 done4", 3)


def test_with_neither_logs_nor_heights_an_event_needs_an_earlier_call():
    calls = emit(7), other(emit(7), go(1, emit(2), emit(2)))
    assert scan(*calls, logs=lambda _: None, heights=False) == ("go1 done2 done2", 2, True)


@pytest.mark.parametrize("lines", [None, []])
def test_absent_logs_are_cut(lines):
    assert scan(go(1, log(2), emit(3)), logs=lambda _: lines) == ("go1 done3", 0, True)


def limited(limit):
    """As the runtime does it: a line that does not fit is dropped, and a later one may fit."""

    def keep(lines):
        kept, written = [], 0
        for line in lines:
            if written + len(line) < limit:
                written += len(line)
                kept.append(line)
            elif "Log truncated" not in kept:
                kept.append("Log truncated")
        return kept

    return keep


def test_at_no_limit_does_truncation_invent_or_double_an_event():
    long = "Program log: " + "x" * 400
    calls = go(1, log(2), emit(2), other(log(7)), long, log(3, 60), other(log(7)), log(4), emit(5))
    seen = {scan(calls, logs=limited(limit)) for limit in range(1, 1400, 11)}
    assert seen == {
        ("go1 done2 done5", 0, True),
        ("go1 done2 done3 done5", 0, True),
        ("go1 done2 done3 done4 done5", 0, True),
        ("go1 done2 done3 done4 done5", 0, False),
    }


def test_lines_after_the_cut_are_dropped_if_they_contradict_the_stack():
    def lose_the_invoke(lines):
        return ["Log truncated" if OTHER in x and "invoke" in x else x for x in lines]

    call = go(1, log(2), other(log(7, 60)), log(3, 60))
    assert scan(call, logs=lose_the_invoke) == ("go1 done2", 0, True)


def test_a_call_that_logs_nothing_does_not_shift_the_others():
    precompile = address("precompile")
    calls = Call(precompile), go(1, log(2), emit(2)), Call(precompile), go(3, log(4))
    found = scan(*calls, logs=lambda lines: [line for line in lines if precompile not in line])
    assert found == ("go1 done2 go3 done4", 0, False)


def test_accounts_and_the_program_may_come_from_a_lookup_table():
    accounts = address("a"), address("b"), address("a")
    call = other(Call(OURS, accounts, b"\1\2", (emit(3),)))
    built = build(call, version=0, lookup=[OURS, address("b")])
    assert [hit.accounts for hit in scan_every_encoding(SCANNER, built)[0].hits] == [
        [*accounts],
        [],
    ]


def test_only_called_programs_are_reported_each_under_its_own_idl():
    idl, plain = read_idl(IDL), read_idl(NO_EVENTS)
    scanner = Scanner([(OTHER, idl), (OURS, plain), (OURS, idl)])
    call = Call(OURS, (OTHER,), b"\1\1", (log(2), emit(3), "Log truncated"))
    found = scan_every_encoding(scanner, build(call))
    summary = {place: (len(hits), unknown, cut) for place, (hits, unknown, cut) in found.items()}
    assert summary == {1: (1, 1, False), 2: (3, 0, True)}
    for calls, concerned in (go(1), True), (other(), False):
        assert (
            SCANNER.concerns(read_json(json.dumps(build(calls).to_json("json")).encode()))
            == concerned
        )


def test_malformed_logs_are_cut_and_an_absent_account_is_undecodable():
    def scan_entry():
        payload = json.dumps(entry).encode()
        return SCANNER.scan(read_json(payload), payload, ENCODING_SOLANA_JSON)[0]

    entry = build(go(1, emit(2))).to_json("json")
    entry["meta"]["logMessages"] = [1]
    assert (len(scan_entry().hits), scan_entry().logs_cut) == (2, True)
    entry["transaction"]["message"]["instructions"][0]["accounts"] = [99]
    with pytest.raises(Undecodable, match="account 99"):
        scan_entry()
