"""A new edition never removes a right row, and a file that fits nothing says so."""

from dataclasses import replace

import pytest

from prism_core.pb.pipeline_pb2 import PROOF_BY_ADDRESS
from prism_dev.simulator.build import PAYER, Call, make_block, transaction
from prism_dev.simulator.evm.node import SimulatedEvmNode
from prism_dev.simulator.solana import market
from prism_domain.coverage.spans import Span
from prism_domain.decoders.catalogue import named
from prism_nodes.evm_json import read_saved_block
from prism_ops.decoders.comparing import Comparison
from tests.support.contracts import FACTORY, PAID, SHOP, log, made, paid
from tests.support.decoders import add, assert_program_rows, entry, market_idl

SLOW = [pytest.mark.long, pytest.mark.outside_ci]


def test_an_upgrade_that_indexes_a_parameter_leaves_both_rows(contracts, recorded):
    case, folder = contracts, recorded / "cases/interfaces"

    def block(number):
        return read_saved_block((folder / f"safe-{number}.json").read_bytes(), case.chain_id)

    def rows():
        query = f"SELECT * FROM {case.name('safe')}.evt_execution_success ORDER BY block_number"
        return [(row["block_number"], row["fit"]) for row in case.stack.query(query)]

    case.begin(100)
    case.add("safe", (folder / "safe-old.abi.txt").read_text())
    case.ingest(block(100))
    case.add("safe", (folder / "safe-new.abi.txt").read_text())
    case.ingest(block(101))
    for _ in range(2):
        case.add("safe", (folder / "safe-new.abi.txt").read_text(), history_from=100)
        case.ingest(block(100), block(101))
        assert rows() == [(100, "exact"), (101, "exact")]
    assert case.range("safe", "evt_execution_success") == (100, 101)
    assert case.entry("safe").tables[0].rows == 2


@pytest.mark.parametrize(
    "later",
    [
        {"file": "event Paid(uint256 amount, uint8 tip)"},
        pytest.param({"file": "event Paid(uint256 indexed amount)"}, marks=SLOW),
        pytest.param({"file": PAID, "addresses": [FACTORY]}, marks=SLOW),
    ],
    ids=["signature", "indexed", "address"],
)
def test_rows_that_an_edition_lacks_outlast_repeats_and_repairs_but_not_a_reorg(contracts, later):
    case = contracts
    case.chain.logs = {1: [paid(5)], 2: [paid(6)]}
    case.begin(1)
    case.add("shop", PAID, addresses=[SHOP])
    case.ingest(1, 2)
    case.add("shop", **later)
    for _ in range(2):
        case.ingest(1, 2)
        assert (case.amounts("shop"), case.range("shop")) == ([5, 6], (1, 2))

    comparison = Comparison(case.store, case.chain_id)
    assert comparison.differences(case.raw(1), None) == []
    case.stack.query(f"""INSERT INTO {case.name("shop")}.evt_paid
        (chain_id, tx_hash, block_number, log_index) VALUES ({case.chain_id}, '0x', 1, 7)""")
    assert "1 are not on the node" in comparison.differences(case.raw(1), case)[0]
    assert case.amounts("shop") == [5, 6]
    case.withdraw(2, revision=1)
    assert case.amounts("shop") == [5]


def test_an_exact_row_gives_way_only_to_another(case):
    def rows():
        query = f"SELECT * FROM {case.name}.call_cancel_order ORDER BY tx_index"
        return [(r["fit"], r["order_id"], r.get("flag")) for r in case.stack.query(query)]

    idl = market_idl()
    cancel = idl["instructions"][1]
    datas = [
        bytes(cancel["discriminator"]) + (7).to_bytes(8, "little") + end for end in (b"", b"\1")
    ]
    block = make_block(
        case.slots[0], [transaction(Call(market.PROGRAM, (PAYER,), d)) for d in datas]
    )
    case.write(*case.decode(block))
    assert rows() == [("exact", 7, None), ("trailing", 7, None)]
    cancel["args"].insert(0, {"name": "flag", "type": "u8"})
    add(case.stack, case.name, idl)
    case.write(*case.decode(block))
    assert rows() == [("exact", 7, None), ("exact", 1 << 56, 7)]


@pytest.mark.long
@pytest.mark.outside_ci
def test_a_renumbered_instruction_keeps_its_rows(case):
    case.fill()
    idl = market_idl()
    for number, instruction in enumerate(idl["instructions"]):
        instruction["discriminator"] = [number]
    add(case.stack, case.name, idl)
    case.fill()
    assert_program_rows(case.stack, case.name, case.chain, case.slots)
    for table in entry(case.stack, case.name).tables:
        assert table.rows == case.stack.count(f"{case.name}.{table.name}")


def test_a_decoder_that_matches_none_of_its_programs_calls_has_a_problem(case):
    idl = market_idl()
    for instruction in idl["instructions"]:
        instruction["discriminator"] = [255 - byte for byte in instruction["discriminator"]]
    case.fill(case.slots[:1])
    assert (case.page()["unknown"], case.page()["problems"]) == (0, [])
    add(case.stack, case.name, idl)
    case.fill(case.slots[1:])
    tables = ("call_place_order", "call_cancel_order")
    calls = [sum(len(market.truth(case.chain, s)[t]) for t in tables) for s in case.slots]
    assert case.page()["unknown"] == entry(case.stack, case.name).unknown == sum(calls[1:]) > 0
    assert case.page(slot=case.slots[2])["unknown"] == calls[2]
    assert case.page(to_slot=case.slots[2])["unknown"] == calls[1] + calls[2]
    (problem,) = entry(case.stack, case.name).problems
    assert "none of its program's calls" in problem
    assert case.page()["problems"] == [problem]  # though its events match

    add(case.stack, case.name, only=["OrderFilled"])
    stray = transaction(Call(market.PROGRAM, (PAYER,), b"nothing!"))
    block = case.chain.block(case.slots[-1] + 1)
    case.write(*case.decode(replace(block, transactions=[*block.transactions, stray])))
    assert entry(case.stack, case.name).problems == []


def test_only_its_own_contracts_logs_speak_against_an_abi(contracts):
    case = contracts
    case.chain.logs = {
        1: [made(SHOP, by=SHOP), log(SHOP, "Paid(uint256)", topics=["0x" + "0" * 64])]
    }
    case.chain.logs[2] = [paid(1)]
    case.begin(1)
    case.add("own", PAID, addresses=[SHOP])
    case.add("any", PAID)
    case.ingest(1)
    assert "none of its contracts' logs" in case.entry("own").problems[0]
    assert (case.entry("any").problems, case.page("any")["unknown"]) == ([], 1)
    case.ingest(2)
    assert (case.entry("own").problems, case.page("own")["unknown"]) == ([], 2)


def test_blocks_that_came_by_address_name_that_proof_and_speak_for_no_other_edition(contracts):
    case = contracts
    case.chain.logs = {number: [paid(number)] for number in (1, 4, 7, 9)}
    case.begin(1)
    case.add("shop", PAID)
    case.ingest(1)
    assert case.page("shop")["proof"] == "whole blocks"
    asked = named(case.store.connection, case.name("shop")).version
    for parent, number in ((1, 4), (4, 7), (7, 9)):
        link = {"parent": parent, "parent_hash": case.chain.hash(parent)}
        case.ingest(number, proof=PROOF_BY_ADDRESS, asked_version=asked, **link)
    assert (case.range("shop"), case.page("shop")["proof"]) == ((1, 9), "by address")
    assert case.entry("shop").tables[0].ranges[0].proof == "by address"

    case.add("late", PAID)
    case.ingest(1)
    case.ingest(9, proof=PROOF_BY_ADDRESS, asked_version=asked, **link)  # as history repeats it
    assert case.range("late") == (1, 1)
    with SimulatedEvmNode(case.chain, lambda: 20, chain_id=case.chain_id) as node:
        case.fill("late", node, spans=[Span(4, 9)])
    assert case.range("late") == (4, 9)  # though the tables have no block at 2 or 3
