"""Halving on an account's state, held against every block of it."""

import asyncio
from random import Random

import msgspec
import pytest

from prism_nodes.errors import RpcError
from prism_nodes.evm_states import State, find_coin_moves

SPAN = range(1, 200)


class Archive:
    """Answers as an Rpc does, from a state for each height. None is one that was pruned."""

    def __init__(self, **wallets):
        self.wallets, self.asked = wallets, 0

    async def batch(self, method, each):
        self.asked += len(each)
        states = [self.wallets[wallet][int(height, 16)] for wallet, height in each]
        if None in states:
            raise RpcError(-32000, "missing trie node")
        field = ["eth_getBalance", "eth_getTransactionCount", "eth_getCode"].index(method)
        return [msgspec.json.encode(hex(state[field])) for state in states]

    def moves(self, spent=None):
        return asyncio.run(find_coin_moves(self, list(self.wallets), SPAN, spent or {}))


def history(changes):
    """From (balance, nonce, has code) at each height where it changes."""
    states = [State(0, 0, False)]
    for height in SPAN:
        states.append(State(*changes.get(height, states[-1])))
    return states


@pytest.mark.parametrize("seed", range(20))
def test_it_finds_exactly_the_blocks_in_which_a_key_held_account_changed(seed):
    random, wallets, changed = Random(seed), {}, set()
    for name in "ab":
        changes, wei, nonce = {}, 0, 0
        for height in sorted(random.sample(SPAN, random.randrange(8))):
            wei, nonce = random.choice([(wei + 5, nonce), (0, nonce + 1), (wei, nonce + 1)])
            changes[height] = wei, nonce, False
        wallets[name] = history(changes)
        changed.update(changes)
    assert Archive(**wallets).moves() == (1, changed, None)


def test_an_idle_wallet_costs_two_states():
    archive = Archive(a=history({}))
    assert archive.moves() == (1, set(), None)
    assert archive.asked == 2 * (2 * 3)  # and two to see how far back the node's state goes


@pytest.mark.parametrize(
    ("changes", "first", "heights"),
    [
        ({1: (0, 1, True)}, 200, set()),  # a contract
        ({50: (0, 1, True), 90: (0, 2, False), 120: (5, 2, False)}, 90, {90, 120}),  # EIP-7702
        ({50: (9, 0, False), 120: (5, 0, False)}, 121, set()),  # it fell with no transaction
    ],
)
def test_nothing_is_claimed_while_an_account_could_pay_out_unseen(changes, first, heights):
    found = Archive(a=history(changes)).moves()
    assert found == (first, heights, "a can pay out without a transaction")


def test_what_another_spent_hides_no_deposit():
    archive = Archive(a=history({50: (5, 0, False), 120: (0, 0, False)}))
    assert archive.moves({"a": {120}}) == (1, {50, 120}, None)


@pytest.mark.parametrize(
    ("pruned", "first"), [(range(1, 150), 151), (range(1, 200), 200), (range(2, 150), 200)]
)
def test_the_claim_starts_after_the_oldest_state(pruned, first):
    states = history({50: (5, 0, False), 170: (6, 0, False)})
    found = Archive(a=[None if h in pruned else state for h, state in enumerate(states)]).moves()
    assert (found.first, found.heights) == (first, {170} if first < 170 else set())
    assert "missing trie node" in found.obstacle
