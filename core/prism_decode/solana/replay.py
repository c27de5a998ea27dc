"""Reads every step of a successful transaction, where its plain transfers do not tell enough."""

from collections.abc import Sequence
from typing import Final

from prism_core.chain import SOL_DECIMALS, UNKNOWN_MINT
from prism_decode.records import Undecodable
from prism_decode.solana import programs as p
from prism_decode.solana import steps as s
from prism_decode.solana.credits import Tally
from prism_decode.solana.steps import End, Step
from prism_decode.solana.token_tracker import (
    CUT_SHORT,
    LACKING,
    U64,
    TokenTracker,
    Transfer,
    read_instruction,
)
from prism_decode.solana.transaction import Instruction, Transaction, address

_OF_TOKENS: Final = frozenset((p.TOKEN, p.TOKEN_2022, p.ASSOCIATED_TOKEN))
_OF_LAMPORTS: Final = frozenset((p.SYSTEM, p.STAKE, p.VOTE))
_SEED_AT: Final = 36  # after the tag and the base


class Replay(TokenTracker):
    """It is too slow for every transaction, so it runs for watched and for unusual ones."""

    def __init__(self, tx: Transaction) -> None:
        super().__init__(tx, [])
        self._steps: list[Step] = []
        try:
            for instruction in tx.executed():
                if (program := tx.program(instruction)) in _OF_TOKENS:
                    read_instruction(self, program, instruction)
                elif program in _OF_LAMPORTS:
                    self._read_lamports(program, instruction)
        except CUT_SHORT:
            raise Undecodable(LACKING) from None
        self._settle_in_full()
        self.tally = Tally(tx, self._steps)
        if self.tally.available:
            _derive_amounts(tx, self.tally)
            self.tally = Tally(tx, self._steps)

    def transfers(self) -> list[Transfer]:
        """Those of lamports out of a token program's account, and the confidential ones."""
        found = []
        for step in self._steps:
            source, destination = step.source, step.destination
            if step.kind not in (s.UNWRAP, s.WITHDRAW_EXCESS, s.CONFIDENTIAL):
                continue
            ends = address(self.keys[source.index]), address(self.keys[destination.index])
            move = Transfer(ends[0], ends[1], step.amount or 0, step.amount, step.rest)
            if step.kind == s.CONFIDENTIAL:
                move.mint, move.token_2022 = destination.token.mint or UNKNOWN_MINT, True
                move.source_owner, move.destination_owner = source.owner, destination.owner
                move.decimals = self.decimals.get(move.mint)
            else:
                unwraps_own = step.kind == s.UNWRAP and ends[1] == source.owner
                if not step.amount or unwraps_own or ends[0] == ends[1]:
                    continue
                move.source_owner, move.destination_owner = source.owner or ends[0], ends[1]
                move.decimals = SOL_DECIMALS
            found.append(move)
        return found

    def _step(self, kind: str, source: int, destination: int, amount: int | None = 0) -> Step:
        if max(source, destination) >= len(self.keys):
            raise IndexError
        ends = End(source, self._account(source)), End(destination, self._account(destination))
        self._steps.append(step := Step(kind, ends[0], ends[1], amount))
        return step

    def _read_lamports(self, program: bytes, instruction: Instruction) -> None:
        data = instruction.data
        tag = data[:4]
        if program == p.SYSTEM and tag in (p.SOL_TRANSFER, p.SOL_TRANSFER_WITH_SEED):
            accounts, to = instruction.accounts, 1 if tag == p.SOL_TRANSFER else 2
            self._step(s.PAY, accounts[0], accounts[to], U64(data, 4)[0])
        elif places := p.MOVING_LAMPORTS.get((program, tag)):
            seeded = program == p.SYSTEM and tag == p.CREATE_ACCOUNT_WITH_SEED
            (amount,) = U64(data, _SEED_AT + 8 + U64(data, _SEED_AT)[0] if seeded else 4)
            if amount:  # with none, CreateAccountAllowPrefund names no payer
                accounts = instruction.accounts
                self._step(s.FUND, accounts[places[0]], accounts[places[1]], amount)

    def open(self, index: int, mint: int, owner: bytes) -> None:
        super().open(index, mint, owner)
        self._step(s.OPEN, index, index)

    def supply(self, index: int, mint: int, amount: int) -> None:
        super().supply(index, mint, amount)
        self._step(s.ADJUST, index, index, amount)

    def close(self, index: int, destination: int) -> None:
        self._step(s.CLOSE, index, destination)
        super().close(index, destination)

    def sync(self, index: int) -> None:
        self._step(s.SYNC, index, index)

    def transfer(
        self,
        token_2022: bool,
        source: int,
        destination: int,
        rest: Sequence[int],
        amount: int,
        received: int | None,
        mint: int | None = None,
        decimals: int = 0,
    ) -> None:
        super().transfer(token_2022, source, destination, rest, amount, received, mint, decimals)
        self._step(s.TRANSFER, source, destination, amount).transfer = self._found[-1]

    def other(self, accounts: Sequence[int], data: bytes) -> None:
        super().other(accounts, data)
        if data[0] == p.UNWRAP_LAMPORTS:
            amount = U64(data, 2)[0] if data[1] else None
            self._step(s.UNWRAP, accounts[0], accounts[1], amount).rest = accounts[2:]
        elif data[0] == p.WITHDRAW_EXCESS_LAMPORTS:
            self._step(s.WITHDRAW_EXCESS, accounts[0], accounts[1], None).rest = accounts[2:]
        elif sign := p.ADJUSTING.get(data[:2]):
            self._step(s.ADJUST, accounts[0], accounts[0], sign * U64(data, 2)[0])
        elif form := p.CONFIDENTIAL.get(data[:2]):
            source, destination = accounts[form.source], accounts[form.destination]
            step = self._step(s.CONFIDENTIAL, source, destination, None)
            step.destination.token.learn(address(self.keys[accounts[form.mint]]), None)
            if form.proofs:
                in_accounts = data[-form.proofs :].count(0)
                # Any other proof is found through the instructions sysvar.
                step.rest = accounts[3 + in_accounts + (in_accounts < form.proofs) :]


def _derive_amounts(tx: Transaction, tally: Tally) -> None:
    """What the source is short of, or else what the destination has over.

    Only an end that has no other unknown step can tell. An amount that stays unknown is no
    transfer, and shows as its destination's other credit.
    """
    ends = [end.index for step in tally.available for end in (step.source, step.destination)]
    for step, available in tally.available.items():
        for index, sign in (step.source.index, -1), (step.destination.index, 1):
            if ends.count(index) == 1 and index not in tally.closed:
                moved = sign * (tx.post_balances[index] - tally.lamports[index])
                step.amount = max(min(moved, available, 2**64 - 1), 0)
                break
