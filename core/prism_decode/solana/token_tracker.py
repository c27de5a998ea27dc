"""Follows token accounts through the instructions of the token programs."""

import struct
from collections.abc import Sequence
from typing import Final

from prism_core.chain import SOL_DECIMALS, UNKNOWN_MINT
from prism_decode.records import Undecodable
from prism_decode.solana import programs as p
from prism_decode.solana.transaction import Instruction, TokenBalance, Transaction, address, key_of

# The programs refuse an instruction that raises one of these, so it cannot have succeeded.
# OverflowError is mypyc's for a huge index.
CUT_SHORT: Final = (IndexError, OverflowError, struct.error)
LACKING: Final = "an instruction lacks an account or some of its data"

U64: Final = struct.Struct("<Q").unpack_from
_CHECKED: Final = struct.Struct("<xQB").unpack_from
_WITH_FEE: Final = struct.Struct("<xxQBQ").unpack_from

_NATIVE_DECIMALS: Final = dict.fromkeys(p.NATIVE_MINTS, SOL_DECIMALS)


class Transfer:
    def __init__(
        self, source: str, destination: str, amount: int, received: int | None, rest: Sequence[int]
    ) -> None:
        self.source, self.destination = source, destination
        self.token_2022 = False
        self.amount, self.received = amount, received
        self.rest = rest
        """The instruction's accounts after the destination."""
        self.has_authority = True
        """Whether `rest` starts with one, as in all but the System program's transfers."""
        self.source_owner: str | None = None
        self.destination_owner: str | None = None
        self.decimals: int | None = None
        self.mint: str | None = None


class TokenAccount:
    """From its opening to its closing: the same address can then serve another mint."""

    def __init__(
        self, mint: str | None, owner: str | None, before: TokenBalance | None, opened: bool = False
    ) -> None:
        self.mint = mint
        self.owners = [owner]
        """One after another."""
        self.before = before
        self.after: TokenBalance | None = None
        self.opened, self.closed, self.minted = opened, False, 0

    def learn(self, mint: str | None, owner: str | None) -> None:
        self.mint = self.mint or mint
        self.owners[-1] = self.owners[-1] or owner

    def change(self) -> int | None:
        before, after = held(self.before, self.opened), held(self.after, self.closed)
        return None if before is None or after is None else after - before


class TokenTracker:
    """Follows token accounts through one transaction, to tell their mints, owners and fees.

    Accounts are named by their index. Transfers join `found`, and `settle` completes them.
    """

    def __init__(self, tx: Transaction, found: list[Transfer]) -> None:
        self.keys, self._balances, self._found = tx.keys, tx.token_balances, found
        self.decimals = _NATIVE_DECIMALS.copy()
        self.followed = True
        """Whether every change to a token balance is known."""
        self.needs_replay = False
        """Whether it has a transfer that only `Replay` describes."""
        self._entries = self._balances.pre_token_balances[:]
        self._before = {entry.account_index: entry for entry in self._entries}
        self._accounts: dict[int, TokenAccount] = {}
        # Each side comes with the position of its owner at the time.
        self._moves: list[tuple[Transfer, TokenAccount, int, TokenAccount, int]] = []

    def _account(self, index: int) -> TokenAccount:
        if (account := self._accounts.get(index)) is None:
            if (entry := self._before.pop(index, None)) is None:
                account = TokenAccount(None, None, None)
            else:
                account = TokenAccount(
                    checked_address(entry.mint), checked_address(entry.owner), entry
                )
            self._accounts[index] = account
        return account

    def open(self, index: int, mint: int, owner: bytes) -> None:
        self._before.pop(index, None)
        self._accounts[index] = TokenAccount(
            address(self.keys[mint]), address(owner), None, opened=True
        )

    def confirm(self, index: int, mint: int, owner: int) -> None:
        self._account(index).learn(address(self.keys[mint]), address(self.keys[owner]))

    def hand_over(self, index: int, old_owner: int, new_owner: bytes) -> None:
        account = self._account(index)
        account.learn(None, address(self.keys[old_owner]))
        account.owners.append(address(new_owner))

    def supply(self, index: int, mint: int, amount: int) -> None:
        account = self._account(index)
        account.learn(address(self.keys[mint]), None)
        account.minted += amount

    def close(self, index: int, destination: int) -> None:
        self._account(index).closed = True
        del self._accounts[index]

    def sync(self, index: int) -> None:
        """A native account's amount catches up with its lamports."""

    def other(self, accounts: Sequence[int], data: bytes) -> None:
        """Any instruction that has no method here."""
        tag = data[:2]
        if tag in p.UNFOLLOWED:
            self.followed = False
        elif tag in p.CONFIDENTIAL or data[0] in (p.UNWRAP_LAMPORTS, p.WITHDRAW_EXCESS_LAMPORTS):
            self.needs_replay = True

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
        keys = self.keys
        sender, receiver = self._account(source), self._account(destination)
        if mint is not None:
            sender.mint = receiver.mint = name = address(keys[mint])
            self.decimals[name] = decimals
        if sender is receiver:  # nothing moves, so no fee is taken
            received = amount
        move = Transfer(address(keys[source]), address(keys[destination]), amount, received, rest)
        move.token_2022 = token_2022
        self._found.append(move)
        self._moves.append(
            (move, sender, len(sender.owners) - 1, receiver, len(receiver.owners) - 1)
        )

    def settle(self) -> None:
        """Most transactions are told in full without their closing balances."""
        if not self._describe():
            self._settle_in_full()

    def _settle_in_full(self) -> None:
        self._read_the_rest()
        self._spread_mints()
        self._derive_fees()
        self._describe()

    def _describe(self) -> bool:
        """Fills the transfers in, and says whether nothing is left unknown."""
        whole, known = True, self.decimals
        for move, sender, sent_by, receiver, taken_by in self._moves:
            move.mint = mint = sender.mint or receiver.mint or UNKNOWN_MINT
            if mint not in known and (entry := sender.before or receiver.before):
                self._note_decimals(entry)
            move.decimals = known.get(mint)
            move.source_owner = sender.owners[sent_by]
            move.destination_owner = receiver.owners[taken_by]
            if None in (move.decimals, move.received, move.source_owner, move.destination_owner):
                whole = False
        return whole

    def _note_decimals(self, entry: TokenBalance) -> None:
        if (decimals := entry.ui_token_amount.decimals) > 255:
            raise Undecodable(f"a token balance has {decimals} decimals")
        if mint := entry.mint:
            self.decimals.setdefault(mint, decimals)

    def _read_the_rest(self) -> None:
        for entry in self._entries:
            self._note_decimals(entry)
        for entry in self._balances.post_token_balances[:]:
            self._note_decimals(entry)
            if account := self._accounts.get(entry.account_index):
                account.learn(checked_address(entry.mint), checked_address(entry.owner))
                account.after = entry

    def _spread_mints(self) -> None:
        """Both sides of a transfer hold one mint."""
        peers: dict[TokenAccount, list[TokenAccount]] = {}
        for _, sender, _, receiver, _ in self._moves:
            peers.setdefault(sender, []).append(receiver)
            peers.setdefault(receiver, []).append(sender)
        known = [account for account in peers if account.mint]
        for account in known:
            for peer in peers[account]:
                if not peer.mint:
                    peer.mint = account.mint
                    known.append(peer)

    def _derive_fees(self) -> None:
        """What an account is short of was withheld from the transfers that state no fee."""
        unstated: dict[TokenAccount, list[Transfer]] = {}
        gross: dict[TokenAccount, int] = {}
        for move, sender, _, receiver, _ in self._moves:
            if receiver.mint in p.NATIVE_MINTS or not move.amount:
                move.received = move.amount
            if (arrived := move.received) is None:
                unstated.setdefault(receiver, []).append(move)
                arrived = move.amount
            gross[sender] = gross.get(sender, 0) - move.amount
            gross[receiver] = gross.get(receiver, 0) + arrived
        for account, moves in unstated.items():
            if not self.followed or (change := account.change()) is None:
                continue
            fee = gross[account] + account.minted - change
            if fee == 0 or (len(moves) == 1 and 0 < fee <= moves[0].amount):
                for move in moves:
                    move.received = move.amount - fee


def checked_address(text: str | None) -> str | None:
    """Old blocks name no owner."""
    return text if text and key_of(text) else None


def held(entry: TokenBalance | None, empty: bool) -> int | None:
    if entry is None:
        return 0 if empty else None
    text = entry.ui_token_amount.amount
    # Old blocks leave the amount empty.
    return int(text) if text.isdecimal() and len(text) <= 20 else None


def read_instruction(tokens: TokenTracker, program: bytes, instruction: Instruction) -> None:
    """Tells the tracker of one instruction of Token, Token-2022 or the associated token program."""
    if program != p.ASSOCIATED_TOKEN:
        _token(tokens, program == p.TOKEN_2022, instruction.accounts, instruction.data)
    elif instruction.data[:1] in p.CREATE_ASSOCIATED:
        accounts = instruction.accounts
        tokens.confirm(accounts[1], mint=accounts[3], owner=accounts[2])


def _token(tokens: TokenTracker, token_2022: bool, accounts: Sequence[int], data: bytes) -> None:
    tag = data[0]
    if tag == p.TRANSFER:  # which a mint with a fee refuses
        (amount,) = U64(data, 1)
        tokens.transfer(token_2022, accounts[0], accounts[1], accounts[2:], amount, amount)
    elif tag == p.TRANSFER_CHECKED:
        amount, decimals = _CHECKED(data)
        received = None if token_2022 else amount
        tokens.transfer(
            token_2022,
            accounts[0],
            accounts[2],
            accounts[3:],
            amount,
            received,
            accounts[1],
            decimals,
        )
    elif tag == p.CLOSE_ACCOUNT:
        tokens.close(accounts[0], accounts[1] if len(accounts) > 1 else accounts[0])
    elif tag == p.SYNC_NATIVE:
        tokens.sync(accounts[0])
    elif tag in (p.INITIALIZE_ACCOUNT_3, p.INITIALIZE_ACCOUNT_2):
        tokens.open(accounts[0], accounts[1], data[1:33])
    elif tag == p.INITIALIZE_ACCOUNT:
        tokens.open(accounts[0], accounts[1], tokens.keys[accounts[2]])
    elif tag in (p.INITIALIZE_MINT, p.INITIALIZE_MINT_2):
        tokens.decimals[address(tokens.keys[accounts[0]])] = data[1]
    elif tag in (p.MINT_TO, p.MINT_TO_CHECKED):
        tokens.supply(accounts[1], accounts[0], U64(data, 1)[0])
    elif tag in (p.BURN, p.BURN_CHECKED):
        tokens.supply(accounts[0], accounts[1], -U64(data, 1)[0])
    elif tag == p.BATCH:
        _batch(tokens, token_2022, accounts, data)
    elif data[:3] == p.SET_OWNER:
        tokens.hand_over(accounts[0], accounts[1], data[3:35])
    elif token_2022 and data[:2] == p.TRANSFER_WITH_FEE:
        amount, decimals, fee = _WITH_FEE(data)
        if fee > amount:
            raise Undecodable(f"a transfer of {amount} states a fee of {fee}")
        tokens.transfer(
            True,
            accounts[0],
            accounts[2],
            accounts[3:],
            amount,
            amount - fee,
            accounts[1],
            decimals,
        )
    else:
        tokens.other(accounts, data)


def _batch(tokens: TokenTracker, token_2022: bool, accounts: Sequence[int], data: bytes) -> None:
    """Repeated (account count, data length, data), over the accounts in order."""
    at, taken = 1, 0
    while at < len(data):
        count, size = data[at], data[at + 1]
        part = data[at + 2 : at + 2 + size]
        if len(part) < size or part[0] == p.BATCH:
            raise Undecodable("a Batch is cut short, or holds another")
        _token(tokens, token_2022, accounts[taken : taken + count], part)
        at, taken = at + 2 + size, taken + count
