"""Several providers, which fail in turn under one ingest."""

import time
from contextlib import ExitStack

import pytest

from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.evm.chain import EvmChain
from prism_dev.simulator.evm.node import CHAIN_ID, SimulatedEvmNode
from prism_dev.simulator.node import SimulatedNode
from prism_dev.simulator.solana.addresses import address
from tests.support.health import condition, wait_healthy, wait_problem, wait_states
from tests.support.pools import listing
from tests.support.recorded import assert_truth_matches
from tests.support.serving import serve
from tests.support.tables import status, wait_complete
from tests.support.waiting import wait_for

KEY = "a-key-that-stays-secret"
STREAMS = {"grpc": "GRPC_ENDPOINT", "websocket": "RPC_WS_ENDPOINT", "poll": "RPC_HTTP_ENDPOINT"}


@pytest.fixture
def opened():
    with ExitStack() as cleanup:
        yield cleanup.enter_context


@pytest.fixture
def api(stack, opened):
    stack.start_pipeline()
    return opened(serve(stack))


def solana_nodes(opened, count):
    chain = SeededChain(1, 5)
    return [opened(SimulatedNode(chain, slot_seconds=0.2)) for _ in range(count)]


def assert_nothing_lost(stack, ingest, node):
    wait_complete(stack, tip := node.tip)
    assert ingest.stop() == 0
    assert status(stack)["complete_from"] == 1001
    slots = range(1001, tip + 1)
    assert_truth_matches(stack, node.chain, slots, ("transactions", "failed_transactions", "memos"))
    assert "Traceback" not in ingest.output


@pytest.mark.parametrize("mode", STREAMS)
def test_a_dead_or_stalled_provider_is_left_and_returned_to(stack, api, opened, mode):
    first, second = nodes = solana_nodes(opened, 2)
    env = listing(nodes, mode)
    env["RPC_HTTP_ENDPOINT"] = ",".join(f"{node.http_url}/{KEY}" for node in nodes)
    ingest = stack.start("ingest", START_SLOT=1001, RECONNECT_SECONDS=1, **env)
    one, two = f"{STREAMS[mode]}[1]", f"{STREAMS[mode]}[2]"
    wait_states(api, {one: "active", two: "standby"})

    first.kill()
    wait_states(api, {one: "down", two: "active"})
    wait_complete(stack, second.tip + 1)
    wait_healthy(api)
    metrics = ingest.http.get("/metrics").text
    assert f'indexer_provider_up{{chain="solana",provider="{one}"}} 0' in metrics
    told = stack.start("status")
    told.wait_exit()
    assert f"{two} " in told.output

    second.kill()
    problems = wait_problem(api, "the source has stopped")["problems"]
    assert KEY not in f"{problems}{condition(api)}{metrics}{told.output}{ingest.output}"
    assert "healthy           NO" in stack.run("status", expect=1)
    first.faults.dead = second.faults.dead = False
    wait_states(api, {one: "active", two: "standby"})

    first.pause()  # it answers, and has no more blocks
    wait_states(api, {two: "active"})
    wait_complete(stack, second.tip + 1)
    first.advance(second.tip)
    first.resume()
    wait_states(api, {one: "active"})
    assert_nothing_lost(stack, ingest, first)


def test_one_on_another_cluster_is_refused_by_name_while_the_others_go_on(stack, api, opened):
    stranger = SimulatedNode(SeededChain(2, 5), slot_seconds=0.2, genesis=address("another"))
    nodes = [opened(stranger), *solana_nodes(opened, 2)]
    ingest = stack.start("ingest", START_SLOT=1001, **listing(nodes, "websocket"))
    refused = dict.fromkeys(("RPC_WS_ENDPOINT[1]", "RPC_HTTP_ENDPOINT[1]"), "refused")
    found = wait_states(api, refused | {"RPC_WS_ENDPOINT[2]": "active"})
    assert "another cluster" in found["sources"][0]["problem"]
    wait_healthy(api)
    assert_nothing_lost(stack, ingest, nodes[1])


@pytest.mark.parametrize("refusal", [-32602, 403])
def test_a_refused_subscription_means_polling_until_it_is_granted(stack, api, opened, refusal):
    (node,) = solana_nodes(opened, 1)
    node.faults.refused = {"blockSubscribe": refusal}
    node.faults.unknown_parents = set(range(1003, 1009))
    ingest = stack.start("ingest", START_SLOT=1001, **node.env("websocket"))
    wait_states(api, {"RPC_WS_ENDPOINT": "no subscription", "RPC_HTTP_ENDPOINT": "active"})
    wait_complete(stack, 1010)
    node.faults.refused = {}
    wait_states(api, {"RPC_WS_ENDPOINT": "active"})
    assert_nothing_lost(stack, ingest, node)


def test_a_spent_quota_is_named_by_the_status_and_by_commands(stack, api, opened):
    (node,) = solana_nodes(opened, 1)
    stack.start("ingest", START_SLOT=1001, **node.env("poll"))
    wait_healthy(api)
    node.faults.retry_after, node.faults.rate_limit_every = 3600, 1
    wait_problem(api, "limits our rate")
    output = stack.run("backfill", "--from", 1000, "--to", 1000, expect=1, **node.env("poll"))
    assert "limits our rate (429)" in output


def test_each_evm_chain_has_its_own_providers_and_its_own_fate(stack, api, opened):
    chain, began, behind = EvmChain(1, 3, 0, 1), time.monotonic(), [0, 0]

    def tip(place):
        return 100 + int(2 * (time.monotonic() - began)) - behind[place]

    first, second = (opened(SimulatedEvmNode(chain, lambda p=p: tip(p))) for p in range(2))
    quiet = opened(SimulatedEvmNode(EvmChain(2, 3, 0, 1), lambda: 7, chain_id=10))
    urls = f"{first.url} {quiet.url} {second.url}"
    env = {"STREAM_MODE": "none", "EVM_RPC_ENDPOINT": urls, "EVM_START_BLOCK": "95, 10=1"}
    ingest = stack.start("ingest", **env)
    one, two = "EVM_RPC_ENDPOINT[1]", "EVM_RPC_ENDPOINT[3]"
    wait_states(api, {one: "active", two: "standby"}, CHAIN_ID)
    assert wait_complete(stack, 7, 10)["complete_from"] == 1

    behind[0] = 75
    wait_states(api, {one: "lagging", two: "active"}, CHAIN_ID)
    wait_complete(stack, tip(1) + 1, CHAIN_ID)
    second.faults.rpc_down = True
    wait_problem(api, "blocks behind what Prism has stored", CHAIN_ID)
    wait_for(lambda: ingest.probe("/ready") == 503, "readiness to fail")
    assert not condition(api)["healthy"]
    behind[0], second.faults.rpc_down = 0, False
    wait_states(api, {one: "active", two: "standby"}, CHAIN_ID)
    wait_healthy(api, CHAIN_ID)
    heights = stack.query("SELECT height FROM withdrawn_blocks")
    assert not [row for row in heights if row["height"] % 20]  # the chain's own orphans

    genesis, honest = chain.mined(0, False).block, second.methods["eth_getBlockByNumber"]
    second.methods["eth_getBlockByNumber"] = lambda which, full: (
        genesis if which == "0x0" else honest(which, full) | {"hash": "0x" + "ee" * 32}
    )
    wait_problem(api, "its providers disagree on the finalized block", CHAIN_ID)
    assert wait_healthy(api, 10)["age_seconds"] > 10  # it makes blocks on demand
    assert "choose one with --chain-id" in stack.run(
        "verify", "--from=1", "--to=2", expect=1, **env
    )

    assert ingest.stop() == 0
    stack.start("ingest", **env | {"EVM_RPC_ENDPOINT": quiet.url})
    wait_problem(api, "ingest has stopped: it last reported", CHAIN_ID)
    stack.run("retire", "--chain-id", CHAIN_ID)
    assert [wait_healthy(api)["problems"], condition(api, CHAIN_ID)["sources"]] == [[], []]
