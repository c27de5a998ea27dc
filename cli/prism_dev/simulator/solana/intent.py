"""A transaction of a seeded chain, before it is made."""

from collections.abc import Mapping
from dataclasses import dataclass

from prism_dev.simulator.block import SimTransaction
from prism_dev.simulator.build import transaction, vote
from prism_dev.simulator.solana.calls import Call, in_execution_order
from prism_dev.simulator.solana.errors import ErrorJson
from prism_dev.simulator.solana.wire import Version


@dataclass(slots=True)
class Intent:
    """One transaction to be. With no calls it is a vote. Only its payer ever sends SOL, once."""

    signature: bytes
    payer: str
    calls: tuple[Call, ...] = ()
    error: ErrorJson | None = None
    version: Version = "legacy"
    fee: int = 5000
    balance: int = 0
    holding: Mapping[str, int] | None = None

    def carry_out(self) -> SimTransaction:
        if not self.calls:
            return vote(self.payer, self.signature)
        lookup = []
        if self.version == 0:
            steps = in_execution_order(self.calls)
            lookup = [move.destination for call, _ in steps for move in call.moves]
        # A reference is an address with no account.
        holding = {key: 0 for move in self.calls[-1].moves for key in move.references}
        return transaction(
            *self.calls,
            payer=self.payer,
            error=self.error,
            version=self.version,
            lookup=lookup,
            fee=self.fee,
            balance=self.balance,
            holding=holding | dict(self.holding or {}),
            signature=self.signature,
        )
