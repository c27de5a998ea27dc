"""The watched wallets' token accounts, for a server that cannot match them by their owners.

RPC lists those that exist. A transaction that opens an associated account names the wallet, so
the stream shows it. Any other is found when its wallet's turn comes to be listed again.
"""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

import msgspec

from prism_core.pb.geyser_pb2 import TransactionUpdate
from prism_decode.solana.transaction import address
from prism_ingest.sources.yellowstone_matches import Matched
from prism_nodes.block import Unavailable
from prism_nodes.errors import RpcError, SourceError
from prism_nodes.pool import Pool
from prism_nodes.rpc import parse
from prism_nodes.solana import SolanaNode
from prism_nodes.solana_balances import TOKEN_PROGRAMS

PATIENCE_SECONDS = 3
"""For which blocks wait for a listing. A long list takes more, and the stream must not stall."""
ROUND_SECONDS, TURN_SECONDS = 60.0, 5.0  # the least for listing all again, and for each

_AT_ONCE = 50  # wallets
_BEHIND = -32016


class _Context(msgspec.Struct):
    slot: int


class _Account(msgspec.Struct):
    pubkey: str


class _Listing(msgspec.Struct):
    context: _Context
    value: list[_Account]


class TokenAccounts:
    def __init__(self, node: Pool[SolanaNode]) -> None:
        self._node = node
        self._wallets: frozenset[str] = frozenset()
        self._owned: dict[str, set[str]] = {}
        self._listed: dict[str, int] = {}  # at which slot, longest ago first
        self._due: dict[str, int] = {}  # at which slot or later
        self._newest = -1
        self._task: asyncio.Task[None] | None = None
        self._waits_until = self._listed_at = 0.0
        self.found = 0
        """It rises with each account."""

    def of(self, wallets: frozenset[str]) -> Iterable[str]:
        return (account for wallet in wallets for account in self._owned.get(wallet, ()))

    async def follow(self, wallets: frozenset[str], matched: Matched) -> bool:
        """Whether their accounts are known, as of this block. Raises SourceError."""
        header = matched.block.header
        if wallets is not self._wallets:
            for wallet in self._wallets - wallets:
                for held in self._owned, self._listed, self._due:
                    held.pop(wallet, None)
            self.missed(wallets - self._wallets, header.parent)
            self._wallets = wallets
        if (unseen := header.height if matched.began is None else header.parent) > self._newest:
            self.missed(wallets, unseen)
        self._newest = max(self._newest, header.height)
        for _, data in matched.block.transactions:
            self._learn(data)
        return await self._listing()

    def missed(self, wallets: Iterable[str], slot: int) -> None:
        """The stream did not show what these did up to this slot."""
        for wallet in wallets:
            if self._listed.get(wallet, -1) < slot:
                self._due[wallet] = max(slot, self._due.get(wallet, 0))

    def stop(self) -> None:
        if self._task and not self._task.cancel():
            self._task.exception()  # the next connection tries again
        self._task = None

    def _learn(self, data: bytes) -> None:
        info = TransactionUpdate.FromString(data).body.info
        meta, static = info.meta, info.transaction.message.account_keys
        keys = [*static, *meta.loaded_writable_addresses, *meta.loaded_readonly_addresses]
        for held in (*meta.pre_token_balances, *meta.post_token_balances):
            if held.owner in self._wallets and held.account_index < len(keys):
                self._add(held.owner, address(keys[held.account_index]))

    def _add(self, wallet: str, account: str) -> None:
        if account not in (owned := self._owned.setdefault(wallet, set())):
            owned.add(account)
            self.found += 1

    async def _listing(self) -> bool:
        while True:
            if self._task and self._task.done():
                task, self._task = self._task, None
                task.result()
            now, pause = time.monotonic(), ROUND_SECONDS / (len(self._wallets) or 1)
            if not self._task and (self._due or now > self._listed_at + max(pause, TURN_SECONDS)):
                self._waits_until = now + PATIENCE_SECONDS
                self._task = asyncio.create_task(
                    self._list_due() if self._due else self._list_one()
                )
            if not (self._due and self._task) or now >= self._waits_until:
                return not self._due
            await asyncio.wait([self._task], timeout=self._waits_until - now)

    async def _list_due(self) -> None:
        while wallets := list(islice(self._due, _AT_ONCE)):
            try:
                await self._list(wallets, max(self._due[wallet] for wallet in wallets))
            except Unavailable:
                await asyncio.sleep(0.1)
            except SourceError as error:
                raise SourceError(
                    "the gRPC server is too old to match token accounts by their owner, "
                    f"and getTokenAccountsByOwner failed: {error}"
                ) from error

    async def _list_one(self) -> None:
        with suppress(SourceError, Unavailable):
            await self._list(list(islice(self._listed, 1)), 0)

    async def _list(self, wallets: Sequence[str], slot: int) -> None:
        self._listed_at = time.monotonic()
        listings = await self._node.ask(partial(_ask, wallets, slot))
        for wallet, *both in zip(wallets, listings[::2], listings[1::2], strict=True):
            if wallet in self._wallets:
                for account in (each.pubkey for listing in both for each in listing.value):
                    self._add(wallet, account)
                self._listed.pop(wallet, None)
                at = self._listed[wallet] = max(slot, min(each.context.slot for each in both))
                if self._due.get(wallet, 0) <= at:
                    self._due.pop(wallet, None)


async def _ask(wallets: Sequence[str], slot: int, node: SolanaNode) -> list[_Listing]:
    options = {
        "commitment": "confirmed",
        "minContextSlot": slot,
        "encoding": "base64",
        "dataSlice": {"offset": 0, "length": 0},
    }
    programs = [{"programId": program} for program in TOKEN_PROGRAMS]
    each = [[wallet, program, options] for wallet in wallets for program in programs]
    try:
        replies = await node.rpc.batch("getTokenAccountsByOwner", each)
    except RpcError as error:
        if error.code == _BEHIND:
            raise Unavailable(str(error)) from error
        raise
    return [parse(reply, _Listing) for reply in replies]
