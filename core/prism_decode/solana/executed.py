"""What a Solana projection's rule is given: one transaction, and a way to start its records."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from prism_core.chain import record_id
from prism_core.native import kernel
from prism_core.topic import M
from prism_decode.rules import Rules
from prism_decode.solana.token_tracker import Transfer
from prism_decode.solana.transaction import Transaction


class SharedFields(dict[Any, Callable[[], Any]]):
    """By message, what makes a new one.

    With `drafts`, that may be a stand-in which is quicker to fill in and to serialise. It has the
    message's attributes, but not its class.
    """

    def __init__(self, drafts: bool, **fields: int | None) -> None:
        self._drafts, self._fields = drafts, fields

    def __missing__(self, message: Any) -> Callable[[], Any]:
        known = message.DESCRIPTOR.fields_by_name
        own = {name: v for name, v in self._fields.items() if v is not None and name in known}
        if self._drafts and (blank := _blank(message)):
            self[message] = draft = blank()
            for name, value in own.items():
                setattr(draft, name, value)
        else:  # parsing is cheaper than setting them
            self[message] = partial(message.FromString, message(**own).SerializeToString())
        return self[message]


@cache
def _blank(message: Any) -> Any:
    """Calling a draft copies it."""
    fields = sorted(message.DESCRIPTOR.fields, key=lambda field: field.number)
    if not kernel("draft") or any(f.is_repeated or _has_rivals(f) for f in fields):
        return None
    layout = tuple((sys.intern(f.name), f.number, f.type, f.has_presence) for f in fields)
    return kernel("draft").blank(message, layout)


def _has_rivals(field: Any) -> bool:
    return bool(field.containing_oneof and len(field.containing_oneof.fields) > 1)


class Executed:
    def __init__(
        self,
        tx: Transaction,
        slot: int,
        index: int,
        payer: str,
        transfers: list[Transfer],
        rules: Rules,
        shared: SharedFields,
    ) -> None:
        self.tx, self.slot, self.index, self.payer = tx, slot, index, payer
        self.transfers, self.rules, self.shared = transfers, rules, shared

    def record(self, message: type[M]) -> M:
        """A new one, with its block's fields, `tx_index` and `signature`."""
        record = self.shared[message]()
        record.tx_index, record.signature = self.index, self.tx.signature
        return record  # type: ignore[no-any-return]

    def id(self, ordinal: int = 0) -> int:
        return record_id(self.slot, self.index, ordinal)
