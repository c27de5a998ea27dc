"""Tries the EVM endpoints."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from functools import partial

from prism_core.chain import chain_name
from prism_nodes.block import Skipped
from prism_nodes.connected import evm_providers
from prism_nodes.errors import RpcError
from prism_nodes.evm import EvmNode
from prism_nodes.pool import Pool, Provider
from prism_nodes.sockets import subscription
from prism_ops.doctor import capacity, endpoints
from prism_ops.doctor.balances import check_evm_balances
from prism_ops.doctor.costs import Plan, evm_estimate
from prism_ops.doctor.endpoints import REACH, trying
from prism_ops.doctor.findings import Notes
from prism_ops.doctor.sampling import Sample, sample_blocks
from prism_ops.untraced import UNSEEN
from prism_runtime.settings import Settings
from prism_runtime.settings.sources import Traces

_ARCHIVE = "add an archive node to EVM_RPC_ENDPOINT"


async def examine_evm(plan: Plan, stored: Mapping[int, str]) -> list[Notes]:
    """`stored` has the genesis hash of each chain in the tables."""
    # Without traces, so that a node that lacks them is examined all the same.
    listed = evm_providers(plan.settings.model_copy(update={"evm_traces": False}))
    providers = {provider: Notes(provider.health) for provider in listed}
    chains = []
    try:
        await asyncio.gather(*(_identify(notes, provider) for provider, notes in providers.items()))
        named = [provider for provider in listed if provider.genesis is not None]
        await asyncio.gather(*(_node(plan, providers[p], p, named, stored) for p in named))
        for chain_id in sorted({provider.node.chain_id for provider in named}):
            chains.append(notes := Notes(chain_name(chain_id)))
            pool = Pool(chain_id, [p for p in named if p.node.chain_id == chain_id])
            await endpoints.check_agreement(notes, pool)
    finally:
        for provider in listed:
            await provider.node.close()
    return [*providers.values(), *chains]


async def _identify(notes: Notes, provider: Provider[EvmNode]) -> None:
    endpoints.impatient(provider)
    async with trying(notes.fault, "connection", REACH):
        await provider.node.identify()
        provider.health.tip = await provider.node.tip()
        provider.genesis = await provider.node.genesis()


async def _node(
    plan: Plan,
    notes: Notes,
    provider: Provider[EvmNode],
    named: list[Provider[EvmNode]],
    stored: Mapping[int, str],
) -> None:
    settings, node, tip = plan.settings, provider.node, provider.health.tip or 0
    votes = Counter(p.genesis for p in named if p.genesis and p.node.chain_id == node.chain_id)
    expected = stored.get(node.chain_id) or max(votes, key=votes.__getitem__, default=None)
    whose = "the tables hold" if node.chain_id in stored else "the other endpoints have"
    name = f"chain {node.chain_id} at block {tip}"
    if not endpoints.note_cluster(notes, name, provider.genesis or "", expected, whose):
        return
    start = None if node.chain_id in stored else settings.evm_start(node.chain_id)
    _, _, first, subscribes, in_a_call = await asyncio.gather(
        _blocks(notes, node, settings.evm_traces),
        _finality(notes, node, tip),
        _history(notes, node, tip, start),
        _subscription(notes, node, settings),
        check_evm_balances(notes, node, tip),
    )
    measured = await capacity.measure(notes, settings, partial(_sample, settings, node, first))
    if isinstance(measured, Sample):
        plan.note(notes, evm_estimate(plan, measured, subscribes, in_a_call))
    capacity.check_pace(notes, settings, measured)
    await endpoints.check_batches(notes, node.rpc, "eth_blockNumber")


async def _sample(settings: Settings, examined: EvmNode, first: int) -> Sample:
    """With traces where ingest would ask for them."""
    node = EvmNode(examined.rpc.url, "auto" if settings.evm_traces else False)
    node.rpc.pace, node.chain_id = examined.rpc.pace, examined.chain_id
    try:
        return await sample_blocks(node, first, settings.rpc_concurrency)
    finally:
        await node.close()


async def _blocks(notes: Notes, node: EvmNode, traces: Traces) -> None:
    block = None
    async with trying(notes.fault, "blocks", "use a node that serves full blocks and receipts"):
        header = await node.header("latest")
        block = await node.block(header.height if header else 0)
        notes.ok("blocks", f"block {block.header.height} is readable, with its receipts")
    if block and block.header.coin_logged and traces is not True:
        notes.ok("traces", "not needed: the chain logs each movement of its coin")
    elif block:
        await _traces(notes, node, traces)


async def _traces(notes: Notes, node: EvmNode, wanted: Traces) -> None:
    lacking = notes.fault if wanted is True else notes.warning
    advice = "use a node with the debug API" + ", or unset EVM_TRACES" * (wanted is True)
    async with trying(lacking, "traces", advice):
        if (refusal := await node.tracer.probe()) and wanted is True:
            lacking("traces", refusal, advice)
        elif refusal:
            lacking("traces", f"{refusal}. Unless another provider traces, {UNSEEN}", advice)
        elif wanted:
            notes.ok("traces", "served")
        else:
            notes.warning("traces", f"served, but turned off, so {UNSEEN}", "unset EVM_TRACES")


async def _finality(notes: Notes, node: EvmNode, tip: int) -> None:
    async with trying(notes.warning, "finality", REACH):
        if (final := await node.finalized()) is None:
            finding = "it names no finalized block, so nothing is ever final"
            advice = "use a node that serves the `finalized` tag, or act on `confirmed` events"
            notes.warning("finality", finding, advice)
        else:
            notes.ok("finality", f"{max(tip - final, 0)} blocks behind the tip")


async def _history(notes: Notes, node: EvmNode, tip: int, start: int | None) -> int:
    """Returns about the first block that it serves."""

    async def has(height: int) -> bool:
        try:
            return await node.header(height) is not None
        except RpcError:
            return False
        except Skipped:
            return True

    first = 0
    async with trying(notes.warning, "history", "ask the provider how far back it serves"):
        low, first = 1, 0 if tip < 2 or await has(1) else tip  # a pruned node keeps block 0
        while first - low > (tip - first) // 100 + 1:
            middle = (low + first) // 2
            low, first = (low, middle) if await has(middle) else (middle, first)
        depth = f"from about block {first}" if first else "from block 0"
        if start is not None and first and start <= low:
            notes.warning("history", f"{depth}; EVM_START_BLOCK is below that", _ARCHIVE)
        else:
            notes.ok("history", depth)
    return first


async def _subscription(notes: Notes, node: EvmNode, settings: Settings) -> bool:
    if not node.rpc.url.startswith("ws"):
        notes.ok("subscription", "none over HTTP; Prism polls")
        return False
    own = notes if settings.follow == "chain" else Notes("unused")  # FOLLOW=wallets needs none
    async with (
        trying(own.warning, "subscription", "Prism polls instead; ask the provider for it"),
        subscription(node.rpc.url, "eth_subscribe", ["newHeads"]),
    ):
        own.ok("subscription", "newHeads")
        return True
    return False
