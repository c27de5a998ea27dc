"""Contracts' history from eth_getLogs, within what providers allow."""

import pytest

from prism_core.errors import PrismError
from prism_dev.simulator.evm.node import SimulatedEvmNode
from prism_history.decoders.estimate import estimate_history
from tests.support.contracts import MADE, PAID, SHOP, contract, made, paid
from tests.support.stack import settings_of

TOP = 3000


@pytest.fixture
def case(contracts):
    """The tables have only the chain's newest block, which is final."""
    contracts.chain.logs = {n: [paid(n), paid(0, contract(1))] for n in (0, 7, 1500, 1501, 2990)}
    contracts.begin(TOP)
    contracts.ingest(TOP)
    return contracts


@pytest.fixture
def node(case):
    with SimulatedEvmNode(case.chain, lambda: TOP + 8, chain_id=case.chain_id) as served:
        yield served


def test_a_history_takes_few_calls_and_names_its_proof(case, node):
    added = case.add("shop", PAID, addresses=[SHOP], history_from=0)
    settings = settings_of(case.stack.env | {"EVM_RPC_ENDPOINT": node.url})
    estimate = estimate_history(settings, added.change, case.chain_id, 0)
    node.calls.clear()
    case.fill("shop", node)
    assert (case.amounts("shop"), case.range("shop")) == ([0, 7, 1500, 1501, 2990], (0, TOP))
    page = case.page("shop", finalized=True)
    assert (page["proof"], page["total"], page["complete_from"]) == ("by address", 5, 0)
    assert page["data"][0]["block_time"] == "2023-11-14T23:03:10Z"
    assert node.calls["eth_getBlockReceipts"] == 1  # to see that the node's logs reach back
    assert node.calls.total() < 35
    assert 0.5 < int(estimate.split("about ")[1].split()[0]) / node.calls.total() < 2


def test_headers_give_the_times_that_logs_lack(case, node):
    node.logs.timestamps = False
    case.add("shop", PAID, addresses=[SHOP], history_from=1)
    case.fill("shop", node)
    rows = case.stack.query(f"SELECT * FROM {case.name('shop')}.evt_paid")
    assert {row["block_time"].timestamp() - row["block_number"] for row in rows} == {1_700_000_000}
    assert len(rows) == 4


@pytest.mark.long
@pytest.mark.outside_ci
def test_a_block_with_more_logs_than_the_node_lists_comes_from_its_receipts(case, node):
    node.logs.max_logs, case.chain.logs[2000] = 2, [paid(1), paid(2), paid(3)]
    case.add("shop", PAID, addresses=[SHOP], history_from=1990)
    case.fill("shop", node)
    assert (case.amounts("shop"), case.range("shop")) == ([1, 2, 3, 2990], (1990, TOP))


def test_silence_below_a_nodes_index_is_no_proof_and_the_next_provider_is_asked(case, node):
    node.logs.indexed_from = 1000
    case.chain.logs |= {n: [paid(0, contract(1))] for n in range(8, 1500)}
    case.add("shop", PAID, addresses=[SHOP], history_from=5)
    with pytest.raises(PrismError, match="logs do not reach block 5;"):
        case.fill("shop", node)
    assert case.range("shop") == (1028, TOP)
    with SimulatedEvmNode(case.chain, lambda: TOP + 8, chain_id=case.chain_id) as archive:
        case.fill("shop", node, archive)
    assert (case.amounts("shop"), case.range("shop")) == ([7, 1500, 1501, 2990], (5, TOP))


def test_a_history_that_broke_off_goes_on_where_it_was(case, node):
    class Killed(Exception):
        pass

    class Dying:
        def deliver(self, records):
            if case.range("shop")[0] is not None:
                raise Killed
            case.deliver(records)

    case.add("shop", PAID, addresses=[SHOP], history_from=1)
    with pytest.raises(Killed):
        case.fill("shop", node, publisher=Dying())
    reached, asked = case.range("shop")[0], []
    assert 0 < case.entry("shop").history[0].progress < 1
    assert case.add("shop", PAID, history_from=1).unchanged
    node.methods["eth_getLogs"] = lambda wanted: asked.append(wanted) or node.logs.get(wanted)
    case.fill("shop", node)
    assert max(int(wanted.get("toBlock", "0"), 16) for wanted in asked) == reached - 1
    assert (case.amounts("shop"), case.entry("shop").history[0].state) == (
        [7, 1500, 1501, 2990],
        "done",
    )


def test_only_a_stored_block_is_decoded_before_it_is_final(case, node):
    node.finality_stop, case.chain.logs[TOP + 1] = 2980, [paid(1)]
    case.ingest(TOP + 1)
    case.add("shop", PAID, addresses=[SHOP], history_from=2000)
    assert case.fill("shop", node).outbox.awaits_finality
    assert (case.amounts("shop"), case.range("shop")) == ([1], (TOP, TOP + 1))
    assert case.page("shop")["data"][0]["finalized"] is False
    case.stack.query("UPDATE chains SET finalized = 2980 WHERE chain_id = %s", case.chain_id)
    assert case.entry("shop").history[0].detail == "the node has yet to finalize 2999"
    node.finality_lag = None
    with pytest.raises(PrismError, match="does not tell which blocks are final"):
        case.fill("shop", node)


@pytest.mark.long
@pytest.mark.outside_ci
def test_an_earlier_editions_rows_stay_where_a_search_finds_nothing(case, node):
    case.chain.logs[TOP] = case.chain.logs[TOP - 128] = [paid(1)]  # the ends of windows
    case.add("shop", PAID, addresses=[SHOP], history_from=1)
    case.fill("shop", node)
    rows = case.amounts("shop")
    case.add(
        "shop", "event Paid(uint256 amount, uint8 tip)", addresses=[contract(2)], history_from=1
    )
    case.fill("shop", node)
    assert (case.amounts("shop"), case.range("shop")) == (rows, (1, TOP))
    assert len(rows) == 6


@pytest.mark.long
@pytest.mark.outside_ci
def test_an_abi_that_fits_none_of_its_contracts_logs_shows_in_history_too(case, node):
    case.add("shop", MADE, addresses=[SHOP], history_from=1)
    case.fill("shop", node)
    assert "none of its contracts' logs" in case.page("shop", "evt_made")["problems"][0]
    case.chain.logs[9] = [made(SHOP, by=SHOP)]
    case.add("shop", MADE, history_from=1)
    case.fill("shop", node)
    assert case.entry("shop").problems == []
