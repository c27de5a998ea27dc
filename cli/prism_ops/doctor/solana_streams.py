"""Tries one of Solana's streams: a WebSocket, or a Yellowstone server."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any, NamedTuple

from prism_core.errors import FatalError
from prism_core.pb.geyser_pb2 import SubscribeUpdate
from prism_core.pb.pipeline_pb2 import PROOF_COUNTS, RawBlock
from prism_ingest.cluster import is_on_node
from prism_ingest.events import Stream
from prism_ingest.sources.feeds import next_header
from prism_ingest.sources.grpc_call import Server
from prism_ingest.sources.solana import stream_endpoints, yellowstones
from prism_ingest.sources.solana_rpc import subscribe
from prism_ingest.sources.yellowstone import (
    FOR_STATUSES,
    PATH_IS_NOT_SENT,
    UNSEEN_WITHOUT_BLOCKS,
    Subscription,
    Yellowstone,
    has_path,
)
from prism_ingest.sources.yellowstone_filters import Filters
from prism_ingest.sources.yellowstone_wallets import YellowstoneWallets
from prism_ingest.wanted import Wanted, Wants
from prism_nodes.errors import NoSubscription, SourceError
from prism_nodes.pool import Pool
from prism_nodes.sockets import subscription
from prism_nodes.solana import SolanaNode
from prism_nodes.solana_balances import TOKEN_PROGRAMS
from prism_nodes.usage import bytes_from
from prism_ops.doctor import endpoints
from prism_ops.doctor.balances import SOLANA_WALLET
from prism_ops.doctor.endpoints import REACH, trying
from prism_ops.doctor.findings import Notes
from prism_ops.doctor.sampling import SAMPLED
from prism_runtime.logs import describe
from prism_runtime.settings import Settings

_OWNED = {"encoding": "base64", "filters": [{"memcmp": {"offset": 32, "bytes": SOLANA_WALLET}}]}
_BY_ADDRESS: dict[str, list[Any]] = {
    "logsSubscribe": [{"mentions": [SOLANA_WALLET]}],
    "programSubscribe": [TOKEN_PROGRAMS[0], _OWNED],
}


class Offer(NamedTuple):
    """What a stream was seen to send."""

    blocks: bool = False
    notices: bool = False
    """Of single wallets."""
    block_size: float | None = None
    """Over gRPC. A WebSocket sends what getBlock does."""


class _OneWallet(Wants):
    """In place of the watch list, which needs Kafka."""

    def __init__(self) -> None:
        pass

    async def current(self) -> Wanted:
        return Wanted(1, frozenset([SOLANA_WALLET]))


async def examine_stream(
    settings: Settings, notes: Notes, place: int, pool: Pool[SolanaNode] | None
) -> Offer:
    url, _ = stream_endpoints(settings)[place]
    if settings.stream_mode == "grpc":
        return await _yellowstone(settings, notes, yellowstones(settings)[place], pool)
    # Both kinds are tried, for the costs. Only the one that FOLLOW needs can be a fault.
    unused = Notes("unused")
    of_blocks, of_notices = (notes, unused) if settings.follow == "chain" else (unused, notes)
    header, notices = await asyncio.gather(
        _block_of(of_blocks, subscribe(url, None), REACH), _notices(of_notices, url)
    )
    if header:
        await _cluster(notes, header, pool)
    return Offer(bool(header), notices)


@asynccontextmanager
async def _subscribing(notes: Notes, advice: str, if_refused: str) -> AsyncIterator[None]:
    """A refusal is only a warning, since Prism can poll."""
    async with trying(notes.fault, "subscription", advice):
        try:
            yield
        except NoSubscription as error:
            notes.warning("subscription", describe(error), if_refused)


async def _notices(notes: Notes, url: str) -> bool:
    if_refused = "Prism polls balances instead, at a higher cost; ask the provider for it"
    async with _subscribing(notes, REACH, if_refused):
        for method, params in _BY_ADDRESS.items():
            async with subscription(url, method, params):
                pass
        notes.ok("subscription", f"it takes {' and '.join(_BY_ADDRESS)}")
        return True
    return False


async def _yellowstone(
    settings: Settings, notes: Notes, grpc: Yellowstone, pool: Pool[SolanaNode] | None
) -> Offer:
    if has_path(grpc.server.url):
        notes.warning("URL", "it has a path or a query", PATH_IS_NOT_SENT)
    whole = settings.follow == "chain"
    source = grpc if whole else YellowstoneWallets(grpc.server, _OneWallet(), pool)
    advice = f"{REACH}; docs/providers.md has the server's settings"
    if not (header := await _block_of(notes, source.stream(None), advice)):
        return Offer()
    if grpc.no_blocks:
        finding = f"it serves no blocks, so ingest reads single transactions: {grpc.no_blocks}"
        advice = "allow the blocks filter, or ask the provider to, or set GRPC_BLOCKS=false"
        notes.warning("blocks", f"{finding}; {UNSEEN_WITHOUT_BLOCKS}", advice)
    if whole and header.proof != PROOF_COUNTS:
        finding = "it sends no vote statuses, so a dropped transaction would not be noticed"
        notes.warning("proof", finding, f"{FOR_STATUSES}, or ask the provider to")
    slot, size = header.height, await _block_size(grpc)
    again = grpc.replay(slot, slot) if whole else _filtered_replay(grpc.server, slot)
    await _replay(notes, again, slot, bool(pool))
    await _cluster(notes, header, pool)
    return Offer(True, True, size)


async def _block_of(notes: Notes, stream: Stream, advice: str) -> RawBlock | None:
    if_refused = "Prism polls instead; to stream, ask the provider for it, or use gRPC"
    async with _subscribing(notes, advice, if_refused), aclosing(stream):
        header = await next_header(stream)
        notes.ok("subscription", f"it sent slot {header.height}")
        return header
    return None


async def _block_size(grpc: Yellowstone) -> float | None:
    with suppress(SourceError, TimeoutError):
        async with asyncio.timeout(endpoints.SECONDS), aclosing(grpc.stream(None)) as stream:
            await next_header(stream)
            before = bytes_from[grpc.server.url]
            for _ in range(SAMPLED):
                await next_header(stream)
            return (bytes_from[grpc.server.url] - before) / SAMPLED
    return None


async def _cluster(notes: Notes, header: RawBlock, pool: Pool[SolanaNode] | None) -> None:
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


async def _filtered_replay(server: Server, slot: int) -> AsyncGenerator[int, None]:
    request = await Filters().request(server, 0, frozenset([SOLANA_WALLET]), slot)
    asked = Subscription[SubscribeUpdate](server, request, lambda _, update, __: [update])
    async with aclosing(asked.events()) as updates:
        async for update in updates:
            if isinstance(update, SubscribeUpdate) and update.HasField("block_meta"):
                if update.block_meta.slot > slot:
                    raise SourceError("the server did not replay it")
                yield slot


async def _replay(
    notes: Notes, again: AsyncGenerator[object, None], slot: int, has_rpc: bool
) -> None:
    """With neither replay nor RPC, each reconnect leaves a gap for good."""
    advice = (
        "set grpc.replay_stored_slots to 150 in the server's config.json, or ask the provider to"
    )
    if has_rpc:
        note, advice = notes.warning, f"{advice}; until then, missed slots are fetched over RPC"
    else:
        note, advice = notes.fault, f"{advice}, or set RPC_HTTP_ENDPOINT"
    async with trying(notes.warning, "replay", advice), aclosing(again):
        try:
            await anext(again)
            notes.ok("replay", f"it sent slot {slot} again")
        except SourceError as error:
            note("replay", f"it replays no slot: {describe(error.__cause__ or error)}", advice)
