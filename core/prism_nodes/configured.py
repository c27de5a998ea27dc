"""The providers that the settings name."""

import asyncio
from collections.abc import Sequence

from prism_core.chain import SOLANA
from prism_core.errors import FatalError
from prism_nodes.errors import SourceError
from prism_nodes.evm import EvmNode
from prism_nodes.pool import Pool, Provider
from prism_nodes.provider_health import Standing
from prism_nodes.solana import SolanaNode
from prism_runtime.settings import Settings

IDENTIFY_SECONDS = 10
_DERIVED = " (derived from RPC_WS_ENDPOINT; set RPC_HTTP_ENDPOINT if that is not its HTTP address)"


def solana_pool(settings: Settings) -> Pool[SolanaNode] | None:
    urls, hint = settings.solana_http, "" if settings.rpc_http_endpoint else _DERIVED
    providers = [
        Provider(
            SolanaNode(url, settings.rpc_rate_limit, hint),
            Standing("RPC_HTTP_ENDPOINT", url, place, len(urls)),
            place,
        )
        for place, url in enumerate(urls)
    ]
    return Pool(SOLANA, providers) if providers else None


def evm_providers(settings: Settings) -> list[Provider[EvmNode]]:
    """Of any chains: each has yet to name its own."""
    urls = settings.evm_endpoints
    return [
        Provider(
            EvmNode(url, settings.evm_traces, settings.rpc_rate_limit),
            Standing("EVM_RPC_ENDPOINT", url, place, len(urls)),
            place,
        )
        for place, url in enumerate(urls)
    ]


async def identify(provider: Provider[EvmNode]) -> bool:
    """Returns whether it named a chain that it can serve. If not, its standing says why."""
    try:
        async with asyncio.timeout(IDENTIFY_SECONDS):
            await provider.node.identify()
    except TimeoutError:
        provider.standing.fail("stalled", f"it did not answer in {IDENTIFY_SECONDS} s")
    except SourceError as error:
        provider.fail(error)
    except FatalError as error:
        provider.standing.fail("refused", error)
    else:
        provider.standing.recover()
        return True
    return False


async def evm_pools(providers: Sequence[Provider[EvmNode]]) -> dict[int, Pool[EvmNode]]:
    """By chain id, of those that answer now."""
    pools: dict[int, Pool[EvmNode]] = {}
    await asyncio.gather(*map(identify, providers))
    for provider in providers:
        if not provider.standing.trouble:
            chain_id = provider.node.chain_id
            pools.setdefault(chain_id, Pool(chain_id, [])).add(provider)
    return pools
