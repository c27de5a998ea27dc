"""An account as a node holds it, and the accounts that given blocks state."""

from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from prism_dev.simulator.block import SimBlock, SimTransaction
from prism_dev.simulator.build import RENT
from prism_dev.simulator.solana.addresses import SYSTEM, TOKEN, base58
from prism_dev.simulator.solana.calls import DOLLAR


class Tokens(NamedTuple):
    owner: str
    mint: str
    decimals: int
    amount: int | None


class Account(NamedTuple):
    """A figure is None where the chain keeps no track of it."""

    lamports: int | None
    program: str = SYSTEM
    tokens: Tokens | None = None


def dollar_account(owner: str, amount: int | None) -> Account:
    return Account(RENT, TOKEN, Tokens(owner, DOLLAR, 6, amount))


class StatedAccounts:
    """Each holds what its latest transaction left, and until its first, what that one found."""

    def __init__(self) -> None:
        self._slots: dict[str, list[int]] = {}
        self._states: dict[str, list[Account]] = {}  # one more than slots: the opening
        self.by_owner: dict[str, dict[str, None]] = defaultdict(dict)

    def add(self, block: SimBlock) -> None:
        for transaction in block.transactions:
            for key, before, after in _stated(transaction):
                self._slots.setdefault(key, []).append(block.slot)
                self._states.setdefault(key, [before]).append(after)
                for tokens in filter(None, (before.tokens, after.tokens)):
                    self.by_owner[tokens.owner][key] = None

    def at(self, key: str, slot: int) -> Account | None:
        if key not in self._states:
            return None
        account = self._states[key][bisect_right(self._slots[key], slot)]
        return account if account.lamports else None


def written_token_accounts(block: SimBlock) -> dict[str, Account]:
    """As the block leaves them. One that it closes is no longer the token program's."""
    written = {
        key: after
        for transaction in block.transactions
        if not transaction.failed
        for index, (key, before, after) in enumerate(_stated(transaction))
        if (before.tokens or after.tokens) and transaction.may_write(index)
    }
    return {key: account for key, account in written.items() if account.tokens and account.lamports}


def _stated(transaction: SimTransaction) -> list[tuple[str, Account, Account]]:
    if not (meta := transaction.meta):
        return []
    before, after = (list(map(Account, side)) for side in (meta.pre_balances, meta.post_balances))
    for accounts, entries in (before, meta.pre_token_balances), (after, meta.post_token_balances):
        for held in entries:
            amount, lamports = held.ui_token_amount, accounts[held.account_index].lamports
            tokens = Tokens(held.owner, held.mint, amount.decimals, int(amount.amount))
            accounts[held.account_index] = Account(lamports, held.program_id or TOKEN, tokens)
    return list(zip(map(base58, transaction.keys), before, after, strict=False))
