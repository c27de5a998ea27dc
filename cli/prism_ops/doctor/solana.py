"""Tries Solana's RPC endpoints and streams."""

import asyncio
from collections import Counter
from contextlib import aclosing, suppress

from prism_core.errors import FatalError
from prism_core.pb.pipeline_pb2 import PROOF_COUNTS, RawBlock
from prism_ingest.cluster import is_on_node
from prism_ingest.events import Stream
from prism_ingest.sources.solana import stream_endpoints, yellowstones
from prism_ingest.sources.solana_rpc import subscribe
from prism_ingest.sources.yellowstone import (
    FOR_STATUSES,
    PATH_IS_NOT_SENT,
    UNSEEN_WITHOUT_BLOCKS,
    Yellowstone,
    has_path,
)
from prism_nodes.block import SourceBlock
from prism_nodes.connected import solana_pool
from prism_nodes.errors import NoSubscription, SourceError
from prism_nodes.pool import Pool, Provider
from prism_nodes.solana import SolanaNode
from prism_ops.doctor import endpoints
from prism_ops.doctor.balances import check_solana_balances
from prism_ops.doctor.endpoints import REACH, trying
from prism_ops.doctor.findings import Notes
from prism_runtime.logs import describe
from prism_runtime.settings import Settings

_CLUSTERS = {
    "5eykt4UsFv8P8NJdTREpY1vzqKqZKvdpKuc147dw2N9d": "mainnet",
    "EtWTRABZaYq6iMfeYKouRu166VU2xqa1wcaWoxPkrZBG": "devnet",
    "4uhcVJyU9pJkvQyS88uRDiswHXSCkY3zQawwpjk2NsNY": "testnet",
}
_SLOT_SECONDS = 0.4
_ARCHIVE = "add an archive endpoint to RPC_HTTP_ENDPOINT"


async def examine_solana(settings: Settings, stored: str | None) -> list[Notes]:
    """`stored` is the genesis hash of the cluster that the tables hold."""
    general, pool = Notes("Solana"), solana_pool(settings)
    if settings.stream_mode == "grpc" and not settings.grpc_endpoint:
        general.fault("stream", "STREAM_MODE is grpc, with no endpoint", "set GRPC_ENDPOINT")
    if not pool:
        finding = "with no RPC endpoint, only the last minute can be repaired, and no history read"
        general.warning("repair", finding, "set RPC_HTTP_ENDPOINT")
    elif "api.mainnet-beta.solana.com" in settings.solana_http[0]:
        finding = "the public endpoint serves about a fifth of mainnet's data rate"
        general.warning("pace", finding, "set RPC_WS_ENDPOINT or GRPC_ENDPOINT to a provider's")
    providers = {provider: Notes(provider.health) for provider in (pool.providers if pool else ())}
    try:
        await asyncio.gather(*(_identify(notes, provider) for provider, notes in providers.items()))
        votes = Counter(provider.genesis for provider in providers if provider.genesis)
        expected = stored or max(votes, key=votes.__getitem__, default=None)
        if pool:
            pool.expect(expected or "")
        streams = [Notes(health) for _, health in stream_endpoints(settings)]
        await asyncio.gather(
            *(_rpc(settings, providers[p], p, expected, bool(stored)) for p in providers),
            *(_stream(settings, notes, place, pool) for place, notes in enumerate(streams)),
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
) -> None:
    node, genesis, tip = provider.node, provider.genesis, provider.health.tip or 0
    if genesis is None:
        return
    name = f"{_CLUSTERS.get(genesis, genesis or 'a cluster')} at slot {tip}"
    whose = "the tables hold" if is_stored else "the other endpoints have"
    if not endpoints.note_cluster(notes, name, genesis, expected, whose):
        return
    async with trying(notes.fault, "blocks", "use an endpoint that serves getBlock in full"):
        final = await node.finalized()
        notes.ok("finality", f"{max(tip - final, 0)} slots behind the tip")
        first = await node.rpc.call("getFirstAvailableBlock", [], int)
        days = max(tip - first, 0) * _SLOT_SECONDS / 86_400
        depth = f"from slot {first}, which is about {days:,.1f} days"
        if settings.start_slot is not None and settings.start_slot < first and not is_stored:
            notes.warning("history", f"{depth}; START_SLOT is below that", _ARCHIVE)
        else:
            notes.ok("history", depth)
        block = await node.block(final if final >= first else tip)
        notes.ok("blocks", f"slot {block.header.height} is readable")
    await check_solana_balances(notes, node)
    await endpoints.check_batches(notes, node.rpc, "getSlot")


async def _stream(
    settings: Settings, notes: Notes, place: int, pool: Pool[SolanaNode] | None
) -> None:
    url, _ = stream_endpoints(settings)[place]
    grpc = yellowstones(settings)[place] if settings.stream_mode == "grpc" else None
    if grpc:
        if has_path(url):
            notes.warning("URL", "it has a path or a query", PATH_IS_NOT_SENT)
        stream = grpc.stream(None)
    else:
        stream = subscribe(url, None)
    header = None
    advice = f"{REACH}; docs/providers.md has the server's settings" if grpc else REACH
    async with trying(notes.fault, "subscription", advice):
        try:
            header = await _first_block(stream)
        except NoSubscription as error:
            advice = "Prism polls instead; to stream, ask the provider for it, or use gRPC"
            notes.warning("subscription", describe(error), advice)
    if not header:
        return
    notes.ok("subscription", f"it sent slot {header.height}")
    if grpc and grpc.no_blocks:
        finding = f"it serves no blocks, so ingest reads single transactions: {grpc.no_blocks}"
        advice = "allow the blocks filter, or ask the provider to, or set GRPC_BLOCKS=false"
        notes.warning("blocks", f"{finding}; {UNSEEN_WITHOUT_BLOCKS}", advice)
    if header.proof != PROOF_COUNTS:
        finding = "it sends no vote statuses, so a dropped transaction would not be noticed"
        notes.warning("proof", finding, f"{FOR_STATUSES}, or ask the provider to")
    if grpc:
        await _replay(notes, grpc, header.height, bool(pool))
    try:
        with suppress(SourceError, TimeoutError):  # the RPC endpoint's own checks tell of it
            async with asyncio.timeout(endpoints.SECONDS):
                if pool and await is_on_node(pool, header):
                    notes.ok("cluster", "the same as the RPC endpoint's")
                    return
    except FatalError:
        finding = f"its slot {header.height} is not the RPC endpoint's"
        notes.fault("cluster", finding, "point both at the same cluster")
    else:
        finding = f"no RPC endpoint confirms its slot {header.height}"
        notes.warning("cluster", finding, "check that RPC_HTTP_ENDPOINT is on the same cluster")


async def _replay(notes: Notes, grpc: Yellowstone, slot: int, has_rpc: bool) -> None:
    """With neither replay nor RPC, each reconnect leaves a gap for good."""
    advice = (
        "set grpc.replay_stored_slots to 150 in the server's config.json, or ask the provider to"
    )
    if has_rpc:
        note, advice = notes.warning, f"{advice}; until then, missed slots are fetched over RPC"
    else:
        note, advice = notes.fault, f"{advice}, or set RPC_HTTP_ENDPOINT"
    async with trying(notes.warning, "replay", advice), aclosing(grpc.replay(slot, slot)) as again:
        try:
            await anext(again)
            notes.ok("replay", f"it sent slot {slot} again")
        except SourceError as error:
            note("replay", f"it replays no slot: {describe(error.__cause__ or error)}", advice)


async def _first_block(stream: Stream) -> RawBlock:
    async with aclosing(stream):
        while not isinstance(event := await anext(stream), SourceBlock):
            pass
    return event.header
