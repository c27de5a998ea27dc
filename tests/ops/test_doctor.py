"""`prism doctor` on sound and unsound settings."""

import json
from contextlib import ExitStack

from prism_core import topics
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.evm.chain import EvmChain
from prism_dev.simulator.evm.node import SimulatedEvmNode
from prism_dev.simulator.node import SimulatedNode
from prism_dev.simulator.solana.addresses import address
from prism_runtime.kafka.clients import Cluster
from tests.support.pools import listing
from tests.support.stack import free_port

KEY = "a-key-that-stays-secret"


def doctor(stack, expect, **env):
    output = stack.run("doctor", "--json", expect=expect, **env)
    assert KEY not in output
    found = json.loads(output[output.index("[\n") :])
    assert all(bool(each["advice"]) == (each["level"] != "ok") for each in found)
    return {(f["subject"].split()[0], f["check"]): (f["level"], f["finding"]) for f in found}


def test_sound_settings_pass_and_nothing_is_created(stack):
    bare = {"DATABASE_URL": stack.new_database(), "TOPIC_PREFIX": f"{stack.name}.new"}
    with (
        SimulatedNode(SeededChain(1, 5), tip=1100, slot_seconds=0.2) as node,
        SimulatedEvmNode(EvmChain(1, 3, 0, 1), lambda: 50) as evm,
    ):
        env = bare | node.env("grpc") | {"EVM_RPC_ENDPOINT": evm.url, "EVM_TRACES": "true"}
        found = doctor(stack, 0, **env)
        assert "Faults: 0. Warnings: 2." in stack.run("doctor", **env)
    assert [key for key in found if found[key][0] != "ok"] == [
        ("Kafka", "topics"),
        ("PostgreSQL", "tables"),
    ]
    assert found["RPC_HTTP_ENDPOINT", "history"][1].startswith("from slot 1000,")
    assert found["GRPC_ENDPOINT", "cluster"][1] == "the same as the RPC endpoint's"
    assert found["EVM_RPC_ENDPOINT", "finality"][1] == "8 blocks behind the tip"
    assert found["EVM_RPC_ENDPOINT", "traces"][1] == "served"
    assert {("RPC_HTTP_ENDPOINT", "balances"), ("RPC_HTTP_ENDPOINT", "token lists")} < set(found)
    assert found["EVM_RPC_ENDPOINT", "balances"][1].startswith("by block hash, one in a call")
    assert found["EVM_RPC_ENDPOINT", "final state"][1].endswith("the finalized block 42")
    assert topics.RAW.name(bare["TOPIC_PREFIX"]) not in Cluster(stack.settings).topics()
    stack.env["DATABASE_URL"] = bare["DATABASE_URL"]
    assert stack.value("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == 0


def test_each_endpoints_trouble_is_found_under_its_name(stack):
    with ExitStack() as opened:
        ours, stranger, limited = (
            opened.enter_context(SimulatedNode(SeededChain(seed, 5), 1100, 0.2, **genesis))
            for seed, genesis in ((1, {}), (2, {"genesis": address("another")}), (1, {}))
        )
        evm = opened.enter_context(SimulatedEvmNode(EvmChain(1, 3, 0, 1), lambda: 5000))
        stack.query("UPDATE chains SET genesis = %s", ours.genesis)
        ours.faults.no_block_subscribe, limited.faults.rate_limit_every = True, 1
        evm.faults.batch_limit, evm.faults.refused = 10, {"debug_traceBlockByHash": 403}
        block = evm.methods["eth_getBlockByNumber"]
        kept = {"latest", *map(hex, range(4000, 5001))}
        evm.methods["eth_getBlockByNumber"] = lambda n, full: block(n, full) if n in kept else None
        env = listing([ours, stranger, limited], "websocket") | {
            "EVM_RPC_ENDPOINT": f"{evm.url}/{KEY} http://127.0.0.1:{free_port()}/{KEY}",
            "EVM_TRACES": "true",
            "EVM_START_BLOCK": 7,
        }
        found = doctor(stack, 1, **env)
    expected = {
        ("RPC_WS_ENDPOINT[1]", "subscription"): ("warning", "refuses blockSubscribe"),
        ("RPC_WS_ENDPOINT[2]", "cluster"): ("fault", "is not the RPC endpoint's"),
        ("RPC_HTTP_ENDPOINT[2]", "cluster"): ("fault", f"the tables hold {ours.genesis}"),
        ("RPC_HTTP_ENDPOINT[3]", "connection"): ("fault", "limits our rate"),
        ("EVM_RPC_ENDPOINT[1]", "batches"): ("ok", "it takes 10 calls"),
        ("EVM_RPC_ENDPOINT[1]", "traces"): ("fault", "HTTP 403"),
        ("EVM_RPC_ENDPOINT[1]", "finality"): ("warning", "names no finalized block"),
        ("EVM_RPC_ENDPOINT[1]", "history"): ("warning", "from about block 400"),
        ("EVM_RPC_ENDPOINT[2]", "connection"): ("fault", "http://127.0.0.1"),
    }
    for key, (level, words) in expected.items():
        assert (found[key][0], words in found[key][1]) == (level, True), found[key]


def test_an_evm_node_is_asked_how_it_gives_balances(stack):
    with ExitStack() as opened:
        able, pruned, unable = nodes = [
            opened.enter_context(SimulatedEvmNode(EvmChain(1, 3, 0, 1), lambda: 50))
            for _ in range(3)
        ]
        able.methods["eth_call"] = lambda call, block: "0x" + "00" * 32 * 9
        pruned.faults.state_blocks = 4
        unable.faults.refused = {"eth_call": 403, "eth_getBalance": 403}
        urls = " ".join(node.url for node in nodes)
        found = doctor(stack, 0, STREAM_MODE="none", EVM_RPC_ENDPOINT=urls)
    assert found["EVM_RPC_ENDPOINT[1]", "balances"] == ("ok", "by block hash, up to 400 in a call")
    assert found["EVM_RPC_ENDPOINT[2]", "balances"][0] == "ok"
    assert found["EVM_RPC_ENDPOINT[2]", "final state"][0] == "warning"
    assert found["EVM_RPC_ENDPOINT[3]", "balances"][0] == "warning"


def test_servers_that_are_away_and_a_small_disk_are_faults(stack):
    nowhere = f"127.0.0.1:{free_port()}"
    env = {"KAFKA_BOOTSTRAP_SERVERS": nowhere, "DATABASE_URL": "", "MIN_FREE_GB": 10**6}
    found = doctor(stack, 1, DATABASE_READ_URL=f"postgres://me:{KEY}@{nowhere}/x", **env)
    assert {key for key in found if found[key][0] == "fault"} == {
        *((name, "connection") for name in ("RPC_HTTP_ENDPOINT", "Kafka", "DATABASE_READ_URL")),
        ("RPC_WS_ENDPOINT", "subscription"),
        ("Disk", "room"),
    }
