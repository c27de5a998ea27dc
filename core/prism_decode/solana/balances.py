"""The balances that differ across a transaction, or that it credited by no transfer."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from prism_core.chain import MAX_ORDINAL, SOL_DECIMALS
from prism_decode.records import Undecodable
from prism_decode.solana.replay import Replay
from prism_decode.solana.steps import Holding
from prism_decode.solana.token_tracker import checked_address, held
from prism_decode.solana.transaction import TokenBalance, Transaction, address
from prism_decode.watch import Watch

# An ordinal follows from the account's index, so a row has the same key under any watch list.
_EACH_ACCOUNT = 4
_HELD_BEFORE, _HELD_ONLY_AFTER, _HELD_MEANWHILE = 1, 2, 3


class Change(NamedTuple):
    ordinal: int
    account: str
    owner: str | None
    mint: str | None
    decimals: int
    pre: int
    post: int
    other_credit: int


def find_changes(tx: Transaction, watch: Watch | None) -> list[Change]:
    """Those of a watched account or owner; with no `watch`, all."""
    keys = tx.keys
    if watch is None:
        named: Sequence[int] = range(len(keys))
    else:
        named = (
            [i for i, key in enumerate(keys) if watch.has_key(key)] if watch.has_any(keys) else ()
        )
    changes: list[Change] = []
    credits: dict[Holding, int] = {}
    # A failed one moves no token, and credits nothing.
    if not tx.failure and (watch is None or named or watch.has_any(tx.token_owners())):
        replay = Replay(tx)
        credits = replay.tally.credits()
        changes += _of_tokens(tx, watch, named, credits)
        if replay.tally.closed:
            changes += _of_temporary_accounts(tx, replay, watch, named, credits)
    of_sol = {holding.account: each for holding, each in credits.items() if holding.mint is None}
    for index in named:
        pre, post, credit = tx.pre_balances[index], tx.post_balances[index], of_sol.get(index, 0)
        if pre != post or credit:
            ordinal, name = index * _EACH_ACCOUNT, address(keys[index])
            changes.append(Change(ordinal, name, name, None, SOL_DECIMALS, pre, post, credit))
    changes = sorted([each for each in changes if each.pre != each.post or each.other_credit])
    if changes and changes[-1].ordinal > MAX_ORDINAL:
        raise Undecodable(f"{len(keys)} accounts are more than have ids for their balances")
    if any(each.other_credit >= 2**64 for each in changes):
        raise Undecodable("a transaction credits one account with more than 2^64 - 1")
    return changes


def _of_tokens(
    tx: Transaction, watch: Watch | None, named: Sequence[int], credits: dict[Holding, int]
) -> Iterator[Change]:
    balances = tx.token_balances
    before = _chosen(balances.pre_token_balances, watch, named)
    after = _chosen(balances.post_token_balances, watch, named)
    for index in before.keys() | after.keys():
        old, new = before.get(index), after.get(index)
        pre, post = _amount(old), _amount(new)
        if old and new and (old.mint, old.owner) == (new.mint, new.owner):
            yield _change(tx, old, _HELD_BEFORE, pre, post, credits)
            continue
        if old:
            yield _change(tx, old, _HELD_BEFORE, pre, 0, credits)
        if new:
            yield _change(tx, new, _HELD_ONLY_AFTER, 0, post, credits)


def _of_temporary_accounts(
    tx: Transaction,
    replay: Replay,
    watch: Watch | None,
    named: Sequence[int],
    credits: dict[Holding, int],
) -> Iterator[Change]:
    """One that is opened and closed at once has no balances, and can be credited all the same."""
    balances = tx.token_balances
    entries = *balances.pre_token_balances[:], *balances.post_token_balances[:]
    listed = {entry.account_index for entry in entries}
    for index, account in replay.tally.closed.items():
        owner, mint = account.owners[-1], account.mint or ""
        credit = credits.get(Holding(index, owner, mint), 0)
        wanted = watch is None or watch.has(owner) or index in named
        if credit and wanted and account.opened and index not in listed and mint in replay.decimals:
            ordinal, name = index * _EACH_ACCOUNT + _HELD_MEANWHILE, address(tx.keys[index])
            yield Change(ordinal, name, owner, mint, replay.decimals[mint], 0, 0, credit)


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


def _change(
    tx: Transaction,
    entry: TokenBalance,
    side: int,
    pre: int,
    post: int,
    credits: dict[Holding, int],
) -> Change:
    index, decimals = entry.account_index, entry.ui_token_amount.decimals
    if not 0 <= index < len(tx.keys):
        raise Undecodable(f"a token balance names account {index} of {len(tx.keys)}")
    if not (mint := checked_address(entry.mint)) or decimals > 255:
        raise Undecodable("a token balance has no mint, or more than 255 decimals")
    account, owner = address(tx.keys[index]), checked_address(entry.owner)
    credit = credits.get(Holding(index, owner, mint), 0)
    return Change(index * _EACH_ACCOUNT + side, account, owner, mint, decimals, pre, post, credit)
