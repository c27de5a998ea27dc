"""Prism's own clients, pointed at simulated nodes."""

import asyncio

from prism_dev.simulator.evm.node import CHAIN_ID
from prism_nodes import connected
from prism_nodes.pool import Pool
from prism_runtime.settings import Settings


def listing(nodes, mode):
    """The settings that name all these Solana nodes, in this order."""
    each = [node.env(mode) for node in nodes]
    lists = {name: ", ".join(env[name] for env in each) for name in each[0] if "ENDPOINT" in name}
    return each[0] | lists


def solana_pool(*nodes, **settings):
    urls = " ".join(node.http_url for node in nodes)
    return connected.solana_pool(Settings(rpc_http_endpoint=urls, **settings))


def evm_pool(*nodes, **settings):
    urls = " ".join(node.url for node in nodes)
    providers = connected.evm_providers(Settings(evm_rpc_endpoint=urls, **settings))
    for provider in providers:
        provider.node.chain_id = CHAIN_ID
    return Pool(CHAIN_ID, providers)


def ask(node, question):
    async def run():
        try:
            return await question(node)
        finally:
            await node.close()

    return asyncio.run(run())
