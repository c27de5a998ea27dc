"""History on an EVM chain that is indexed whole from block 120, through real services."""

from types import SimpleNamespace

import pytest

from prism_core.errors import PrismError
from prism_dev.simulator.evm.chain import EvmChain, digest
from prism_dev.simulator.evm.node import CHAIN_ID, SimulatedEvmNode
from prism_history.steps import wait_for_history
from prism_ops import watch
from tests.support.serving import get, serve
from tests.support.tables import snapshot, wait_complete
from tests.support.waiting import wait_until_equal

pytestmark = pytest.mark.long

CHAIN = EvmChain(3, 6, 1_700_000_000, 2)
START, TIP = 120, 139


def transfers(first, last):
    """Each as its block, its sender and its receiver."""
    return [
        (height, *(f"0x{topic[-40:]}" for topic in log["topics"][1:]))
        for height in range(first, last + 1)
        for receipt in CHAIN.at(height, TIP).receipts
        for log in receipt["logs"]
    ]


WALLET = transfers(START - 1, START - 1)[0][2]  # paid in the parent of ingest's first block


@pytest.fixture(scope="module")
def world(shared_stack):
    stack, fetched = shared_stack, []
    with SimulatedEvmNode(CHAIN, lambda: TIP) as node:
        del node.methods["eth_getCode"]  # so that only its logs can be searched
        stack.env |= {"STREAM_MODE": "none", "EVM_RPC_ENDPOINT": node.url}
        stack.start_pipeline()
        ingest = stack.start("ingest", EVM_START_BLOCK=START)
        wait_complete(stack, TIP, CHAIN_ID)
        wait_until_equal(lambda: stack.value("SELECT max(height) FROM final_blocks"), TIP - 8)
        ingest.stop()
        receipts = node.methods["eth_getBlockReceipts"]
        node.methods["eth_getBlockReceipts"] = lambda name: fetched.append(name) or receipts(name)
        with serve(stack) as http:
            yield SimpleNamespace(stack=stack, node=node, http=http, fetched=fetched)


def fetch(world, wallet, first):
    settings = world.stack.settings
    wait_for_history(settings, watch.add(settings, {wallet: None}, None, first)[0])


def claim(world, path="payments", **params):
    page = get(world.http, f"/api/evm/{CHAIN_ID}/{path}", **params)
    return page["complete_from"], page["complete_through"]


def test_logs_prove_token_transfers_only_and_the_chains_own_range_stays_as_it_was(world):
    world.node.logs.max_blocks, world.node.logs.max_logs = 25, 12
    status, stored = get(world.http, "/api/status")["evm"], snapshot(world.stack)

    fetch(world, WALLET, 10)

    page = get(world.http, f"/api/evm/{CHAIN_ID}/tables/evm_token_transfers", to_address=WALLET)
    received = [height for height, _, receiver in transfers(10, TIP) if receiver == WALLET]
    assert sorted(row["block_number"] for row in page["data"]) == received
    assert all(row["finalized"] for row in page["data"] if row["block_number"] < START)
    assert page["history"] == [{"from": 10, "through": START - 1, "proof": "search by address"}]
    token = digest("token 0", 40)
    assert claim(world, to=WALLET, token=token) == (10, TIP)
    assert claim(world, to=WALLET, token=token, finalized=True) == (10, TIP - 8)
    assert claim(world, to=WALLET) == claim(world, to=WALLET, token="native") == (START, TIP)
    assert claim(world, to=digest("another", 40), token=token) == (START, TIP)

    own = {height for height, *ends in transfers(10, START - 1) if WALLET in ends}
    assert 2 < len(own) < len(world.fetched) <= len(own) + 2  # and a sample of the node's depth
    old = world.stack.query("SELECT tx_hash FROM evm_transactions WHERE block_number < %s", START)
    assert len(own) <= len(old) < 2 * len(own)
    after = get(world.http, "/api/status")["evm"]
    for key in ("complete_from", "complete_through", "scope", "gaps", "tables"):
        assert after[str(CHAIN_ID)][key] == status[str(CHAIN_ID)][key]
    for table in ("evm_token_transfers", "evm_successful_transactions"):
        assert len(snapshot(world.stack)[table]) > len(stored[table])


def test_a_node_whose_logs_are_pruned_proves_nothing(world):
    world.node.logs.indexed_from, wallet = 50, digest("wallet 7", 40)
    with pytest.raises(PrismError, match="the node's logs do not reach block 10"):
        fetch(world, wallet, 10)
    assert claim(world, to=wallet, token=digest("token 0", 40))[0] >= START - 1  # still in raw


def test_decoding_again_keeps_old_blocks_small_and_a_backfill_makes_them_whole(world):
    stack, token = world.stack, digest("token 0", 40)
    count = stack.count("evm_transactions")
    watch.remove(stack.settings, [digest("wallet 7", 40)], None)
    stack.run("rebuild", "--from-raw")
    assert count <= stack.count("evm_transactions") <= count + 2  # the other wallet's
    wait_until_equal(lambda: claim(world, to=WALLET, token=token), (10, TIP))

    stack.run("backfill", "--from", 110, "--to", START - 1)
    wait_until_equal(lambda: claim(world, to=digest("another", 40)), (110, TIP))
    assert get(world.http, "/api/status")["evm"][str(CHAIN_ID)]["scope"] == "all"
    page = get(world.http, f"/api/evm/{CHAIN_ID}/payments", to=WALLET, token=token)
    assert page["history"] == [{"from": 10, "through": 109, "proof": "search by address"}]
