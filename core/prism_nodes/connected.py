"""The providers of one chain, for as long as a command needs them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from prism_core.chain import SOLANA
from prism_core.errors import PrismError
from prism_nodes.configured import evm_pools, evm_providers, solana_pool
from prism_nodes.errors import SourceError
from prism_nodes.evm import EvmNode
from prism_nodes.pool import Pool, Provider
from prism_nodes.survey import Survey
from prism_runtime.kafka.clients import require_topics
from prism_runtime.settings import Settings

T = TypeVar("T")


def with_node(
    settings: Settings, chain_id: int | None, work: Callable[[Pool[Any]], Awaitable[T]]
) -> T:
    """With no chain id, the chain is the one that the EVM endpoints serve."""
    if not (settings.solana_http if chain_id == SOLANA else settings.evm_endpoints):
        name = "RPC_HTTP_ENDPOINT" if chain_id == SOLANA else "EVM_RPC_ENDPOINT"
        raise PrismError(f"{name} is not set, and this command needs it")
    require_topics(settings)  # the journal says which cluster the store holds

    async def run() -> T:
        async with AsyncExitStack() as cleanup:
            pool: Pool[Any] | None = solana_pool(settings) if chain_id == SOLANA else None
            providers = pool.providers if pool else evm_providers(settings)
            for provider in providers:
                cleanup.push_async_callback(provider.node.close)
            pool = pool or await _evm_pool(providers, chain_id)
            await (survey := Survey(pool)).once()
            tasks: list[asyncio.Future[Any]] = [
                asyncio.ensure_future(each) for each in (work(pool), survey.run())
            ]
            done, left = await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
            for task in left:
                task.cancel()
            await asyncio.gather(*left, return_exceptions=True)
            result: T = done.pop().result()
            return result

    try:
        return asyncio.run(run())
    except SourceError as error:
        raise PrismError(f"the node: {error}") from error


async def _evm_pool(providers: Sequence[Provider[EvmNode]], chain_id: int | None) -> Pool[EvmNode]:
    pools = await evm_pools(providers)
    if chain_id in pools or (chain_id is None and len(pools) == 1):
        return pools[chain_id or min(pools)]
    reasons = "; ".join(p.standing.reason for p in providers if p.standing.trouble)
    if not pools:
        raise PrismError(f"the node: {reasons}")
    served = f"EVM_RPC_ENDPOINT serves chain {' and '.join(map(str, sorted(pools)))}"
    if chain_id is None:
        raise PrismError(f"{served}; choose one with --chain-id")
    raise PrismError(f"{served}, not {chain_id}" + (f"; {reasons}" if reasons else ""))


def served_evm_chains(settings: Settings) -> set[int] | None:
    """None while an endpoint has not named its own."""

    async def ask() -> set[int] | None:
        providers = evm_providers(settings)
        pools = await evm_pools(providers)
        for provider in providers:
            await provider.node.close()
        return None if any(p.standing.trouble for p in providers) else set(pools)

    return asyncio.run(ask())
