"""Reckons what a month takes of an endpoint, under each value of FOLLOW."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from prism_ingest.sources import evm, solana_rpc
from prism_ingest.sources.finality import LOOK_SECONDS
from prism_nodes.following import (
    SOLANA_POLL_SECONDS,
    SOLANA_STRIDE_SECONDS,
    STRIDES_TO_A_FINALITY_LOOK,
    WALLETS_IN_A_LOG_FILTER,
)
from prism_nodes.solana_balances import MOST_IN_A_CALL, TOKEN_PROGRAMS
from prism_ops.doctor.findings import Notes
from prism_ops.doctor.sampling import SLOT_SECONDS, Sample
from prism_ops.doctor.solana_streams import Offer
from prism_reconciler import schedule
from prism_runtime.settings import Settings

MONTH = 30 * 86_400
_ASSUMED_WALLETS = 100
_HOLDINGS = 2  # of a wallet: the coin, and one token
_MOVES = 1 / 60  # transactions a second, of all wallets together
_PROGRAMS = len(TOKEN_PROGRAMS)
_SIMULATED_BLOCKS = 100

# Bytes that hardly depend on the chain
_SHORT = 45  # a reply that is a number, or an empty list
_ACCOUNT, _LISTING, _SIGNATURES = 250, 330, 300  # on Solana; the last two are of a call
_CLOCK = 330  # its notice in each slot
_WORD = 64  # an EVM balance
_SLOT_UPDATES = 220  # Yellowstone's statuses and meta of a block


@dataclass(frozen=True)
class Use:
    """A second."""

    calls: float = 0
    size: float = 0

    def __add__(self, other: "Use") -> "Use":
        return Use(self.calls + other.calls, self.size + other.size)

    def __mul__(self, times: float) -> "Use":
        return Use(self.calls * times, self.size * times)

    def __str__(self) -> str:
        if not self.calls:
            return "nothing"
        calls = _rounded(self.calls * MONTH, ("", " thousand", " million", " billion"))
        size = _rounded(self.size * MONTH, (" bytes", " kB", " MB", " GB", " TB"))
        return f"{calls} {'call' if calls == '1' else 'calls'} and {size}"


class Estimate(NamedTuple):
    chain: Use
    wallets: Use
    basis: str


class Plan(NamedTuple):
    """What Prism would be doing."""

    settings: Settings
    watched: int | None

    @property
    def wallets(self) -> int:
        return self.watched or _ASSUMED_WALLETS

    def note(self, notes: Notes, estimate: Estimate) -> None:
        both = f"{estimate.chain} with FOLLOW=chain; {estimate.wallets} with FOLLOW=wallets"
        notes.ok("cost", f"in 30 days, about {both}")
        why = {None: " (their number is not known here)", 0: " (none is watched yet)"}
        notes.ok(
            "assuming",
            f"{estimate.basis}; {self.wallets:,} wallets{why.get(self.watched, '')} with the coin "
            "and one token each, and one transaction a minute among them; that this endpoint is "
            "the one in use; no history, decoder or outage",
        )


def _rounded(number: float, units: tuple[str, ...]) -> str:
    number, power = float(f"{number:.2g}"), 0
    while number >= 1000 and power + 1 < len(units):
        number, power = number / 1000, power + 1
    return f"{number:g}{units[power]}"


def _blocks(size: float, seconds: float) -> str:
    return f"a block of {_rounded(size, (' bytes', ' kB', ' MB'))} every {seconds:.2g} s"


def _turn(plan: Plan, by_address: bool) -> float:
    """Seconds between the reconciler's readings of all balances."""
    calls = schedule.BY_ADDRESS_TURN if by_address else schedule.TURN
    return calls / plan.settings.reconcile_rate


def _within_budget(plan: Plan, use: Use) -> Use:
    return use * min(plan.settings.reconcile_rate / use.calls, 1)


def _solana_balances(plan: Plan) -> Use:
    accounts = plan.wallets * _HOLDINGS
    return Use(ceil(accounts / MOST_IN_A_CALL), accounts * _ACCOUNT)


def _solana_reconciler(plan: Plan, by_address: bool) -> Use:
    pause = min(schedule.LISTING_PAUSE, schedule.QUIET_LISTING_TURN / plan.wallets)
    turn = (
        max(schedule.LISTING_TURN, plan.wallets * pause * by_address) / plan.settings.reconcile_rate
    )
    listings = Use(1, _LISTING) * (_PROGRAMS * plan.wallets / turn)
    idle = _solana_balances(plan) * (1 / _turn(plan, by_address))
    return _within_budget(plan, idle + listings + Use(1, _HOLDINGS * _ACCOUNT) * _MOVES)


def solana_rpc_estimate(plan: Plan, sample: Sample, streams: bool, notifies: bool) -> Estimate:
    """`streams` is whether another endpoint sends the blocks, and `notifies` wallets' moves."""
    slot, header, mode = Use(1, _SHORT), Use(1, sample.header_size), plan.settings.stream_mode
    finality = (slot * (1 if mode == "poll" else 2) + header) * (1 / LOOK_SECONDS)
    chain, wallets = finality, finality
    if not streams:
        chain += Use(sample.heights, sample.size) * (1 / sample.seconds)
        chain += slot * (1 / solana_rpc.PAUSE_SECONDS)
    if mode != "grpc":
        stride, seconds = slot + header * 3, SOLANA_STRIDE_SECONDS  # one is for finality
        if not notifies:
            stride += _solana_balances(plan) + Use(1, _LISTING) * _PROGRAMS
            seconds = SOLANA_POLL_SECONDS
        move = Use(3, _SIGNATURES + sample.transaction_size + sample.signatures_size) + header * 2
        wallets = stride * (1 / seconds) + slot * (1 / LOOK_SECONDS) + move * _MOVES
    how = "streamed" if streams else "polled"
    return Estimate(
        chain + _solana_reconciler(plan, False),
        wallets + _solana_reconciler(plan, True),
        f"{_blocks(sample.size, sample.seconds)}, as measured; blocks are {how}",
    )


def solana_stream_estimate(plan: Plan, offer: Offer, sample: Sample | None) -> Estimate:
    """Either the offer or an RPC endpoint's sample has a block's size."""
    size = offer.block_size or (sample.size if sample else 0)
    seconds, once = sample.seconds if sample else SLOT_SECONDS, Use(1, _SHORT) * (1 / MONTH)
    wallets = Use(0, sample.transaction_size if sample else 0) * _MOVES
    if offer.block_size:
        wallets += once + Use(0, _SLOT_UPDATES / seconds)
    else:
        subscribing = once * ((1 + _PROGRAMS) * plan.wallets)
        wallets = (wallets + subscribing + Use(0, _CLOCK / seconds)) * offer.notices
    chain = (once + Use(0, size / seconds)) * offer.blocks
    basis = f"{_blocks(size, seconds)}, {'as measured' if sample else 'whose pace is not measured'}"
    return Estimate(chain, wallets, basis)


def evm_estimate(plan: Plan, sample: Sample, subscribes: bool, in_a_call: int) -> Estimate:
    """`in_a_call` is how many balances one call reads."""

    def balances(count: int) -> Use:
        calls = ceil(count / in_a_call)
        return Use(calls, calls * _SHORT + count * _WORD)

    def reconciler(by_address: bool) -> Use:
        idle = balances(plan.wallets * _HOLDINGS) * (1 / _turn(plan, by_address))
        return _within_budget(plan, idle + balances(_HOLDINGS) * (2 * _MOVES))

    header, block, seconds = (
        Use(1, sample.header_size),
        Use(sample.calls, sample.size),
        sample.seconds,
    )
    chain = block * (1 / seconds) + header * (1 / min(max(seconds, LOOK_SECONDS), evm.SLOWEST_LOOK))
    if subscribes:
        chain += header * (ceil(seconds / evm.LONGEST_PAUSE) / seconds)
        chain += Use(0, sample.header_size / seconds)
    else:
        chain += header * _polls(seconds)

    length = plan.settings.evm_stride_seconds
    stride = header * (2 + 2 / STRIDES_TO_A_FINALITY_LOOK) + balances(plan.wallets)
    stride += Use(1, _SHORT) * (2 * ceil(plan.wallets / WALLETS_IN_A_LOG_FILTER))
    # Half of the moves are of the coin, and their block is found by halving the stride.
    search = balances(1) * (ceil(length / seconds - 1).bit_length() / 2)
    wallets = stride * (1 / length) + (block + header * 2 + search) * _MOVES
    return Estimate(
        chain + reconciler(False),
        wallets + reconciler(True),
        f"{_blocks(sample.size, seconds)} in {sample.calls:.2g} calls, as measured",
    )


def _polls(seconds: float) -> float:
    """A second, for the tip of a chain with this time between blocks."""
    cadence, now, polls = evm.Cadence(0), 0.0, 0
    while now < _SIMULATED_BLOCKS * min(seconds, 60):
        cadence.saw(int(now / seconds), now)
        now, polls = now + cadence.pause(now), polls + 1
    return polls / now
