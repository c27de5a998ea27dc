"""The balances that differ across a transaction, from what its meta says of before and after."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from prism_core.chain import MAX_ORDINAL, SOL_DECIMALS
from prism_decode.records import Undecodable
from prism_decode.solana.asset_transfers import checked_address, held
from prism_decode.solana.transaction import TokenBalance, Transaction, address
from prism_decode.watch import Watch

# An ordinal follows from the account's index, so a row has the same key under any watch list.
_EACH_ACCOUNT = 4
_HELD_BEFORE, _HELD_ONLY_AFTER = 1, 2


class Change(NamedTuple):
    ordinal: int
    account: str
    owner: str | None
    mint: str | None
    decimals: int
    pre: int
    post: int


def find_changes(tx: Transaction, watch: Watch | None) -> list[Change]:
    """Those of a watched account or owner; with no `watch`, all."""
    keys = tx.keys
    if watch is None:
        named: Sequence[int] = range(len(keys))
    else:
        named = (
            [i for i, key in enumerate(keys) if watch.has_key(key)] if watch.has_any(keys) else ()
        )
    changes = []
    for index in named:
        if (pre := tx.pre_balances[index]) != (post := tx.post_balances[index]):
            name = address(keys[index])
            changes.append(Change(index * _EACH_ACCOUNT, name, name, None, SOL_DECIMALS, pre, post))
    # A failed one moves no token.
    if not tx.failure and (watch is None or named or watch.has_any(tx.token_owners())):
        changes += _of_tokens(tx, watch, named)
        changes.sort()
    if changes and changes[-1].ordinal > MAX_ORDINAL:
        raise Undecodable(f"{len(keys)} accounts are more than have ids for their balances")
    return changes


def _of_tokens(tx: Transaction, watch: Watch | None, named: Sequence[int]) -> Iterator[Change]:
    balances = tx.token_balances
    before = _chosen(balances.pre_token_balances, watch, named)
    after = _chosen(balances.post_token_balances, watch, named)
    for index in before.keys() | after.keys():
        old, new = before.get(index), after.get(index)
        pre, post = _amount(old), _amount(new)
        if old and new and (old.mint, old.owner) == (new.mint, new.owner):
            if pre != post:
                yield _change(tx, old, _HELD_BEFORE, pre, post)
            continue
        if old and pre:
            yield _change(tx, old, _HELD_BEFORE, pre, 0)
        if new and post:
            yield _change(tx, new, _HELD_ONLY_AFTER, 0, post)


def _chosen(
    side: Sequence[TokenBalance], watch: Watch | None, named: Sequence[int]
) -> dict[int, TokenBalance]:
    return {
        entry.account_index: entry
        for entry in side[:]
        if watch is None or watch.has(entry.owner) or (named and entry.account_index in named)
    }


def _amount(entry: TokenBalance | None) -> int:
    amount = held(entry, empty=True)
    if amount is None or amount >= 2**64:
        raise Undecodable("a token balance has no amount from 0 to 2^64 - 1")
    return amount


def _change(tx: Transaction, entry: TokenBalance, side: int, pre: int, post: int) -> Change:
    index, decimals = entry.account_index, entry.ui_token_amount.decimals
    if not 0 <= index < len(tx.keys):
        raise Undecodable(f"a token balance names account {index} of {len(tx.keys)}")
    if not (mint := checked_address(entry.mint)) or decimals > 255:
        raise Undecodable("a token balance has no mint, or more than 255 decimals")
    account, owner = address(tx.keys[index]), checked_address(entry.owner)
    return Change(index * _EACH_ACCOUNT + side, account, owner, mint, decimals, pre, post)
