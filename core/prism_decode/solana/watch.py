"""Which Solana transactions a watch list keeps."""

from collections.abc import Sequence

from prism_decode.solana.asset_transfers import find_asset_transfers
from prism_decode.solana.token_tracker import TokenTracker
from prism_decode.solana.transaction import Transaction
from prism_decode.watch import Watch


def keeps(watch: Watch, tx: Transaction) -> bool:
    """Whether it names a watched account, or a token account that one of them owns."""
    if watch.has_any(tx.keys) or watch.has_any(tx.token_owners()):
        return True
    # An account that is opened and closed at once has no balance.
    notes = OwnerNotes(tx)
    find_asset_transfers(tx, notes)
    return (
        bool(notes.owners)
        and watch.has_any(notes.owners)
        and any(
            watch.has(transfer.source_owner) or watch.has(transfer.destination_owner)
            for transfer in find_asset_transfers(tx)
            if transfer.mint
        )
    )


class OwnerNotes(TokenTracker):
    """A dry run of the transfer rule, which only notes the owners in instructions' data.

    Every other owner of a transfer is among the keys, or in a token balance.
    """

    def __init__(self, tx: Transaction) -> None:
        self.keys, self.decimals, self.needs_replay = tx.keys, {}, False
        self.owners: list[bytes] = []

    def open(self, index: int, mint: int, owner: bytes) -> None:
        self.owners.append(owner)

    def hand_over(self, index: int, old_owner: int, new_owner: bytes) -> None:
        self.owners.append(new_owner)

    def confirm(self, index: int, mint: int, owner: int) -> None:
        pass

    def supply(self, index: int, mint: int, amount: int) -> None:
        pass

    def close(self, index: int, destination: int) -> None:
        pass

    def other(self, accounts: Sequence[int], data: bytes) -> None:
        pass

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
        if max(source, destination) >= len(self.keys):
            raise IndexError

    def settle(self) -> None:
        pass
