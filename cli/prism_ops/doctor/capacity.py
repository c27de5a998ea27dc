"""Whether an endpoint can carry the whole chain, and what to set if it cannot."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import urlsplit

from prism_core.errors import FatalError
from prism_ingest.sources.finality import LOOK_SECONDS
from prism_nodes.block import Unavailable
from prism_nodes.connected import evm_providers
from prism_nodes.errors import RateLimited, SourceError
from prism_nodes.evm import EvmNode
from prism_ops.doctor.endpoints import SECONDS, SLOW_DOWN
from prism_ops.doctor.findings import Notes
from prism_ops.doctor.sampling import SAMPLED, SLOT_SECONDS, Sample, block_seconds, recent_heights
from prism_runtime.logs import describe
from prism_runtime.settings import Settings

ADVICE = (
    "set FOLLOW=wallets, which fetches only what concerns watched wallets, or use an endpoint "
    "with higher limits"
)
PUBLIC = "Solana's public endpoint serves about a fifth of mainnet's data rate"

_PUBLIC_HOSTS = ("api.mainnet-beta.solana.com", "api.mainnet.solana.com")
_SAMPLE_SECONDS = 2 * SECONDS
_MOST_CALLS_A_BLOCK = 4
_FEWEST_CALLS_A_BLOCK = 2  # on an EVM chain: the block, and its receipts


def follows_chain_in_public(settings: Settings) -> bool:
    """From the settings alone."""
    read = {"websocket": settings.rpc_ws_endpoint.split(), "poll": settings.solana_http}
    first = read.get(settings.stream_mode, [""])[0]
    return settings.follow == "chain" and urlsplit(first).hostname in _PUBLIC_HOSTS


async def measure(
    notes: Notes, settings: Settings, sampling: Callable[[], Awaitable[Sample]]
) -> Sample | str | None:
    """A sentence if the endpoint is too slow or too limited for it. Notes any other failure."""
    cap = settings.rpc_rate_limit
    seconds = _SAMPLE_SECONDS + ((SAMPLED + 2) * _MOST_CALLS_A_BLOCK / cap if cap else 0)
    try:
        async with asyncio.timeout(seconds):
            sample = await sampling()
        if not cap and _is_slow(sample):  # the first try may have had to connect
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    sample = await sampling()
        return sample
    except TimeoutError:
        why = f"it did not give {SAMPLED + 1} blocks in {seconds:.0f} s"
    except RateLimited as error:
        why = describe(error)
    except (SourceError, Unavailable, FatalError) as error:
        notes.ok("cost", f"not known: {describe(error)}")
        return None
    notes.ok("cost", f"not known: {why}")
    return why


def check_pace(notes: Notes, settings: Settings, measured: Sample | str | None) -> None:
    """For an endpoint of which ingest would ask every block."""
    if isinstance(measured, Sample):
        why = _cap_is_too_low(settings, measured.calls * measured.heights / measured.seconds)
        if not settings.rpc_rate_limit and _is_slow(measured):
            why = (
                f"with RPC_CONCURRENCY={settings.rpc_concurrency} it gives "
                f"{measured.fetched_per_second:.3g} blocks a second, and the chain makes "
                f"{1 / measured.seconds:.3g}"
            )
    else:
        why = measured
    limited = (f.finding for f in notes if f.advice == SLOW_DOWN and f.check != "batches")
    if settings.follow == "chain" and (why := why or next(limited, None)):
        notes.warning("pace", f"it cannot carry the whole chain: {why}", ADVICE)


def _is_slow(sample: Sample) -> bool:
    return sample.fetched_per_second * sample.seconds < 1


def _cap_is_too_low(settings: Settings, for_blocks: float) -> str | None:
    """Beside the blocks, it asks for the tip and for finality, though less on a slow chain."""
    needed = for_blocks + min(2 / LOOK_SECONDS, for_blocks)
    if not 0 < (cap := settings.rpc_rate_limit) < needed:
        return None
    return f"RPC_RATE_LIMIT is {cap:g}, and its blocks take at least {needed:.3g} calls a second"


def warnings_at_start(settings: Settings) -> list[str]:
    """A sentence for each chain that is sure to fall behind. It fetches no block."""
    found = {}
    if follows_chain_in_public(settings):
        found["Solana"] = PUBLIC
    elif settings.follow == "chain" and settings.stream_mode == "poll":
        found["Solana"] = _cap_is_too_low(settings, 1 / SLOT_SECONDS) or ""
    if settings.follow == "chain" and settings.rpc_rate_limit:
        found |= asyncio.run(_capped_evm_chains(settings))
    return [
        f"{chain} will fall behind: {why}. To keep up, {ADVICE}."
        for chain, why in found.items()
        if why
    ]


async def _capped_evm_chains(settings: Settings) -> dict[str, str]:
    found = {}

    async def ask(node: EvmNode) -> None:
        with suppress(SourceError, Unavailable, FatalError, TimeoutError):  # ingest reports those
            async with asyncio.timeout(_SAMPLE_SECONDS):
                await node.identify()
                seconds = await block_seconds(node, await recent_heights(node))
                why = _cap_is_too_low(settings, _FEWEST_CALLS_A_BLOCK / seconds)
                found[f"Chain {node.chain_id}"] = why or ""
        await node.close()

    await asyncio.gather(*(ask(provider.node) for provider in evm_providers(settings)))
    return found
