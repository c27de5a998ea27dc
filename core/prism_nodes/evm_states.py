"""Finds the blocks in which wallets' coin moved, by halving on the node's state.

An account with no code can pay out only by a transaction, which raises its nonce. So while its
nonce stands still its balance can only rise, and equal ends prove that nothing came in between.
Gaining or losing code, by EIP-7702 too, also changes the nonce.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from prism_decode.evm.lenient_fields import quantity
from prism_nodes.errors import HttpError, RpcError, is_refusal
from prism_nodes.rpc import Rpc, parse
from prism_runtime.logs import describe

_METHODS = ("eth_getBalance", "eth_getTransactionCount", "eth_getCode")


class NoState(Exception):
    """The node answered, but not with the state of that block."""


class State(NamedTuple):
    """An account's, after a block."""

    balance: int
    nonce: int
    has_code: bool


class _Stretch(NamedTuple):
    """The blocks after `low`, through `high`."""

    wallet: str
    low: int
    high: int


class CoinMoves(NamedTuple):
    first: int
    """From here to the end of the span, the coin moved in no block but `heights`."""
    heights: set[int]
    obstacle: str | None
    """Why that says nothing of earlier blocks."""


async def read_states(rpc: Rpc, places: Sequence[tuple[str, int]]) -> list[State]:
    """Of each wallet at a height."""
    each = [[wallet, hex(height)] for wallet, height in places]
    try:
        replies = [await rpc.batch(method, each) for method in _METHODS]
    except (RpcError, HttpError) as error:
        if isinstance(error, HttpError) and not is_refusal(error):
            raise
        raise NoState(describe(error)) from error
    states = []
    for answers in zip(*replies, strict=True):
        wei, count, code = (parse(answer, object) for answer in answers)
        balance, nonce = quantity(wei), quantity(count)
        if balance is None or nonce is None or not isinstance(code, str):
            raise NoState("its answer is empty")
        states.append(State(balance, nonce, code not in ("", "0x", "0x0")))
    return states


async def find_coin_moves(
    rpc: Rpc, wallets: Sequence[str], span: range, spent_by_others: Mapping[str, Collection[int]]
) -> CoinMoves:
    """`spent_by_others` has the blocks in which a wallet's coin may have left with no nonce."""
    base, obstacle = await _oldest_state(rpc, wallets[0], max(span.start - 1, 0), span[-1])
    first, heights = base + 1 if obstacle else span.start, set()
    stretches: list[_Stretch] = []
    for wallet in wallets:
        cuts = {h + step for h in spent_by_others.get(wallet, ()) for step in (-1, 0)}
        ends = sorted({base, span[-1], *(h for h in cuts if base < h < span[-1])})
        stretches += (_Stretch(wallet, *pair) for pair in pairwise(ends))
    states: dict[tuple[str, int], State] = {}
    while stretches := [stretch for stretch in stretches if stretch.high >= first]:
        places = [*{(s.wallet, h) for s in stretches for h in (s.low, s.high)} - states.keys()]
        try:
            states |= zip(places, await read_states(rpc, places), strict=True)
        except NoState as error:
            first = max(stretch.high for stretch in stretches) + 1
            obstacle = f"the node lacks the state of some blocks ({error})"
            break
        halves: list[_Stretch] = []
        for wallet, low, high in stretches:
            before, after = states[wallet, low], states[wallet, high]
            drained = after.nonce == before.nonce and after.balance < before.balance
            known = high - low > 1 or high in spent_by_others.get(wallet, ())
            if after.has_code or (drained and not known):
                if high >= first:
                    first, obstacle = high + 1, f"{wallet} can pay out without a transaction"
            elif high - low > 1 and before != after:
                middle = (low + high) // 2
                halves += _Stretch(wallet, low, middle), _Stretch(wallet, middle, high)
            elif before != after:
                heights.add(high)
        stretches = halves
    return CoinMoves(first, {height for height in heights if height >= first}, obstacle)


async def _oldest_state(rpc: Rpc, wallet: str, low: int, high: int) -> tuple[int, str | None]:
    """With the reason, if it is above `low`. It is `high` if the node has none."""

    async def lacking(*heights: int) -> NoState | None:
        try:
            await read_states(rpc, [(wallet, height) for height in heights])
        except NoState as error:
            return error
        return None

    if not (error := await lacking(low, min(low + 1, high))):  # a pruned node keeps block 0's
        return low, None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if await lacking(middle) else (low, middle)
    return high, f"the node keeps no state that old ({error})"
