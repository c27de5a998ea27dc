"""The asset transfer rule; see docs/transfers.md."""

from typing import Final

from prism_core.chain import MAX_ORDINAL, SOL_DECIMALS
from prism_decode.records import Undecodable
from prism_decode.solana import programs as p
from prism_decode.solana.replay import Replay
from prism_decode.solana.token_tracker import (
    CUT_SHORT,
    LACKING,
    U64,
    TokenTracker,
    Transfer,
    read_instruction,
)
from prism_decode.solana.transaction import Transaction, address

_PROGRAMS: Final = frozenset((p.SYSTEM, p.TOKEN, p.TOKEN_2022, p.ASSOCIATED_TOKEN))


def find_asset_transfers(tx: Transaction, tokens: TokenTracker | None = None) -> list[Transfer]:
    """A successful transaction's transfers. A dry run brings its `tokens`."""
    if tx.failure or not tx.names_any(_PROGRAMS):
        return []
    try:
        found = _follow(tx, tokens)
    except CUT_SHORT:
        raise Undecodable(LACKING) from None
    if len(found) > MAX_ORDINAL + 1:
        raise Undecodable(f"{len(found)} transfers are more than the {MAX_ORDINAL + 1} with ids")
    return found


def _follow(tx: Transaction, tokens: TokenTracker | None) -> list[Transfer]:
    keys = tx.keys
    found: list[Transfer] = []
    for instruction in tx.executed():
        if (program := keys[instruction.program_id_index]) not in _PROGRAMS:
            continue
        if program != p.SYSTEM:
            tokens = tokens or TokenTracker(tx, found)
            read_instruction(tokens, program, instruction)
            continue
        data = instruction.data
        if (tag := data[:4]) in (p.SOL_TRANSFER, p.SOL_TRANSFER_WITH_SEED):
            accounts, to = instruction.accounts, 1 if tag == p.SOL_TRANSFER else 2
            source, target = address(keys[accounts[0]]), address(keys[accounts[to]])
            (amount,) = U64(data, 4)
            move = Transfer(source, target, amount, amount, accounts[to + 1 :])
            move.source_owner, move.destination_owner = source, target
            move.decimals, move.has_authority = SOL_DECIMALS, False
            found.append(move)
    if tokens:
        tokens.settle()
        if tokens.needs_replay:
            # Last, so that the others keep the ids under which users have credited them.
            found += Replay(tx).transfers()
    return found
