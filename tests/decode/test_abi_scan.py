"""Which ABI takes a log, and what comes of data that does not fit."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prism_decode.abi.read import read_abi
from prism_decode.abi.scan import Scanner
from prism_decode.evm.read_json import Log

COIN, OTHER = "0x" + "ab" * 20, "0x" + "cd" * 20
ANY, OWN = frozenset(), frozenset([COIN])
HUGE = 2**256 - 1


def words(*values):
    """Bytes stand as they are."""
    return b"".join(v if isinstance(v, bytes) else (v % 2**256).to_bytes(32) for v in values)


def log_of(topics, data=b"", address=COIN):
    topics = [t if isinstance(t, str) else "0x" + words(t).hex() for t in topics]
    return Log(address, topics, data if isinstance(data, str) else "0x" + data.hex(), "0x0")


def topic0(abi, place=0):
    return abi.layouts[place].selector[:66]


def read(inputs, data, *topics):
    abi = read_abi(f"event E({inputs})")
    (hit,) = Scanner([(ANY, abi)]).scan(log_of([topic0(abi), *topics], data))
    return hit.reading


def taken(scanner, *log):
    return [(hit.contract, hit.layout) for hit in scanner.scan(log_of(*log))]


def test_a_log_goes_to_each_abi_that_it_concerns():
    abi, unrelated = read_abi("event A(uint8 indexed a, bool b)"), read_abi("event B()")
    scanner = Scanner([(OWN, abi), (ANY, unrelated), (ANY, abi), (OWN, unrelated)])
    assert taken(scanner, [topic0(abi), 1], words(1)) == [(0, 0), (2, 0), (3, None)]
    assert taken(scanner, [topic0(abi), 1], words(1), OTHER) == [(2, 0)]
    assert taken(scanner, []) == [(0, None), (3, None)]
    assert taken(scanner, [7], b"", OTHER) == taken(scanner, [], b"", OTHER) == []
    for topics, data in ([], words(1, 1)), ([1, 1], b""):
        assert scanner.scan(log_of([topic0(abi), *topics], data, OTHER)) == [(2, None, None)]


def test_upper_case_is_read_as_lower():
    def upper(text):
        return "0x" + text[2:].upper()

    abi = read_abi("event A(address indexed a, bytes1 b)")
    log = log_of([upper(topic0(abi)), upper(f"0x{OTHER[2:]:0>64}")], "0xFE" + "0" * 62, upper(COIN))
    hits = Scanner([(OWN, abi), (ANY, abi)]).scan(log)
    assert [hit.reading for hit in hits] == [("exact", [OTHER, "0xfe"], b"")] * 2


def test_events_with_one_topic0_are_told_apart_by_shape_and_then_by_fit():
    inputs = "bool indexed, uint8", "bool, uint8 indexed", "bool indexed, uint8 indexed"
    abi = read_abi([f"event A({each})" for each in inputs])
    scanner, first = Scanner([(ANY, abi)]), topic0(abi)
    assert taken(scanner, [first, 1], words(9)) == taken(scanner, [first, 9], words(9)) == [(0, 0)]
    assert taken(scanner, [first, 9], words(1)) == [(0, 1)]
    assert taken(scanner, [first, 1, 9]) == [(0, 2)]


def test_an_anonymous_event_needs_an_address_and_no_rival():
    nameless = "bytes32 indexed, bool", "bytes32 indexed, uint8", "string"
    abi = read_abi(["event A(uint8)", *(f"event B({each}) anonymous" for each in nameless)])
    scanner = Scanner([(OWN, abi), (ANY, abi)])
    assert taken(scanner, [topic0(abi)], words(9)) == [(0, 0), (1, 0)]
    assert taken(scanner, [5], words(9)) == taken(scanner, [topic0(abi, 2)], words(9)) == [(0, 2)]
    assert taken(scanner, [5], words(1)) == taken(scanner, [], words(64)) == [(0, None)]
    assert scanner.scan(log_of([], words(32, 2, b"hi"))) == [(0, 3, ("exact", ["hi"], b""))]


@pytest.mark.parametrize(
    ("data", "fit", "values"),
    [
        (b"", "short", [None, None, None]),
        (words(1), "short", [1, None, None]),
        (words(1, b"\0"), "cut", [1, None, None]),
        (words(1, HUGE, 1), "cut", [1, None, None]),
        (words(1, 96, 1), "cut", [1, None, None]),
        (words(1, 96, 1, HUGE), "cut", [1, None, None]),
        (words(1, 96, 1, 33, 0), "cut", [1, None, None]),
        (words(256, 96, 1, 0), "invalid", [None, None, None]),
        (words(1, 96, 2, 0), "invalid", [1, "", None]),
    ],
)
def test_data_that_does_not_fit_keeps_what_came_before_and_the_topics(data, fit, values):
    assert read("uint8, string, bool, int8 indexed", data, -3) == (fit, [*values, -3], data)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *(("uint64", 2**64), ("uint248", -1), ("int24", 2**23), ("int24", -(2**23) - 1)),
        *(("address", 2**160), ("bool", 2), ("bytes31", 1), ("function", 1), ("fixed8x1", 128)),
    ],
)
def test_no_value_leaves_its_range(kind, value):
    assert read(kind, words(value)) == ("invalid", [None], words(value))
    assert read(f"({kind})[1]", words(value)).fit == "invalid"
    assert read(f"{kind} indexed, bool", words(1), value) == ("invalid", [None, True], words(1))


@pytest.mark.parametrize("data", ["0x0", "0xzz", "0x00 00", "0xé\ud800"])
def test_what_is_not_hex_is_invalid(data):
    rest = data.encode(errors="replace")
    assert read("bytes, bool indexed", data, 1) == ("invalid", [None, True], rest)
    assert read("bool indexed", b"", data) == ("invalid", [None], b"")


def test_text_is_made_fit_to_store_and_extra_bytes_are_kept():
    data = words(32, 4, b"a\0\xffb".ljust(32, b"!"), b"more")
    assert read("string", data) == ("trailing", ["a\ufffdb"], b"more")


def test_members_get_distinct_keys():
    (value,) = read("(bool aB, bool a_b, bool)", words(1, 0, 1)).values
    assert value == {"a_b": True, "a_b_2": False, "arg_2": True}


def overlapping(levels, width):
    """Each list's items all point at the next list."""
    return words(32, *[width, *[32 * width] * width] * levels, 0)


@pytest.mark.parametrize(
    ("kind", "data", "fit"),
    [
        ("uint256[]", words(32, HUGE), "cut"),
        (f"string[{HUGE}]", words(32, 0), "cut"),
        (f"bool[{HUGE}][]", words(32, 1), "cut"),
        ("()[]", words(32, HUGE), "too_large"),
        ("bool[0][]", words(32, 50_000), "too_large"),
        (f"()[{HUGE}]", b"", "too_large"),
        ("()[99][99][99][99][99]", b"", "too_large"),
        ("bool" + "[]" * 21, overlapping(20, 10), "too_large"),
        ("bytes[]", words(32, 300, *[9600] * 300, 1024, bytes(1024)), "too_large"),
        ("string", words(32, 50_000, b"\1" * 50_000), "too_large"),
        ("uint256[]", words(32, 4000, *[HUGE] * 4000), "too_large"),
    ],
    ids=range(11),
)
def test_a_size_that_lies_or_is_too_large_gives_no_value(kind, data, fit):
    assert read(kind, data) == (fit, [None], data)


def test_large_honest_values_and_modest_overlaps_are_read():
    assert read("uint256[]", words(32, 20_000, *range(20_000))).values[0][-1] == "19999"
    assert read("bytes", words(32, 128_000, bytes(128_000))).values == ["0x" + "00" * 128_000]
    assert read("bool[][]", overlapping(1, 3)) == ("exact", [[[], [], []]], b"")


@given(st.lists(st.sampled_from([0, 1, 2, 3, 32, 64, 96, 128, 33, HUGE, b"\0"]), max_size=30))
def test_any_data_gives_a_row(parts):
    data = words(*parts)
    fit, values, rest = read("(string, uint8[][2])[] a, bytes b", data)
    assert (None not in values) == (fit in ("exact", "trailing"))
    assert data.endswith(rest) and len(msgspec.json.encode(values)) < 20_000
