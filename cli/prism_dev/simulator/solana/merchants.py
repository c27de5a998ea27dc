"""Four merchants, whose dollars run on from block to block though no block needs those before it.

After a block that pays a merchant, its balance is a function of that slot. The block's payments
share what takes it there from the last block that paid it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from random import Random

from prism_dev.simulator.solana.calls import Move, token_transfer
from prism_dev.simulator.solana.intent import Intent
from prism_dev.simulator.solana.traffic import MERCHANTS

_CENT = 10_000
_CENTS_A_TRANSACTION = 375  # of any kind, to each merchant: a payment is then about 250 dollars
_MOST_CENTS_A_SLOT = 200_000  # so that the last slot's balance fits 64 bits


class Merchants:
    def __init__(
        self, seed: int, first_slot: int, block_size: int, traffic: Callable[[int], list[Intent]]
    ) -> None:
        """`traffic` gives a slot's transactions, with amounts that serve only as weights."""
        self._seed, self._first_slot = seed, first_slot
        self._cents_a_slot = min(block_size * _CENTS_A_TRANSACTION, _MOST_CENTS_A_SLOT)
        self._traffic = lru_cache(maxsize=2)(traffic)
        self._paid_in = lru_cache(maxsize=4096)(self._find_paid)

    def balance(self, merchant: str, slot: int) -> int:
        if not self._cents_a_slot:
            return 0
        while slot >= self._first_slot and merchant not in self._paid_in(slot):
            slot -= 1
        slot = max(slot, self._first_slot - 1)
        extra = Random(f"{merchant} {self._seed}/{slot}").randrange(self._cents_a_slot // 2)
        return ((slot + 1) * self._cents_a_slot + extra) * _CENT

    def settled(self, slot: int) -> list[Intent]:
        """The slot's traffic, with the merchants' real amounts and balances."""
        intents = list(self._traffic(slot))
        payments: dict[str, dict[int, Move]] = {}
        for index, intent in enumerate(intents):
            if move := _payment(intent):
                payments.setdefault(move.destination_owner, {})[index] = move
        self._paid_in(slot)  # while the traffic is still at hand
        for merchant, moves in payments.items():
            held, closing = self.balance(merchant, slot - 1), self.balance(merchant, slot)
            weights = [move.amount for index, move in moves.items() if not intents[index].error]
            shares = iter(_shares((closing - held) // _CENT, weights))
            for index, move in moves.items():
                intent = intents[index]
                amount = move.amount if intent.error else next(shares) * _CENT
                paid = token_transfer(intent.payer, merchant, amount, references=move.references)
                calls, holding = (*intent.calls[:-1], paid), {move.destination: held}
                intents[index] = replace(intent, calls=calls, holding=holding)
                held += 0 if intent.error else amount
        return intents

    def _find_paid(self, slot: int) -> frozenset[str]:
        moves = (_payment(intent) for intent in self._traffic(slot) if not intent.error)
        return frozenset(move.destination_owner for move in moves if move)


def _payment(intent: Intent) -> Move | None:
    moves = intent.calls[-1].moves if intent.calls else ()
    return moves[0] if moves and moves[0].destination_owner in MERCHANTS else None


def _shares(cents: int, weights: list[int]) -> list[int]:
    """At least a cent each."""
    spare, total = cents - len(weights), sum(weights)
    shares = [1 + spare * weight // total for weight in weights[:-1]]
    return [*shares, cents - sum(shares)]
