"""The ways in which the node can be told to misbehave. Each can change while it runs."""

from dataclasses import dataclass, field, replace
from typing import Literal

from prism_dev.simulator.block import SimBlock, SimTransaction
from prism_dev.simulator.provider_faults import ProviderFaults, chance
from prism_dev.simulator.solana.geyser_config import GeyserConfig
from prism_dev.simulator.solana.geyser_filter import Generation
from prism_dev.simulator.solana.shop import pays_the_shop

FromSlot = Literal["serve", "out_of_range", "unsupported", "ahead", "ignore"]


@dataclass(slots=True)
class Faults(ProviderFaults):
    # Both streams
    drop_slots: set[int] = field(default_factory=set)  # not streamed, though getBlock has them
    drop_rate: float = 0  # the same for a share of all slots
    stalled: bool = False  # only pings; slots confirmed meanwhile are never streamed
    ping_seconds: float = 10
    require_pong: bool = False  # closes a client that leaves three pings, and a second, unanswered
    pongs: int = 0  # answers so far
    lag_slots: int = 150  # a client this far behind is cut off
    lag_seconds: float = 10  # once it has also taken no block for this long

    # WebSocket
    no_block_subscribe: bool = False
    null_blocks: set[int] = field(default_factory=set)  # block: null, with BlockStoreError

    # WebSocket and getBlock
    null_meta_slots: set[int] = field(default_factory=set)  # one transaction has meta: null

    # gRPC
    short_slots: set[int] = field(default_factory=set)  # one transaction is left out, once
    cut_mid_slot: set[int] = field(default_factory=set)  # INTERNAL halfway through, once
    late_transactions: bool = False  # some follow block_meta and the status
    straggler_slots: set[int] = field(default_factory=set)  # one follows the next block, once
    geyser: GeyserConfig = field(default_factory=GeyserConfig)  # the limits of its config.json
    from_slot: FromSlot = "serve"
    status_filter: Literal["serve", "refuse", "ignore"] = "serve"
    blocks_filter: Literal["serve", "refuse", "ignore"] = "serve"
    generation: Generation = "current"  # an older server ignores the newer fields of a filter
    switch_mid_slot: bool = False  # a new filter begins between a slot's transactions and its meta
    unmatched: set[str] = field(default_factory=set)  # signatures that no account filter gives
    unmatched_rate: float = 0  # the same for a share of all

    # HTTP
    hidden_slots: set[int] = field(default_factory=set)  # reported as skipped, though they exist
    indexed_from: int = 0  # the index of addresses and signatures has nothing before this slot
    signatures_a_page: int = 1000  # a provider may give fewer than it is asked for
    rate_limit_next: int = 0  # this many requests get 429
    rate_limit_every: int = 0  # and so does every nth
    retry_after: float | str | None = 1  # the header of a 429
    unknown_parents: set[int] = field(default_factory=set)  # previousBlockhash is all ones

    # Everything
    dead: bool = False  # hangs up on each connection

    def is_unmatched(self, transaction: SimTransaction) -> bool:
        signature = transaction.signature
        return signature in self.unmatched or chance(f"unmatched {signature}") < self.unmatched_rate

    def served(self, block: SimBlock) -> SimBlock:
        """Without the dropped transactions, in every protocol, and with counts that agree."""
        if not self.dropping:
            return block
        kept = [t for t in block.transactions if not self.drops(t.signature, pays_the_shop(t))]
        return block if len(kept) == len(block.transactions) else replace(block, transactions=kept)
