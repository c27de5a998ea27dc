"""Which transactions a Yellowstone filter matches, in each generation of the server."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from prism_core.pb import simulator_pb2 as pb
from prism_dev.simulator.block import SimTransaction
from prism_dev.simulator.solana.addresses import key_bytes
from prism_dev.simulator.solana.geyser_cuckoo import contains

Generation = Literal["current", "no_cuckoo", "no_token_accounts"]
"""`cuckoo_account_include` came in August 2026, and `token_accounts` in June."""

_CUCKOO, _TOKEN_ACCOUNTS = 7, 30
_TABLE, _SEED = 1, 5
_ALL, _BALANCE_CHANGED = 0, 1


@dataclass(frozen=True)
class Filter:
    vote: bool | None
    failed: bool | None
    accounts: frozenset[bytes]
    token_accounts: int | None
    cuckoo: tuple[bytes, int] | None
    """The table and its seed."""

    @property
    def is_any(self) -> bool:
        unset = self.vote, self.failed, self.token_accounts, self.cuckoo
        return not self.accounts and all(each is None for each in unset)

    def matches(self, transaction: SimTransaction) -> bool:
        if self.vote is not None and self.vote != transaction.is_vote:
            return False
        if self.failed is not None and self.failed != transaction.failed:
            return False
        if not (self.accounts or self.cuckoo):
            return True  # an empty list is no condition
        keys = [*transaction.keys, *self._owners(transaction.meta or pb.Meta())]
        if not self.accounts.isdisjoint(keys):
            return True
        return self.cuckoo is not None and any(contains(*self.cuckoo, key) for key in keys)

    def _owners(self, meta: pb.Meta) -> list[bytes]:
        if self.token_accounts is None:
            return []
        before, after = (
            {held.account_index: held for held in side if held.owner}
            for side in (meta.pre_token_balances, meta.post_token_balances)
        )
        balances = [*before.values(), *after.values()]
        if self.token_accounts == _BALANCE_CHANGED:
            balances = [held for at, held in before.items() if at not in after] + [
                held
                for at, held in after.items()
                if at not in before
                or held.ui_token_amount.amount != before[at].ui_token_amount.amount
            ]
        return [key_bytes(held.owner) for held in balances]


def read_filter(wanted: pb.TransactionFilter, generation: Generation) -> Filter:
    """Raises ValueError in the server's words."""
    return _read(wanted.SerializeToString(), generation)


@lru_cache(maxsize=16)
def _read(data: bytes, generation: Generation) -> Filter:
    wanted = pb.TransactionFilter.FromString(data)
    later = _unknown(wanted)  # a server passes over those that it is too old for, in silence
    mode = None if generation == "no_token_accounts" else later.get(_TOKEN_ACCOUNTS)
    if mode not in (None, _ALL, _BALANCE_CHANGED):
        expected = "expected ALL (0) or BALANCE_CHANGED (1)"
        raise ValueError(f"invalid token_accounts mode value {mode}; {expected}")
    cuckoo = None
    if generation == "current" and _CUCKOO in later:
        fields = _unknown(pb.Nothing.FromString(later[_CUCKOO]))
        cuckoo = fields.get(_TABLE, b""), fields.get(_SEED, 0)
    return Filter(
        wanted.vote if wanted.HasField("vote") else None,
        wanted.failed if wanted.HasField("failed") else None,
        frozenset(map(key_bytes, wanted.account_include)),
        mode,
        cuckoo,
    )


def _unknown(message: Message) -> dict[int, Any]:
    fields: Any = UnknownFieldSet(message)
    return {field.field_number: field.data for field in fields}
