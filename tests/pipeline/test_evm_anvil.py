"""Prism against a real Anvil node."""

from random import Random

import pytest

from prism_core import topics
from prism_core.errors import FatalError
from tests.support.anvil import ETHER, anvil, stored_rows
from tests.support.health import wait_problem
from tests.support.serving import serve
from tests.support.tables import snapshot, status, wait_complete
from tests.support.waiting import wait_for, wait_until_equal

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def stack(shared_stack):
    """Each test has chains of its own in one Kafka and one database."""
    shared_stack.start_pipeline()
    return shared_stack


def follow(stack, url, **env):
    return stack.start("ingest", STREAM_MODE="none", EVM_RPC_ENDPOINT=url, EVM_START_BLOCK=1, **env)


def assert_canonical(stack, node):
    wait_until_equal(lambda: stored_rows(stack, node.chain_id), node.canonical_rows(1))
    wait_until_equal(lambda: status(stack, node.chain_id)["complete_through"], node.tip)


def wait_published(stack, node):
    sql = "SELECT 1 FROM evm_blocks WHERE chain_id = %s AND block_hash = %s"
    name = node.hash_at(node.tip)
    wait_for(lambda: stack.query(sql, node.chain_id, name), f"block {node.tip}")


def retractions(stack, node):
    blocks = stack.records(topics.EVM_BLOCKS)
    return {b.block_hash for b in blocks if b.withdrawn and b.chain_id == node.chain_id}


@pytest.mark.outside_ci
def test_a_seeded_run_with_reorgs_and_a_killed_ingest_equals_the_nodes_chain(stack):
    random = Random(5)
    with anvil(1001) as node, anvil(1002) as other:
        ingest = follow(stack, node.ws_url)
        follow(stack, other.http_url)

        def grow(chain, blocks):
            for _ in range(blocks):
                chain.mine([chain.random_call(random) for _ in range(random.randrange(6))])

        orphans = set()
        for turn, depth in enumerate([1, 2, 3, 4, 5, 3, 5]):
            grow(node, 6)
            grow(other, 2)
            wait_published(stack, node)
            orphans |= {node.hash_at(node.tip - back) for back in range(depth)}
            if down := turn in (2, 5):
                ingest.kill()
            calls = [[node.random_call(random), random.randrange(depth)] for _ in range(turn % 2)]
            node.call("anvil_reorg", depth, calls)
            other.call("anvil_reorg", 1, [])
            orphans -= {node.hash_at(node.tip - back) for back in range(depth)}
            if down:
                grow(node, 20 if turn == 5 else 0)  # the second time, finality passes the fork
                ingest = follow(stack, node.ws_url)
        for chain in (node, other):
            assert_canonical(stack, chain)
        assert len(orphans) >= 15
        assert orphans <= retractions(stack, node)
        assert all(node.canonical_rows(1).values())

        before = snapshot(stack)
        stack.query("DELETE FROM evm_successful_transactions WHERE block_number % 3 = 0")
        stack.query("UPDATE evm_accounts SET transaction_count = 99")
        stack.run("rebuild")
        assert snapshot(stack) == before
        assert "already matched" in stack.run("rebuild", "--from-raw")
        assert snapshot(stack) == before
        for chain in (node, other):
            assert_canonical(stack, chain)

        span = ["--from", 1, "--to", node.tip, "--chain-id", 1001]
        stack.query("UPDATE evm_token_transfers SET value = 7 WHERE chain_id = 1001")
        assert "value is 7" in stack.run("verify", *span, "--repair", EVM_RPC_ENDPOINT=node.ws_url)
        assert_canonical(stack, node)
        assert "not 1001" in stack.run("verify", *span, expect=1, EVM_RPC_ENDPOINT=other.ws_url)

        api = stack.start("api").wait_ready().http
        final = node.tip - 16
        wait_until_equal(
            lambda: api.get("/api/status").json()["evm"]["1001"]["final_through"], final
        )
        blocks = api.get("/api/evm/1001/blocks?limit=500").json()["data"]
        assert [b["block_number"] for b in blocks if b["finalized"]] == list(range(final, 0, -1))


@pytest.mark.outside_ci
def test_a_transaction_that_a_3_block_reorg_includes_again_has_one_row(stack):
    with anvil(1003) as node:
        follow(stack, node.ws_url)
        pay = {"from": node.wallets[0], "to": node.wallets[1], "value": hex(2 * ETHER)}
        node.mine()
        (name,) = node.mine([pay])
        signed = node.call("eth_getRawTransactionByHash", name)
        node.mine([pay | {"from": node.wallets[2]}])
        node.mine()
        assert_canonical(stack, node)
        orphans = {node.hash_at(node.tip - back) for back in range(3)}

        node.call("anvil_reorg", 3, [[signed, 2]])
        assert_canonical(stack, node)
        sql = "SELECT block_number FROM evm_transactions WHERE tx_hash = %s"
        assert stack.query(sql, name) == [{"block_number": node.tip}]
        assert retractions(stack, node) == orphans
        live = snapshot(stack)
        stack.run("rebuild", "--table", "evm_transactions", "--table", "evm_accounts")
        assert snapshot(stack) == live


@pytest.mark.outside_ci
def test_a_chain_that_rewinds_unannounced_and_comes_back_to_the_same_block(stack):
    with anvil(1004) as node:
        follow(stack, node.ws_url, STALL_SECONDS=1)
        node.mine()
        time = int(node.call("eth_getBlockByNumber", "latest", False)["timestamp"], 16) + 100

        def branch(wallet):
            saved = node.call("evm_snapshot")
            node.call("evm_setNextBlockTimestamp", time)
            node.call("anvil_setNextBlockBaseFeePerGas", "0x1")
            pay = {"to": node.wallets[0], "value": hex(2 * ETHER), "gasPrice": "0x10"}
            node.mine([pay | {"from": node.wallets[wallet], "gas": hex(21_000)}])
            assert_canonical(stack, node)
            return saved, node.hash_at(node.tip)

        saved, a = branch(1)
        rows = node.canonical_rows(1)
        node.call("evm_revert", saved)
        with serve(stack) as api:  # a node that only lags looks the same, so nothing is withdrawn
            wait_problem(api, "behind what Prism has stored", node.chain_id)
        assert (stored_rows(stack, node.chain_id), retractions(stack, node)) == (rows, set())
        saved, b = branch(2)
        node.call("evm_revert", saved)
        _, again = branch(1)
        assert again == a != b


def test_a_reorg_below_finality_stops_that_chain_and_is_on_record_until_it_is_over(stack):
    def reorged_from():
        return status(stack, 1005)["reorged_from"]

    def branch(time):
        """Blocks 4 to 8, which are the same for the same time."""
        saved = node.call("evm_snapshot")
        for number in range(5):
            node.call("evm_setNextBlockTimestamp", time + number)
            node.call("anvil_setNextBlockBaseFeePerGas", "0x1")
            node.mine()
        return saved

    def wait_final():
        wait_complete(stack, node.tip, node.chain_id)
        wait_until_equal(lambda: status(stack, node.chain_id)["finalized"], node.tip - 2)

    with anvil(1005, finality_lag=2) as node:
        for _ in range(2):
            node.mine([{"from": node.wallets[0], "to": node.wallets[1]}])
        ingest = follow(stack, node.http_url)
        wait_final()
        time = int(node.call("eth_getBlockByNumber", "latest", False)["timestamp"], 16) + 100
        saved = branch(time)
        wait_final()
        before = stored_rows(stack, node.chain_id)

        node.call("evm_revert", saved)
        saved = branch(time + 50)
        assert ingest.wait_exit() == FatalError.EXIT_CODE
        assert "chain 1005 is stopped: a reorg replaced the finalized block" in ingest.output
        assert (stored_rows(stack, node.chain_id), retractions(stack, node)) == (before, set())
        assert 2 <= wait_for(reorged_from, "the reorg's record") <= 4
        with serve(stack) as api:
            wait_problem(api, "a reorg went below finality on evm-1005", node.chain_id)

        node.call("evm_revert", saved)
        branch(time)
        follow(stack, node.http_url)
        wait_until_equal(reorged_from, None)
