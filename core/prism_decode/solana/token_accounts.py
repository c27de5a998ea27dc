"""Finds wallets' token accounts in a transaction, since no node lists those that are closed."""

from collections.abc import Container
from contextlib import suppress

from prism_decode.records import Undecodable
from prism_decode.solana.asset_transfers import find_asset_transfers
from prism_decode.solana.read_json import read_json
from prism_decode.solana.transaction import address


def token_accounts(payload: bytes, wallets: Container[str | None]) -> set[str]:
    """Those of the wallets that a transaction shows. One that is undecodable is a dead letter."""
    with suppress(Undecodable, IndexError):
        tx = read_json(payload)
        balances = (*tx.token_balances.pre_token_balances, *tx.token_balances.post_token_balances)
        found = {address(tx.keys[b.account_index]) for b in balances if b.owner in wallets}
        for moved in (transfer for transfer in find_asset_transfers(tx) if transfer.mint):
            ends = {moved.source: moved.source_owner, moved.destination: moved.destination_owner}
            found.update(account for account, owner in ends.items() if owner in wallets)
        return found
    return set()
