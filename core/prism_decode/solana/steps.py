"""One movement of lamports or tokens, as an instruction states it."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from prism_decode.solana.programs import NATIVE_MINTS
from prism_decode.solana.token_tracker import TokenAccount, Transfer

PAY: Final = "pay"
"""A System transfer."""
FUND: Final = "fund"
"""Lamports that no transfer moves: CreateAccount, or a nonce, stake or vote withdrawal."""
TRANSFER: Final = "transfer"
ADJUST: Final = "adjust"
"""A token amount alone changes: a mint, a burn, or a move to or from a confidential balance."""
OPEN: Final = "open"
SYNC: Final = "sync"
CLOSE: Final = "close"
UNWRAP: Final = "unwrap"
WITHDRAW_EXCESS: Final = "withdraw excess"
CONFIDENTIAL: Final = "confidential"


class Holding(NamedTuple):
    """What a balance change is of. For SOL there is no mint, and the account is its own owner."""

    account: int
    owner: str | None
    mint: str | None


class End:
    """An account at the time of a step. Its mint and owner may be learnt only later."""

    def __init__(self, index: int, token: TokenAccount) -> None:
        self.index, self.token, self.turn = index, token, len(token.owners) - 1

    @property
    def owner(self) -> str | None:
        return self.token.owners[self.turn]

    @property
    def is_native(self) -> bool:
        return self.token.mint in NATIVE_MINTS

    @property
    def holding(self) -> Holding:
        """With no owner where the balances name none, as in old blocks."""
        entry = self.token.before or self.token.after
        owner = None if entry is not None and not entry.owner else self.owner
        return Holding(self.index, owner, self.token.mint or "")


class Step:
    def __init__(self, kind: str, source: End, destination: End, amount: int | None = 0) -> None:
        self.kind, self.source, self.destination = kind, source, destination
        self.amount = amount
        """None while it is not known: the instruction says "all"."""
        self.rest: Sequence[int] = ()
        """As a Transfer's."""
        self.transfer: Transfer | None = None
        """Of a TRANSFER."""
