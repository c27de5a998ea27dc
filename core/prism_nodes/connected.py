"""The providers that the settings name, and one chain's for as long as a command needs them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from prism_core.chain import SOLANA
from prism_core.errors import FatalError, PrismError
from prism_core.family import (
    EVM_FAMILY,
    SOLANA_FAMILY,
    ChainFamily,
    family_of,
)
from prism_nodes.errors import SourceError
from prism_nodes.evm import EvmNode
from prism_nodes.pool import Pool, Provider
from prism_nodes.provider_health import ProviderHealth
from prism_nodes.solana import SolanaNode
from prism_nodes.survey import Survey
from prism_runtime.kafka.clients import require_topics
from prism_runtime.settings import Settings

IDENTIFY_SECONDS = 10
_DERIVED = " (derived from RPC_WS_ENDPOINT; set RPC_HTTP_ENDPOINT if that is not its HTTP address)"

T = TypeVar("T")


def providers_of(settings: Settings, family: ChainFamily) -> list[Provider[Any]]:
    """In a family of many chains, each has yet to name its own."""
    rate, hint = settings.rpc_rate_limit, "" if settings.rpc_http_endpoint else _DERIVED
    nodes: dict[ChainFamily, Callable[[str], Any]] = {
        SOLANA_FAMILY: lambda url: SolanaNode(url, rate, hint),
        EVM_FAMILY: lambda url: EvmNode(url, settings.evm_traces, rate),
    }
    urls, setting = settings.rpc_urls(family), family.endpoint_setting
    return [
        Provider(nodes[family](url), ProviderHealth(setting, url, place, len(urls)), place)
        for place, url in enumerate(urls)
    ]


def solana_pool(settings: Settings) -> Pool[SolanaNode] | None:
    providers = providers_of(settings, SOLANA_FAMILY)
    return Pool(SOLANA, providers) if providers else None


def evm_providers(settings: Settings) -> list[Provider[EvmNode]]:
    return providers_of(settings, EVM_FAMILY)


async def identify(provider: Provider[EvmNode]) -> bool:
    """Returns whether it named a chain that it can serve. If not, its health says why."""
    try:
        async with asyncio.timeout(IDENTIFY_SECONDS):
            await provider.node.identify()
    except TimeoutError:
        provider.health.fail("stalled", f"it did not answer in {IDENTIFY_SECONDS} s")
    except SourceError as error:
        provider.fail(error)
    except FatalError as error:
        provider.health.fail("refused", error)
    else:
        provider.health.recover()
        return True
    return False


async def evm_pools(providers: Sequence[Provider[EvmNode]]) -> dict[int, Pool[EvmNode]]:
    """By chain id, of those that answer now."""
    pools: dict[int, Pool[EvmNode]] = {}
    await asyncio.gather(*map(identify, providers))
    for provider in providers:
        if not provider.health.trouble:
            chain_id = provider.node.chain_id
            pools.setdefault(chain_id, Pool(chain_id, [])).add(provider)
    return pools


def with_node(
    settings: Settings, chain_id: int | None, work: Callable[[Pool[Any]], Awaitable[T]]
) -> T:
    """With no chain id, the chain is the one that the EVM endpoints serve."""
    family = EVM_FAMILY if chain_id is None else family_of(chain_id)
    if not settings.rpc_urls(family):
        raise PrismError(f"{family.endpoint_setting} is not set, and this command needs it")
    require_topics(settings)  # the journal says which cluster the store holds

    async def run() -> T:
        async with AsyncExitStack() as cleanup:
            providers = providers_of(settings, family)
            for provider in providers:
                cleanup.push_async_callback(provider.node.close)
            if family.only_chain is None:
                pool = await _chosen_pool(providers, chain_id)
            else:
                pool = Pool(family.only_chain, providers)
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


async def _chosen_pool(providers: Sequence[Provider[Any]], chain_id: int | None) -> Pool[Any]:
    pools = await evm_pools(providers)
    if chain_id in pools or (chain_id is None and len(pools) == 1):
        return pools[chain_id or min(pools)]
    reasons = "; ".join(p.health.reason for p in providers if p.health.trouble)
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
        return None if any(p.health.trouble for p in providers) else set(pools)

    return asyncio.run(ask())
