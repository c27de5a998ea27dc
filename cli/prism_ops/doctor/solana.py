"""Tries Solana's RPC endpoints and streams."""

import asyncio
from collections import Counter
from functools import partial

from prism_ingest.sources.solana import stream_endpoints
from prism_nodes.connected import solana_pool
from prism_nodes.pool import Provider
from prism_nodes.solana import SolanaNode
from prism_ops.doctor import capacity, endpoints
from prism_ops.doctor.balances import check_solana_balances
from prism_ops.doctor.costs import Plan, solana_rpc_estimate, solana_stream_estimate
from prism_ops.doctor.endpoints import REACH, trying
from prism_ops.doctor.findings import Notes
from prism_ops.doctor.sampling import SLOT_SECONDS, Sample, sample_blocks
from prism_ops.doctor.solana_streams import Offer, examine_stream
from prism_runtime.settings import Settings

_CLUSTERS = {
    "5eykt4UsFv8P8NJdTREpY1vzqKqZKvdpKuc147dw2N9d": "mainnet",
    "EtWTRABZaYq6iMfeYKouRu166VU2xqa1wcaWoxPkrZBG": "devnet",
    "4uhcVJyU9pJkvQyS88uRDiswHXSCkY3zQawwpjk2NsNY": "testnet",
}
_ARCHIVE = "add an archive endpoint to RPC_HTTP_ENDPOINT"


async def examine_solana(plan: Plan, stored: str | None) -> list[Notes]:
    """`stored` is the genesis hash of the cluster that the tables hold."""
    settings = plan.settings
    general, pool = Notes("Solana"), solana_pool(settings)
    if settings.stream_mode == "grpc" and not settings.grpc_endpoint:
        general.fault("stream", "STREAM_MODE is grpc, with no endpoint", "set GRPC_ENDPOINT")
    if not pool:
        finding = "with no RPC endpoint, only the last minute can be repaired, and no history read"
        general.warning("repair", finding, "set RPC_HTTP_ENDPOINT")
    if capacity.follows_chain_in_public(settings):
        general.warning("pace", capacity.PUBLIC, capacity.ADVICE)
    providers = {provider: Notes(provider.health) for provider in (pool.providers if pool else ())}
    try:
        await asyncio.gather(*(_identify(notes, provider) for provider, notes in providers.items()))
        votes = Counter(provider.genesis for provider in providers if provider.genesis)
        expected = stored or max(votes, key=votes.__getitem__, default=None)
        if pool:
            pool.expect(expected or "")
        streams = [Notes(health) for _, health in stream_endpoints(settings)]
        firsts, offers = await asyncio.gather(
            asyncio.gather(
                *(_rpc(settings, providers[p], p, expected, bool(stored)) for p in providers)
            ),
            asyncio.gather(*(examine_stream(settings, s, n, pool) for n, s in enumerate(streams))),
        )
        ours = {p: first for p, first in zip(providers, firsts, strict=True) if first is not None}
        samples = await asyncio.gather(
            *(_costs(plan, providers[p], p.node, first, offers) for p, first in ours.items())
        )
        for notes, offer in zip(streams, offers, strict=True):
            _stream_costs(plan, notes, offer, next(filter(None, samples), None))
        await asyncio.gather(
            *(endpoints.check_batches(providers[p], p.node.rpc, "getSlot") for p in ours)
        )
        if pool:
            await endpoints.check_agreement(general, pool)
    finally:
        if pool:
            await pool.close()
    return [*streams, *providers.values(), general]


async def _identify(notes: Notes, provider: Provider[SolanaNode]) -> None:
    endpoints.impatient(provider)
    async with trying(notes.fault, "connection", REACH):
        genesis = await provider.node.genesis()
        provider.health.tip, provider.genesis = await provider.node.tip(), genesis


async def _rpc(
    settings: Settings,
    notes: Notes,
    provider: Provider[SolanaNode],
    expected: str | None,
    is_stored: bool,
) -> int | None:
    """Returns the first slot that it serves. None if it is away, or on another cluster."""
    node, genesis, tip = provider.node, provider.genesis, provider.health.tip or 0
    if genesis is None:
        return None
    name = f"{_CLUSTERS.get(genesis, genesis or 'a cluster')} at slot {tip}"
    whose = "the tables hold" if is_stored else "the other endpoints have"
    if not endpoints.note_cluster(notes, name, genesis, expected, whose):
        return None
    first = 0
    async with trying(notes.fault, "blocks", "use an endpoint that serves getBlock in full"):
        final = await node.finalized()
        notes.ok("finality", f"{max(tip - final, 0)} slots behind the tip")
        first = await node.rpc.call("getFirstAvailableBlock", [], int)
        days = max(tip - first, 0) * SLOT_SECONDS / 86_400
        depth = f"from slot {first}, which is about {days:,.1f} days"
        if settings.start_slot is not None and settings.start_slot < first and not is_stored:
            notes.warning("history", f"{depth}; START_SLOT is below that", _ARCHIVE)
        else:
            notes.ok("history", depth)
        block = await node.block(final if final >= first else tip)
        notes.ok("blocks", f"slot {block.header.height} is readable")
    await check_solana_balances(notes, node, settings.follow == "wallets")
    return first


async def _costs(
    plan: Plan, notes: Notes, node: SolanaNode, first: int, offers: list[Offer]
) -> Sample | None:
    settings = plan.settings
    streams = settings.stream_mode == "grpc" or any(offer.blocks for offer in offers)
    measured = await capacity.measure(
        notes, settings, partial(sample_blocks, node, first, settings.rpc_concurrency)
    )
    if isinstance(measured, Sample):
        notifies = any(offer.notices for offer in offers)
        plan.note(notes, solana_rpc_estimate(plan, measured, streams, notifies))
    if not (streams or capacity.follows_chain_in_public(settings)):
        capacity.check_pace(notes, settings, measured)
    return measured if isinstance(measured, Sample) else None


def _stream_costs(plan: Plan, notes: Notes, offer: Offer, sample: Sample | None) -> None:
    if not (offer.blocks or offer.notices):
        return
    if plan.settings.stream_mode == "grpc" and not offer.block_size:
        notes.ok("cost", "not known: it did not send enough whole blocks to measure")
    elif not (offer.block_size or sample):
        notes.ok("cost", "not known: no RPC endpoint gave blocks to measure")
    else:
        plan.note(notes, solana_stream_estimate(plan, offer, sample))
