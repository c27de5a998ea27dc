"""What `prism doctor` says that an endpoint will cost, and whether it can carry the chain."""

import asyncio
import re

import pytest

from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.evm.chain import EvmChain
from prism_dev.simulator.evm.node import SimulatedEvmNode
from prism_dev.simulator.node import SimulatedNode
from prism_ops.doctor.capacity import warnings_at_start
from prism_ops.doctor.costs import MONTH, Plan
from prism_ops.doctor.evm import examine_evm
from prism_ops.doctor.solana import examine_solana
from tests.support.stack import settings_of

UNITS = {"": 1, "thousand": 1e3, "million": 1e6, "kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
COST = re.compile(r"([\d.]+) ?(\w*) calls? and ([\d.]+) (\w+) with FOLLOW=(\w+)")


@pytest.fixture
def node():
    with SimulatedNode(SeededChain(1, 30, skip_rate=0), tip=1100, slot_seconds=0.05) as running:
        yield running


def by_check(found):
    return {(f.subject.split()[0], f.check): f for notes in found for f in notes}


def solana(env, watched=None, **more):
    return by_check(asyncio.run(examine_solana(Plan(settings_of(env | more), watched), None)))


def evm_settings(node, **env):
    return settings_of({"STREAM_MODE": "none", "EVM_RPC_ENDPOINT": node.url} | env)


def evm(node, watched=None, **env):
    return by_check(asyncio.run(examine_evm(Plan(evm_settings(node, **env), watched), {})))


def a_month(found, setting):
    """Calls and bytes, by the value of FOLLOW."""
    return {
        way: (float(calls) * UNITS[many], float(size) * UNITS[unit])
        for calls, many, size, unit, way in COST.findall(found[setting, "cost"].finding)
    }


def test_a_polled_endpoint_pays_for_the_blocks_and_a_stream_takes_them_over(node):
    blocks = MONTH / 0.4
    size = sum(len(node.chain.block(slot).to_json()) for slot in range(1090, 1100)) / 10
    polled = solana(node.env("poll"), watched=10)
    calls, received = a_month(polled, "RPC_HTTP_ENDPOINT")["chain"]
    assert calls > blocks and received == pytest.approx(blocks * size, rel=0.25)
    assert (
        "as measured; blocks are polled; 10 wallets with"
        in polled["RPC_HTTP_ENDPOINT", "assuming"].finding
    )

    streamed = solana(node.env("websocket"))
    socket = a_month(streamed, "RPC_WS_ENDPOINT")
    assert socket["chain"] == (1, pytest.approx(blocks * size, rel=0.25))
    assert socket["wallets"][0] == 300
    assert a_month(streamed, "RPC_HTTP_ENDPOINT")["chain"][1] < received / 2
    assert "(their number is not known here)" in streamed["RPC_WS_ENDPOINT", "assuming"].finding


@pytest.mark.long
@pytest.mark.outside_ci
def test_only_the_subscriptions_that_follow_needs_are_missed(node):
    node.faults.no_block_subscribe = True
    found = solana(node.env("websocket"), FOLLOW="wallets")
    assert {finding.level for finding in found.values()} == {"ok"}

    node.faults.refused = {"programSubscribe": -32601}
    refused = solana(node.env("websocket"), FOLLOW="wallets")
    assert "polls balances" in refused["RPC_WS_ENDPOINT", "subscription"].advice
    costs = [a_month(each, "RPC_HTTP_ENDPOINT")["wallets"] for each in (found, refused)]
    assert costs[0] < costs[1]


@pytest.mark.long
@pytest.mark.outside_ci
def test_yellowstone_is_tried_with_a_filter_where_it_serves_no_whole_chain(node):
    node.faults.blocks_filter = node.faults.status_filter = "refuse"
    found = solana(node.env("grpc"), FOLLOW="wallets")
    assert {f.level for (name, _), f in found.items() if name == "GRPC_ENDPOINT"} == {"ok"}
    cost = a_month(found, "GRPC_ENDPOINT")
    assert cost["wallets"][1] < cost["chain"][1] / 10


def test_an_endpoint_that_limits_our_rate_is_told_to_follow_wallets(node):
    node.faults.quota = 8
    assert "set FOLLOW=wallets" in solana(node.env("poll"))["RPC_HTTP_ENDPOINT", "pace"].advice
    node.faults.quota = 8
    assert ("RPC_HTTP_ENDPOINT", "pace") not in solana(node.env("poll"), FOLLOW="wallets")


@pytest.mark.long
@pytest.mark.outside_ci
def test_a_fast_chain_outruns_a_low_cap_and_a_slow_endpoint():
    with SimulatedEvmNode(EvmChain(1, 1, 1000, 0.01), lambda: 1000) as node:
        capped = evm(node, RPC_RATE_LIMIT=150)["EVM_RPC_ENDPOINT", "pace"]
        assert "RPC_RATE_LIMIT is 150, and its blocks take at least" in capped.finding
        (warning,) = warnings_at_start(evm_settings(node, RPC_RATE_LIMIT=150))
        assert warning.startswith("Chain 1337 will fall behind") and "FOLLOW=wallets" in warning
        assert not warnings_at_start(evm_settings(node, RPC_RATE_LIMIT=1000))

        node.faults.rpc_delay = 0.005
        slow = evm(node, RPC_CONCURRENCY=1)["EVM_RPC_ENDPOINT", "pace"]
        assert "with RPC_CONCURRENCY=1 it gives" in slow.finding and "FOLLOW=wallets" in slow.advice


def test_a_chain_with_no_pace_has_no_estimate():
    with SimulatedEvmNode(EvmChain(1, 1, 1000, 2), lambda: 1) as node:
        found = evm(node)
    assert found["EVM_RPC_ENDPOINT", "cost"].finding.startswith("not known: its blocks are too few")
    assert ("EVM_RPC_ENDPOINT", "pace") not in found


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({}, "public endpoint"),
        ({"STREAM_MODE": "poll"}, "public endpoint"),
        ({"FOLLOW": "wallets"}, None),
        ({"STREAM_MODE": "none"}, None),
        ({"RPC_WS_ENDPOINT": "ws://127.0.0.1:1"}, None),
        (
            {"STREAM_MODE": "poll", "RPC_HTTP_ENDPOINT": "http://127.0.0.1:1", "RPC_RATE_LIMIT": 2},
            "RPC_RATE_LIMIT is 2",
        ),
    ],
)
def test_the_settings_alone_can_show_that_solana_will_fall_behind(env, words, monkeypatch):
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: pytest.fail("a node was contacted"))
    warnings = warnings_at_start(settings_of(env))
    assert [words in each and "set FOLLOW=wallets" in each for each in warnings] == [True] * bool(
        words
    )
