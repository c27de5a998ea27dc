"""`prism up`, and the settings that it refuses."""

import json
import os
import signal
import socket
import time
from pathlib import Path

import httpx
import pytest

from prism_core import topics
from prism_core.errors import FatalError
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.evm.chain import EvmChain
from prism_dev.simulator.evm.node import SimulatedEvmNode
from prism_dev.simulator.node import SimulatedNode
from prism_dev.simulator.payments import Payment
from prism_dev.simulator.solana.addresses import address
from prism_dev.simulator.solana.traffic import MERCHANTS
from tests.support.home import api_of, commands, descendants, stored, survivors
from tests.support.waiting import wait_for

pytestmark = pytest.mark.integration


def test_up_on_named_servers_starts_none_and_drains_on_ctrl_c(stack):
    up = stack.start("up", STREAM_MODE="none", WATCH_ADDRESSES=MERCHANTS[0], LOG_FORMAT="json")
    assert stored(api_of(up)) == 0
    assert "Tables   keep everything" in up.output and "Wallets  keep everything" in up.output
    family = descendants(up)
    services = {words[-1] for words in commands(up).values() if "prism_cli" in words}
    assert services == {"refractor", "writer", "notifier", "api"}
    assert sorted(os.listdir(stack.env["PRISM_HOME"])) == ["stack.json", "up.lock"]
    assert f"DATABASE_URL={stack.env['DATABASE_URL']}\n" in stack.run("env")
    (announced,) = stack.records(topics.CONTROL)
    assert announced.configuration.watch_addresses == [MERCHANTS[0]]
    (line,) = (line for line in up.output.splitlines() if "rules are now at version 1" in line)
    assert json.loads(line)["service"] == "up"  # so before ingest, and not by the refractor
    assert "WATCH_ADDRESSES" not in Path(stack.env["PRISM_HOME"], "stack.json").read_text()
    assert "only with `prism demo`" in stack.run("demo-pay", "inv_1", expect=1)
    assert httpx.post(f"{api_of(up)}/pay/inv_1/demo").json()["error"] == "Not Found"
    assert up.stop(signal.SIGINT) == 0
    assert survivors(family) == []


@pytest.mark.long
@pytest.mark.outside_ci
def test_up_says_what_is_unseen_without_traces_and_shares_that_setting(stack):
    with SimulatedEvmNode(EvmChain(1, 3, 0, 1), lambda: 20) as node:
        up = stack.start("up", STREAM_MODE="none", EVM_RPC_ENDPOINT=node.url, EVM_TRACES="false")
        wait_for(lambda: "Chain 1337 is read without call traces" in up.output, "the banner")
        stack.run("backfill", "--from", 1, "--to", 2, "--chain-id", 1337)
        assert node.calls["eth_getBlockReceipts"] > 2
        assert not node.calls["debug_traceBlockByHash"]
        assert up.stop(signal.SIGINT) == 0


@pytest.mark.long
def test_following_wallets_shares_processes_that_are_restarted_and_drained_as_one(stack):
    wallet, feeds = address("shared"), "ingest+history+reconciler"

    def pay(amount):
        node.pay(Payment(wallet, amount))
        sql = "SELECT true FROM entries WHERE change = %s"
        wait_for(lambda: stack.query(sql, amount), f"the payment of {amount}")

    def shared():
        return [each for each, words in commands(up).items() if "together" in words]

    stack.run("watch", "add", wallet)
    with SimulatedNode(SeededChain(1, 5, epoch=time.time()), slot_seconds=0.1) as node:
        up = stack.start("up", FOLLOW="wallets", **node.env("grpc"))
        api = api_of(up)
        wait_for(lambda: node.subscribers, "the subscription")
        pay(1_000_001)
        assert len(shared()) == 2
        for process in shared():
            process.kill()
        up.wait_output(f"{feeds} ended with code -9")
        pay(1_000_002)
        wait_for(lambda: httpx.get(f"{api}/api/status").json()["healthy"], "a healthy status")
        assert f'indexer_service_up{{service="{feeds}"}} 1.0' in up.http.get("/metrics").text
        assert " INFO writer: " in up.output
        family = descendants(up)
        assert up.stop(signal.SIGINT) == 0
    assert survivors(family) == [] and "Traceback" not in up.output


def test_ingest_refuses_a_chain_that_has_no_source(home):
    for chain, env in (("solana", {"STREAM_MODE": "none"}), ("EVM", {})):
        output = home.run(f"ingest --chain {chain}", expect=FatalError.EXIT_CODE, **env)
        assert f"--chain {chain.lower()} has no source" in output


def test_bad_settings_are_refused_before_a_server_starts(home):
    assert "GRPC_ENDPOINT" in home.run("up", expect=1, STREAM_MODE="grpc")
    assert "needs `prism simulate`" in home.run("up --demo", expect=1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        output = home.run("up", expect=1, API_PORT=taken.getsockname()[1])
    assert output.startswith("prism: API_PORT: cannot listen")
    assert os.listdir(home.path) == ["up.lock"]
