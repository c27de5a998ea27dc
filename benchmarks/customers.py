"""Wallets that are paid in turn, beside the recorded block's traffic, and what each then holds.

The recording's balances are the same in every copy, so no node could give them. These run on.
"""

from prism_dev.simulator.build import (
    DOLLAR,
    PAYER,
    address,
    make_block,
    sol_transfer,
    token_transfer,
    transaction,
)
from prism_dev.simulator.solana.accounts import StatedAccounts
from prism_dev.simulator.solana.addresses import token_account

WALLETS = [address(f"customer {n}") for n in range(1000)]
PAID_A_BLOCK = 10
_AMOUNT = 1_000_000


def paid_in(slot):
    first = slot * PAID_A_BLOCK % len(WALLETS)
    return WALLETS[first : first + PAID_A_BLOCK]


class Customers:
    def __init__(self):
        self.paying, self.accounts, self._held = False, StatedAccounts(), {}

    def payments(self, slot):
        """Every other wallet is paid in SOL, and the rest in a token."""
        wallets = paid_in(slot) if self.paying else []
        made = [self._pay(wallet, in_tokens=n % 2) for n, wallet in enumerate(wallets)]
        self.accounts.add(make_block(slot, made))
        return made

    def _pay(self, wallet, in_tokens):
        account = token_account(wallet, DOLLAR) if in_tokens else wallet
        before = self._held.get(account, 0)
        self._held[account] = before + _AMOUNT
        transfer = token_transfer if in_tokens else sol_transfer
        return transaction(transfer(PAYER, wallet, _AMOUNT), holding={account: before})
