"""Odd EVM chains, through the pipeline to the API."""

import json

import pytest

from prism_dev.simulator.evm.logs import Refusal
from prism_dev.simulator.evm.node import SimulatedEvmNode
from tests.support.serving import get, serve
from tests.support.tables import snapshot, status, wait_complete
from tests.support.waiting import wait_until_equal

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def stack(shared_stack):
    shared_stack.start_pipeline()
    return shared_stack


@pytest.fixture(scope="module")
def api(stack):
    with serve(stack) as http:
        yield http


@pytest.fixture
def odd(recorded):
    return recorded / "evm/odd"


def test_a_hash_that_failed_and_then_ran_is_the_success_in_either_order(stack, api, odd):
    files = sorted(odd.glob("cronos-failed-then-ran-*"))
    name = json.loads(files[0].read_text())["block"]["transactions"][-1]["hash"]
    for chain_id, order in ((1, files), (2, files[::-1])):
        stack.run("import", "--wait", "--chain-id", chain_id, *order)
        found = get(api, f"/api/evm/{chain_id}/transactions/{name}")
        assert (found["status"], found["block_number"]) == (True, 68216)


def test_an_odd_field_is_null_in_the_table_and_named_by_the_api(stack, api, odd, tmp_path):
    saved = json.loads((odd / "celo-no-gas-limit.json").read_text())
    saved["block"]["timestamp"] = "soon"
    saved["block"]["transactions"][0] |= {"from": "nobody", "value": hex(10**19)}
    saved["receipts"][0]["gasUsed"] = hex(2**64)
    (tmp_path / "odd.json").write_text(json.dumps(saved))
    stack.run("import", "--wait", "--chain-id", 3, tmp_path / "odd.json")

    assert status(stack, 3)["complete_through"] == 100
    sql = "SELECT gas_limit, oddities FROM evm_blocks WHERE chain_id = 3"
    assert stack.query(sql) == [{"gas_limit": None, "oddities": 4}]
    sql = (
        "SELECT from_address, gas_used FROM evm_transactions WHERE chain_id = 3 AND odd IS NOT NULL"
    )
    assert stack.query(sql) == [{"from_address": None, "gas_used": None}]
    assert get(api, "/api/evm/3/blocks/100")["odd"] == ["gas_limit", "timestamp"]
    rows = get(api, "/api/evm/3/transactions", since="2020-01-01T00:00:00Z")["data"]
    assert [row["odd"] for row in rows] == [[], ["from_address", "gas_used"]]
    (payment,) = get(api, "/api/evm/3/payments", to=rows[1]["to_address"], token="native")["data"]
    assert (payment["sender"], payment["received"]) == (None, str(10**19))
    assert get(api, "/api/evm/3/transfers")["data"][0]["from_address"] == ""
    assert stack.processes[0].metric("indexer_oddities_total") == 4
    before = snapshot(stack)
    stack.run("rebuild", "--from-raw")
    assert snapshot(stack) == before


def test_imported_blocks_are_linked_across_a_skipped_number_in_any_order(stack, odd, tmp_path):
    for saved in json.loads((odd / "filecoin-null-round.json").read_text())["blocks"]:
        (tmp_path / f"{saved['block']['number']}.json").write_text(json.dumps(saved))
    stack.run("import", "--wait", "--chain-id", 4, *sorted(tmp_path.glob("0x*"), reverse=True))
    now = wait_complete(stack, 106, 4)
    assert (now["complete_from"], now["gaps"]) == (100, [])


@pytest.mark.parametrize(("chain_id", "first_tip"), [(5, 102), (6, 106)])
def test_a_null_round_is_passed_like_a_skipped_slot(stack, odd, chain_id, first_tip):
    given, tip = json.loads((odd / "filecoin-null-round.json").read_text()), [first_tip]
    blocks = {key: s for s in given["blocks"] for key in (s["block"]["number"], s["block"]["hash"])}

    def block(which, _full):
        if which == hex(103):
            raise Refusal(given["error_for_103"]["code"], given["error_for_103"]["message"])
        which = {"latest": hex(tip[0]), "finalized": hex(tip[0] - 2)}.get(which, which)
        return blocks.get(which, {}).get("block")

    with SimulatedEvmNode(None, lambda: tip[0], chain_id=chain_id) as node:
        node.methods |= {"eth_getBlockByNumber": block, "eth_getBlockByHash": block}
        node.methods["eth_getBlockReceipts"] = lambda name: blocks[name]["receipts"]
        env = {"STREAM_MODE": "none", "EVM_RPC_ENDPOINT": node.url, "EVM_START_BLOCK": 100}
        ingest = stack.start("ingest", **env)
        wait_complete(stack, first_tip, chain_id)
        tip[0] = 106
        now = wait_complete(stack, 106, chain_id)
        assert (now["complete_from"], now["gaps"]) == (100, [])
        sql = "SELECT array_agg(height ORDER BY 1) FROM final_blocks WHERE stored AND chain_id = %s"
        wait_until_equal(lambda: sorted(stack.value(sql, chain_id) or ()), [100, 101, 102, 104])
        assert "0 differences" in stack.run("verify", "--from", 100, "--to", 104, **env)
        assert ingest.stop() == 0
        assert "withdrew" not in ingest.output
