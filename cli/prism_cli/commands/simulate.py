"""The simulated Solana node, alone."""

import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from prism_core.chain import MAX_HEIGHT
from prism_core.errors import PrismError
from prism_dev.simulator.provider_faults import ProviderFaults
from prism_dev.simulator.solana.faults import FromSlot
from prism_dev.simulator.solana.geyser_filter import Generation

app = typer.Typer()
FAULTS = "Faults"
_EVM_BLOCK_SECONDS = 2


@app.command(rich_help_panel="On this machine")
def simulate(
    more_blocks: Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="")] = None,
    port: Annotated[int, Option(min=0, max=65535, help="JSON-RPC and WebSocket.")] = 8899,
    grpc_port: Annotated[int, Option(min=0, max=65535, help="Yellowstone gRPC.")] = 10000,
    evm_port: Annotated[
        int | None, Option(min=0, max=65535, help="Also serve an EVM chain, over HTTP.")
    ] = None,
    spare: Annotated[
        tuple[int, int, int] | None,
        Option(help="A second provider's three ports. It has no faults."),
    ] = None,
    seed: Annotated[int, Option(help="The same seed gives the same chain.")] = 1,
    tps: Annotated[
        int, Option(min=0, max=100_000, help="Transactions a second, votes apart.")
    ] = 200,
    slot_ms: Annotated[int, Option(min=1, max=60_000, help="The length of a slot.")] = 400,
    epoch: Annotated[
        float | None,
        Option(
            min=0, help="The Unix time at which the chain began, so that it outlives a restart."
        ),
    ] = None,
    age_file: Annotated[
        Path | None,
        Option(
            help="Keep the chain's age here, and its payments and pauses beside it, between runs."
        ),
    ] = None,
    tip_slot: Annotated[
        int | None, Option(min=0, max=MAX_HEIGHT, help="Start with the tip at this slot.")
    ] = None,
    blocks: Annotated[
        list[Path] | None, Option(help="Serve these saved blocks: files or folders.")
    ] = None,
    x_token: Annotated[str | None, Option(help="The token that gRPC clients must send.")] = None,
    reward_rate: Annotated[
        float,
        Option(min=0, max=1, help="The share of blocks that pay each shop with no transaction."),
    ] = 0,
    drop_payment_rate: Annotated[
        float,
        Option(
            min=0,
            max=1,
            help="The share of the shops' payments left out of their blocks.",
            rich_help_panel=FAULTS,
        ),
    ] = 0,
    evm_state_blocks: Annotated[
        int | None,
        Option(min=1, help="Keep EVM balances for so many blocks.", rich_help_panel=FAULTS),
    ] = None,
    no_evm_traces: Annotated[
        bool, Option("--no-evm-traces", help="Refuse call traces.", rich_help_panel=FAULTS)
    ] = False,
    drop_rate: Annotated[
        float,
        Option(min=0, max=1, help="The share of blocks not streamed.", rich_help_panel=FAULTS),
    ] = 0,
    disconnect_every: Annotated[
        int, Option(min=0, max=86_400, help="Seconds between hang-ups.", rich_help_panel=FAULTS)
    ] = 0,
    no_block_subscribe: Annotated[
        bool, Option("--no-block-subscribe", help="Refuse blockSubscribe.", rich_help_panel=FAULTS)
    ] = False,
    rate_limit_every: Annotated[
        int, Option(min=0, help="Answer every nth HTTP request with 429.", rich_help_panel=FAULTS)
    ] = 0,
    batch_limit: Annotated[
        int | None, Option(min=0, help="Refuse a batch of more calls.", rich_help_panel=FAULTS)
    ] = None,
    outage_every: Annotated[
        int,
        Option(min=0, max=86_400, help="Seconds alive, then as long dead.", rich_help_panel=FAULTS),
    ] = 0,
    from_slot: Annotated[
        FromSlot, Option(help="What gRPC does with from_slot.", rich_help_panel=FAULTS)
    ] = "serve",
    yellowstone_config: Annotated[
        Path | None,
        Option(help="Refuse what a server with this config.json would.", rich_help_panel=FAULTS),
    ] = None,
    yellowstone: Annotated[
        Generation,
        Option(help="An older server ignores the newer filters.", rich_help_panel=FAULTS),
    ] = "current",
    unmatched_rate: Annotated[
        float,
        Option(
            min=0,
            max=1,
            help="The share of transactions that gRPC's account filters fail to give.",
            rich_help_panel=FAULTS,
        ),
    ] = 0,
) -> None:
    """Run a simulated Solana node: JSON-RPC, blockSubscribe and Yellowstone gRPC."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from prism_dev.simulator.age import resume, save_age
    from prism_dev.simulator.chain import FIRST_SLOT, Chain, RecordedChain, SeededChain
    from prism_dev.simulator.evm.chain import EvmChain
    from prism_dev.simulator.evm.node import SimulatedEvmNode
    from prism_dev.simulator.node import GENESIS, SimulatedNode
    from prism_dev.simulator.recorded import load_blocks
    from prism_dev.simulator.solana.addresses import address
    from prism_dev.simulator.solana.geyser_config import GeyserConfig, read_config

    if more_blocks and not blocks:
        raise PrismError(f"unexpected argument {more_blocks[0]}; saved blocks follow --blocks")
    if spare and not all(0 <= each <= 65535 for each in spare):
        raise PrismError("--spare takes three ports: JSON-RPC, gRPC and EVM")
    if age_file and epoch is not None:
        raise PrismError("--age-file sets the epoch, so leave --epoch out")
    geyser = read_config(yellowstone_config) if yellowstone_config else GeyserConfig()
    block_time: Callable[[float], float] = float
    if age_file:
        epoch, block_time = resume(age_file)
    slot_seconds, now = slot_ms / 1000, time.time()
    epoch = now if epoch is None else epoch
    if not epoch <= now + 60:
        raise PrismError("--epoch must be a time in the past, in seconds since 1970")

    chain: Chain
    if blocks:
        chain = RecordedChain(load_blocks(blocks + (more_blocks or [])))
        start = chain.last_slot if tip_slot is None else tip_slot
        genesis, what = GENESIS, f"saved blocks {chain.first_slot} to {chain.last_slot}"
    else:
        start = FIRST_SLOT if tip_slot is None else tip_slot
        first = min(start, FIRST_SLOT)
        size, began = round(tps * slot_seconds), epoch - (start - first) * slot_seconds
        chain = SeededChain(
            seed,
            size,
            first,
            epoch=began,
            slot_seconds=slot_seconds,
            reward_rate=reward_rate,
            block_time=block_time,
        )
        if age_file:
            chain.payments.keep_in(Path(f"{age_file}.solana-payments"))
        # Another seed is another cluster, which an existing store must be able to tell.
        genesis, what = address(f"genesis {seed}"), f"seed {seed}, {tps} transactions a second"
    moving = not blocks or tip_slot is not None
    tip = start + int(max(now - epoch, 0) / slot_seconds) if moving else start
    if tip > MAX_HEIGHT:
        raise PrismError(f"--epoch is too long ago: the tip would pass slot {MAX_HEIGHT}")

    def solana(port: int, grpc_port: int) -> SimulatedNode:
        pace, lag = (slot_seconds, 32) if moving else (None, 0)
        return SimulatedNode(chain, tip, pace, lag, genesis, x_token, None, port, grpc_port)

    evm_chain = EvmChain(seed, 20, int(epoch), _EVM_BLOCK_SECONDS, reward_rate, block_time)
    if age_file:
        evm_chain.payments.keep_in(Path(f"{age_file}.evm-payments"))

    def evm(port: int) -> SimulatedEvmNode:
        return SimulatedEvmNode(
            evm_chain, lambda: int(max(time.time() - epoch, 0) / _EVM_BLOCK_SECONDS), port
        )

    node = solana(port, grpc_port)
    faults = node.faults
    faults.geyser, faults.generation, faults.unmatched_rate = geyser, yellowstone, unmatched_rate
    faults.drop_rate, faults.rate_limit_every = drop_rate, rate_limit_every
    faults.no_block_subscribe, faults.from_slot = no_block_subscribe, from_slot
    with suppress(KeyboardInterrupt), node, ExitStack() as others:
        if age_file:
            others.callback(save_age, age_file, epoch)
        nodes = [node, *([others.enter_context(solana(*spare[:2]))] if spare else [])]
        evm_ports = [] if evm_port is None else [evm_port, *(spare[2:] if spare else ())]
        evm_nodes = [others.enter_context(evm(each)) for each in evm_ports]
        providers: list[ProviderFaults] = [faults, *(each.faults for each in evm_nodes[:1])]
        for provider in providers:
            provider.batch_limit, provider.drop_payment_rate = batch_limit, drop_payment_rate
        for each in evm_nodes[:1]:
            each.faults.state_blocks, each.faults.no_traces = evm_state_blocks, no_evm_traces
        typer.echo(
            f"Simulated Solana node ({what}), at slot {tip}. This is not a live chain.\n"
            f"RPC_HTTP_ENDPOINT={','.join(each.http_url for each in nodes)}\n"
            f"RPC_WS_ENDPOINT={','.join(each.ws_url for each in nodes)}\n"
            f"GRPC_ENDPOINT={','.join(each.grpc_url for each in nodes)}"
        )
        if evm_nodes:
            typer.echo(f"EVM_RPC_ENDPOINT={','.join(each.url for each in evm_nodes)}")
        for second in count(1):
            time.sleep(1)
            if age_file:
                save_age(age_file, epoch)
            faults.dead = bool(outage_every and second // outage_every % 2)
            for provider in providers:
                provider.rpc_down = faults.dead
            if faults.dead or (disconnect_every and second % disconnect_every == 0):
                node.disconnect()
