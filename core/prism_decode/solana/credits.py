"""Adds up a transaction's steps, to tell what reached each holding besides its transfers.

Money reaches a wallet once. Lamports in its token accounts have reached it when a native account's
amount shows them, or else when the account is closed to it. What it wraps, unwraps, or puts into an
account and takes back is its own. See docs/statements.md.
"""

from prism_decode.solana import steps as s
from prism_decode.solana.programs import NATIVE_MINTS
from prism_decode.solana.steps import Holding, Step
from prism_decode.solana.token_tracker import TokenAccount, held
from prism_decode.solana.transaction import Transaction, address


class _Funds:
    """Lamports that came into one account, by the wallet that put them there."""

    def __init__(self) -> None:
        self.recent: dict[str | None, int] = {}
        """Since it was opened or synced."""
        self.opening: dict[str | None, int] = {}
        """Before it was opened as a token account: its rent, and any first amount."""
        self.from_others = 0
        """Of those that were synced."""
        self.synced = False

    def of(self, wallet: str | None) -> int:
        return self.opening.get(wallet, 0) + self.recent.get(wallet, 0) if wallet else 0


class Tally:
    """The balances that the steps lead to. A program's own moves of lamports are no steps."""

    def __init__(self, tx: Transaction, steps: list[Step]) -> None:
        self._tx = tx
        self.lamports = tx.pre_balances[:]
        self.lamports[0] -= tx.fee
        self.available: dict[Step, int] = {}
        """For a step whose amount stays unknown, what its source held."""
        self.closed: dict[int, TokenAccount] = {}
        self._tokens = {
            Holding(entry.account_index, entry.owner or None, entry.mint): held(entry, True) or 0
            for entry in tx.token_balances.pre_token_balances[:]
        }
        self._funds: dict[int, _Funds] = {}
        self._credits: dict[Holding, int] = {}
        self._unsure: dict[int, int] = {}
        for step in steps:
            self._apply(step)

    def credits(self) -> dict[Holding, int]:
        """Those that steps state, and whatever a holding ends with beyond what steps explain."""
        tx, found = self._tx, self._credits.copy()
        refunds = self._refunds()
        for index, post in enumerate(tx.post_balances):
            if (surplus := post - self.lamports[index] + self._unsure.get(index, 0)) > 0:
                holding = self._of_sol(index)
                _add(found, holding, max(surplus - refunds.get(holding.owner, 0), 0))
        for entry in tx.token_balances.post_token_balances[:]:
            holding = Holding(entry.account_index, entry.owner or None, entry.mint)
            amount = held(entry, True) or 0
            explained = self._tokens.get(holding, 0) + self._opened_with(holding, amount)
            _add(found, holding, max(amount - explained, 0))
        for index in self.closed:
            if not tx.pre_balances[index] and not tx.post_balances[index]:
                found.pop(self._of_sol(index), 0)  # a temporary account's rent
        return {holding: credit for holding, credit in found.items() if credit}

    def _refunds(self) -> dict[str | None, int]:
        """What wallets put into accounts that a program closed again, and may have given back."""
        refunds: dict[str | None, int] = {}
        for index, funds in self._funds.items():
            if not self._tx.pre_balances[index] and not self._tx.post_balances[index]:
                for wallet, amount in funds.recent.items():
                    left = max(min(amount, self.lamports[index]), 0)
                    refunds[wallet] = refunds.get(wallet, 0) + left
        return refunds

    def _opened_with(self, holding: Holding, amount: int) -> int:
        """What the owner put into a new native account beyond its rent."""
        funds = self._funds.get(holding.account)
        if funds is None or holding.mint not in NATIVE_MINTS:
            return 0
        rent = self._tx.post_balances[holding.account] - amount - sum(funds.recent.values())
        return max(funds.opening.get(holding.owner, 0) - max(rent, 0), 0)

    def _apply(self, step: Step) -> None:
        kind, source, destination = step.kind, step.source, step.destination
        amount = step.amount or 0
        if kind in (s.PAY, s.FUND):
            self._move(step, amount, address(self._tx.keys[source.index]))
            if kind == s.FUND and source.index != destination.index:
                _add(self._credits, self._of_sol(destination.index), amount)
        elif step.transfer is not None:
            received = step.transfer.received
            _add(self._tokens, source.holding, -amount)
            _add(self._tokens, destination.holding, amount if received is None else received)
            if source.is_native:
                self.lamports[source.index] -= amount
                self.lamports[destination.index] += amount
        elif kind == s.ADJUST:
            _add(self._tokens, source.holding, amount)
            _add(self._credits, source.holding, max(amount, 0))
        elif kind == s.OPEN:
            funds = self._funds_of(source.index)
            funds.opening, funds.recent, funds.synced = funds.recent, {}, True
        elif kind == s.SYNC:
            funds = self._funds_of(source.index)
            _add(self._tokens, source.holding, funds.recent.pop(source.owner, 0))
            funds.from_others += sum(funds.recent.values())
            funds.recent, funds.synced = {}, True
        elif kind == s.CLOSE:
            self._close(step)
        elif kind in (s.UNWRAP, s.WITHDRAW_EXCESS):
            self._release(step)

    def _release(self, step: Step) -> None:
        source = step.source
        if step.amount is None:
            untouched = not source.turn and not self._funds_of(source.index).synced
            if step.kind == s.UNWRAP and untouched and source.token.before is not None:
                step.amount = max(self._tokens.get(source.holding, 0), 0)
            else:
                self.available[step] = self.lamports[source.index]
        amount = step.amount or 0
        if step.kind == s.UNWRAP:
            _add(self._tokens, source.holding, -amount)
        self._move(step, amount, source.owner if step.kind == s.UNWRAP else None)

    def _close(self, step: Step) -> None:
        source, heir = step.source, self._of_sol(step.destination.index)
        funds, holding = self._funds_of(source.index), source.holding
        lamports = max(self.lamports[source.index], 0)
        owners = self._tokens.pop(holding, 0)
        if source.is_native:
            owners += funds.of(source.owner)
        to_owner = source.is_native and heir.owner == source.owner
        # What the owner spent beyond its own had reached it first.
        _add(self._credits, holding, max(-owners, 0 if to_owner else funds.from_others))
        owners = min(max(owners, 0), lamports)
        credit = lamports - (owners if to_owner else min(funds.of(heir.owner), lamports))
        if self.available or (source.is_native and not self._tx.inner_instructions):
            # It may have held less, so only the heir's balance can tell.
            self._unsure[heir.account] = self._unsure.get(heir.account, 0) + credit
        else:
            _add(self._credits, heir, credit)
        del self._funds[source.index]
        self._move(step, owners, source.owner)
        self._move(step, lamports - owners, None)
        self.lamports[source.index] = 0
        self.closed[source.index] = source.token

    def _move(self, step: Step, lamports: int, wallet: str | None) -> None:
        self.lamports[step.source.index] -= lamports
        self.lamports[step.destination.index] += lamports
        recent = self._funds_of(step.destination.index).recent
        recent[wallet] = recent.get(wallet, 0) + lamports

    def _funds_of(self, index: int) -> _Funds:
        if (funds := self._funds.get(index)) is None:
            funds = self._funds[index] = _Funds()
        return funds

    def _of_sol(self, index: int) -> Holding:
        return Holding(index, address(self._tx.keys[index]), None)


def _add(sums: dict[Holding, int], holding: Holding, amount: int) -> None:
    sums[holding] = sums.get(holding, 0) + amount
