"""Which logs a node is asked for."""

import json

import msgspec

from prism_core.pb.pipeline_pb2 import DecoderChange
from prism_decode.decoders.interface import read_interface
from prism_decode.decoders.log_filters import LogFilter, log_filters
from prism_decode.decoders.plan import Factory, Plan
from prism_decode.decoders.planning import Wishes, plan_edition
from prism_decode.decoders.running import Decoders, Edition

A, B = "event A(uint8 a)", "event B(uint8 b)"
TOPIC_A, TOPIC_B = (read_interface(line.encode()).readers[0].topic0 for line in (A, B))
ONE, TWO = "0x" + "1" * 40, "0x" + "2" * 40


def edition(file, only=(), **matching):
    abi = read_interface(file.encode())
    plan = plan_edition(abi.layouts, Wishes(Plan("evm", (), **matching), only), 1, None)
    written = {"plan": msgspec.json.encode(plan), "source": json.dumps(abi.source).encode()}
    return DecoderChange(edition=1, **written)


def filters(*changes, chain_id=1):
    for number, change in enumerate(changes):
        change.id = number
    return log_filters(Decoders(map(Edition, changes)), chain_id)


def test_contracts_share_a_filter_only_where_their_topics_are_the_same():
    found = filters(
        edition(A, addresses=(ONE,)),
        edition(f"{A}\n{B}", only=["A"], addresses=(TWO,)),
        edition(B, addresses=(ONE,)),
        edition(B, addresses=(TWO,), chain_id=2),
    )
    assert found == [LogFilter((ONE, TWO), (TOPIC_A,)), LogFilter((ONE,), (TOPIC_B,))]
    assert found[1].params == {"address": [ONE], "topics": [[TOPIC_B]]}
    assert filters(edition(A), chain_id=0) == filters() == []


def test_a_factorys_children_are_found_by_topic_which_another_need_not_ask_for_again():
    child = edition(A, factory=Factory(7, "pools", "evt_made", "pool"))
    found = filters(child, edition(f"{A}\n{B}", addresses=(ONE,)), edition(A, addresses=(TWO,)))
    assert found == [LogFilter((), (TOPIC_A,)), LogFilter((ONE,), (TOPIC_B,))]
    assert found[0].params == {"topics": [[TOPIC_A]]}


def test_an_anonymous_event_needs_every_log_of_its_contract_and_none_of_others():
    file = f"{A} anonymous"
    assert filters(edition(file, addresses=(ONE,)), edition(file)) == [LogFilter((ONE,), ())]


def test_many_addresses_are_asked_for_in_parts():
    addresses = tuple(f"0x{number:040x}" for number in range(2500))
    found = filters(edition(A, addresses=addresses))
    assert [len(each.addresses) for each in found] == [1000, 1000, 500]
    assert sum((each.addresses for each in found), ()) == addresses
