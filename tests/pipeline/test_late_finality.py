"""Finality that trails the tip by more blocks than ingest holds links for."""

import sys

import pytest

from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.evm.chain import EvmChain, digest
from prism_dev.simulator.evm.node import SimulatedEvmNode
from prism_dev.simulator.node import SimulatedNode
from tests.support.anvil import anvil
from tests.support.health import condition, wait_problem
from tests.support.serving import serve
from tests.support.stack import Stack
from tests.support.tables import wait_complete
from tests.support.waiting import wait_for, wait_until_equal

pytestmark = pytest.mark.long

# Ingest with 16 links, so that a hundred blocks do for thousands.
FORGETFUL = [
    *(sys.executable, "-c"),
    "from prism_ingest import tracker; tracker.MAX_LINKS = 16; import prism_cli.__main__",
]
WALLET = digest("wallet 7", 40)


@pytest.fixture(scope="module")
def stack(shared_stack):
    """Each test has a chain of its own."""
    shared_stack.start_pipeline()
    shared_stack.start("notifier").wait_ready()
    shared_stack.run("watch", "add", WALLET)
    return shared_stack


def follow(stack, url):
    env = {"STREAM_MODE": "none", "EVM_RPC_ENDPOINT": url, "EVM_START_BLOCK": 1}
    return stack.start("ingest", program=FORGETFUL, **env)


def final(stack, chain_id):
    sql = """SELECT height FROM block_events WHERE chain_id = %s AND kind = 'finalized'
        ORDER BY height"""
    return [row["height"] for row in stack.query(sql, chain_id)]


@pytest.mark.outside_ci
def test_every_payment_is_finalized_once_across_a_restart_with_no_batches(stack):
    with SimulatedEvmNode(EvmChain(1, 20, 0, 1), lambda: 101, chain_id=2001) as node:
        node.finality_lag, node.faults.batch_limit = 200, 0
        ingest = follow(stack, node.url)
        wait_complete(stack, 101, 2001)
        node.finality_lag = 81
        wait_until_equal(lambda: final(stack, 2001), list(range(1, 21)))
        ingest.kill()
        node.finality_lag = 31
        ingest = follow(stack, node.url)
        wait_until_equal(lambda: final(stack, 2001), list(range(1, 71)))
        ingest.kill()

    def payments(step):
        sql = "SELECT body::jsonb #>> '{data,id}' AS id FROM events WHERE chain_id = 2001"
        found = stack.query(f"{sql} AND height <= 70 AND type = %s", f"payment.{step}")
        return sorted(row["id"] for row in found)

    wait_for(lambda: payments("finalized") == payments("confirmed") != [], "the events")


def test_a_forgotten_orphan_is_never_final_and_is_replaced_with_no_batches(stack):
    chain = EvmChain(2, 2, 0, 1)
    honest = chain.at
    chain.at = lambda number, tip: chain.mined(30, True) if number == 30 else honest(number, tip)
    with SimulatedEvmNode(chain, lambda: 31, chain_id=2002) as node:
        node.finality_lag, node.faults.batch_limit = 200, 0
        env = {"STREAM_MODE": "none", "EVM_RPC_ENDPOINT": node.url}
        stack.run("backfill", "--from", 30, "--to", 30, "--chain-id", 2002, **env)
    chain.at = honest
    with SimulatedEvmNode(chain, lambda: 81, chain_id=2002) as node:
        node.finality_lag, node.faults.batch_limit = 200, 0
        env |= {"EVM_RPC_ENDPOINT": node.url, "EVM_START_BLOCK": 31}
        ingest = stack.start("ingest", program=FORGETFUL, **env)
        wait_complete(stack, 81, 2002)
        node.finality_lag = 41
        wait_until_equal(lambda: final(stack, 2002), list(range(30, 41)))
        ingest.kill()
    told = stack.query(
        "SELECT * FROM block_events WHERE (chain_id, height) = (2002, 30) ORDER BY 1"
    )
    orphan, right = chain.hash_of(30, orphan=True), chain.hash_of(30)
    assert [(row["kind"], row["hash"]) for row in told] == [
        *(("confirmed", orphan), ("withdrawn", orphan)),
        *(("confirmed", right), ("finalized", right)),
    ]


def test_forgotten_blocks_below_a_gap_become_final(stack):
    chain = EvmChain(3, 1, 0, 1)
    with SimulatedEvmNode(chain, lambda: 81, chain_id=2003) as node:
        node.finality_lag, honest = 200, node.methods["eth_getBlockByNumber"]
        node.methods["eth_getBlockByNumber"] = lambda n, f: None if n == hex(11) else honest(n, f)
        ingest = follow(stack, node.url)
        count = "SELECT count(*) FROM block_checks WHERE chain_id = 2003 AND whole"
        wait_until_equal(lambda: stack.value(count), 80)
        node.finality_lag = 41
        wait_until_equal(lambda: final(stack, 2003), [*range(1, 11), *range(12, 41)])
        ingest.kill()


@pytest.mark.outside_ci
def test_anvil_finalizes_late_and_a_reorg_below_the_links_stops_it_with_no_claim(stack):
    with anvil(2004, finality_lag=60) as node:
        node.call("anvil_mine", 49)
        ingest = follow(stack, node.http_url)
        wait_complete(stack, 50, 2004)
        node.call("anvil_mine", 30)
        wait_until_equal(lambda: final(stack, 2004), list(range(1, 21)))
        wait_complete(stack, 80, 2004)  # one round of 30 blocks would push the fork out of 16 links

        pay = {"from": node.wallets[0], "to": node.wallets[1], "value": "0x1"}
        node.call("anvil_reorg", 58, [[pay, 0]])
        node.call("anvil_mine", 10)
        assert ingest.wait_exit() == 78
        assert "chain 2004 is stopped: a reorg" in ingest.output
        claims = "SELECT height, hash FROM final_blocks WHERE chain_id = 2004 AND height > 22"
        assert stack.query(claims) == []


@pytest.mark.parametrize("mode", ["poll", "grpc"])
def test_solana_with_rpc_alone_and_with_yellowstone_alone(servers, tmp_path, mode):
    chain = SeededChain(1, 0)
    first = chain.first_slot
    with Stack(servers, tmp_path) as own, SimulatedNode(chain, finality_lag=500) as node:
        own.start_pipeline()
        env = node.env(mode) | {"START_SLOT": first}
        if mode == "grpc":
            env = {name: value for name, value in env.items() if not name.startswith("RPC_")}
        own.start("ingest", program=FORGETFUL, **env).wait_ready()
        node.advance(first + 100)
        wait_complete(own, chain.slots(first, first + 100)[-1])
        slots = chain.slots(first, first + 30)
        node.finalize(slots[-1])
        wait_until_equal(lambda: final(own, 0), list(slots))


@pytest.mark.outside_ci
def test_a_node_with_no_tag_is_a_problem_while_a_webhook_waits_for_its_finality(stack):
    def add_webhook(*options):
        stack.run("webhook", "add", "https://shop.example/", *options)

    def problems():
        return [words for words in condition(api, 2005)["problems"] if "finality" in words]

    chain = EvmChain(4, 1, 0, 1)
    with SimulatedEvmNode(chain, lambda: 21, chain_id=2005) as node, serve(stack) as api:
        node.finality_lag = None
        ingest = follow(stack, node.url)
        add_webhook("--mint", "SOL")
        add_webhook("--events", "payment.confirmed")
        add_webhook("--chain-id", 1)
        untold = """SELECT 1 FROM chains WHERE chain_id = 2005
            AND to_timestamp((finality->>'untold_since')::float8) < now() - interval '16 s'"""
        wait_for(lambda: stack.query(untold), "the time that a node has to name a finalized block")
        assert problems() == []
        add_webhook("--to", "0x" + "1" * 40)
        wait_problem(api, "no `finalized` tag", 2005)
        node.finality_lag = 8
        wait_until_equal(problems, [])
        ingest.kill()
