"""The reconciler's questions, put to a node that refuses some."""

import asyncio
import time
from contextlib import suppress
from types import SimpleNamespace

from prism_core.chain import NATIVE, SOLANA
from prism_core.family import SOLANA_FAMILY
from prism_dev.simulator.build import address
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.node import SimulatedNode
from prism_domain.ledger.entry import Holding
from prism_nodes.connected import providers_of
from prism_nodes.errors import SourceError
from prism_reconciler.asking import SolanaAsking
from prism_reconciler.nodes import Nodes, Refused
from prism_runtime.settings import Settings
from tests.support.stack import free_port


def test_an_account_that_the_node_refuses_holds_up_no_other():
    idle = [address(f"idle {number}") for number in range(30)]
    wallets = [*idle[:11], address("wallet 7"), *idle[11:]]
    queue = {Holding(wallet, NATIVE, wallet): True for wallet in wallets}

    async def read(url):
        (provider,) = providers_of(Settings(rpc_http_endpoint=url), SOLANA_FAMILY)
        nodes, answered = Nodes(SOLANA, 1000), []
        nodes.add(provider)
        asking = SolanaAsking(nodes)
        for _ in range(12):
            with suppress(Refused):
                for holding in await asking.read(queue, True, 1000):
                    answered.append(holding.wallet)
                    del queue[holding]
        await provider.node.close()
        return answered

    with SimulatedNode(SeededChain(1, 4), tip=1100) as node:
        assert asyncio.run(read(node.http_url)) == idle
    assert not queue


def test_a_provider_that_stays_away_is_awaited_once(monkeypatch):
    async def ask(url):
        dead = f"http://127.0.0.1:{free_port()}"
        providers = providers_of(Settings(rpc_http_endpoint=f"{dead},{url}"), SOLANA_FAMILY)
        nodes, now = Nodes(SOLANA, 1000), time.monotonic()
        for provider in providers:
            nodes.add(provider)
        outcomes = []
        for passed in (0, 200, 400, 500, 5000):
            clock = SimpleNamespace(monotonic=lambda at=now + passed: at)
            monkeypatch.setattr("prism_reconciler.nodes.time", clock)
            try:
                outcomes.append(len(await nodes.ask_all(lambda node: node.genesis(), True, 20)))
            except SourceError:
                outcomes.append("awaited")
        for provider in providers:
            await provider.node.close()
        return outcomes

    with SimulatedNode(SeededChain(1, 4), tip=1100) as node:
        assert asyncio.run(ask(node.http_url)) == ["awaited", "awaited", 1, 1, "awaited"]
