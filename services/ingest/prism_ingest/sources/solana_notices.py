"""Learns which Solana accounts have moved: from subscriptions, or else by their balances."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain, count
from typing import Any

import msgspec
from websockets.asyncio.client import ClientConnection

from prism_ingest.wanted import Wanted
from prism_nodes.errors import NoSubscription, SourceError, is_refusal
from prism_nodes.following import SOLANA_POLL_SECONDS, SOLANA_STRIDE_SECONDS
from prism_nodes.node import ask_each
from prism_nodes.pool import Pool
from prism_nodes.rpc import parse, request
from prism_nodes.solana import SolanaNode
from prism_nodes.solana_addresses import SolanaAddresses
from prism_nodes.solana_balances import MOST_IN_A_CALL, TOKEN_PROGRAMS, Held, read_accounts

_ANSWER_SECONDS = 10
_SETTLING_SECONDS = 0.5  # for a slot's other notices
_CLOCK = "SysvarC1ock11111111111111111111111111111111"  # which changes in every slot
_OWNER_OFFSET = 32
_CONFIRMED = {"commitment": "confirmed"}


class Notices:
    """What is known to lie in the slots that are not published yet."""

    is_exact = False
    """An account is noticed in the very slot in which it changed."""

    def __init__(self) -> None:
        self.signatures = defaultdict[int, set[str]](set)
        self.accounts = defaultdict[int, set[str]](set)
        """Those that had changed by this slot, and whose transactions are still to be listed."""

        self._watched: Wanted | None = None

    async def watch(self, wanted: Wanted) -> None:
        """From now on. For a gap, which lies in the past, there is nothing to do."""

    @property
    def programs(self) -> frozenset[str]:
        """Listed in every stride, since no balance would show that a notice of theirs was lost."""
        return self._watched.programs if self._watched else frozenset()

    @property
    def newest(self) -> int | None:
        return max((*self.signatures, *self.accounts), default=None)

    def forget(self, through: int) -> None:
        for noticed in (self.signatures, self.accounts):
            for slot in [slot for slot in noticed if slot <= through]:
                del noticed[slot]


class _Value(msgspec.Struct):
    signature: str = ""
    pubkey: str = ""


class _Context(msgspec.Struct):
    slot: int


class _Notice(msgspec.Struct):
    context: _Context
    value: _Value


class _Params(msgspec.Struct):
    result: _Notice


class _Message(msgspec.Struct):
    id: int | None = None
    result: Any = None
    error: Any = None
    params: _Params | None = None


class Subscriptions(Notices):
    """A wallet has three: for the transactions that name it, and for each program's token accounts
    that it owns. So one that is opened for it needs no new subscription."""

    is_exact = True

    def __init__(self, socket: ClientConnection, pool: Pool[SolanaNode]) -> None:
        super().__init__()
        self._socket, self._pool, self._numbers = socket, pool, count(1)
        self._replies: dict[int, asyncio.Future[_Message]] = {}
        self._ids: dict[str, list[tuple[str, int]]] = {}
        self._heard = asyncio.Event()
        self._slot = 0
        """Of the clock's last notice. The socket's node may trail the one that is asked."""
        self._reading = asyncio.create_task(self._read())
        self._reading.add_done_callback(lambda _: self._heard.set())

    async def aclose(self) -> None:
        self._reading.cancel()
        await asyncio.gather(self._reading, return_exceptions=True)

    async def _read(self) -> None:
        while True:
            message = parse(await self._socket.recv(decode=False), _Message)
            if message.params:
                slot, value = message.params.result.context.slot, message.params.result.value
                if name := value.signature or value.pubkey:
                    (self.signatures if value.signature else self.accounts)[slot].add(name)
                else:
                    self._slot = slot
                self._heard.set()
            elif reply := self._replies.pop(message.id or 0, None):
                reply.set_result(message)

    async def _answer(self, reply: asyncio.Future[Any]) -> Any:
        either = [reply, self._reading]
        await asyncio.wait(either, timeout=_ANSWER_SECONDS, return_when="FIRST_COMPLETED")
        if self._reading.done():
            self._reading.result()
        if not reply.done():
            raise SourceError(f"the WebSocket did not answer in {_ANSWER_SECONDS} s")
        return reply.result()

    async def _ask(self, calls: list[tuple[str, list[Any]]]) -> list[_Message]:
        replies = []
        for method, params in calls:
            replies.append(self._replies.setdefault(n := next(self._numbers), asyncio.Future()))
            await self._socket.send(json.dumps(request(method, params, n)))
        return [await self._answer(reply) for reply in replies]

    async def watch(self, wanted: Wanted) -> None:
        if wanted is self._watched:
            return
        ours = wanted.addresses | {_CLOCK}
        gone = [each for name in self._ids.keys() - ours for each in self._ids.pop(name)]
        await self._ask([(f"{kind}Unsubscribe", [number]) for kind, number in gone])
        new: list[tuple[str, str, list[Any]]] = [
            (name, "account", [name, _CONFIRMED | {"encoding": "base64"}])
            if name == _CLOCK
            else (name, "logs", [{"mentions": [name]}, _CONFIRMED])
            for name in ours - self._ids.keys()
        ]
        for wallet in wanted.wallets - self._ids.keys():
            options = _CONFIRMED | {
                "encoding": "base64",
                "dataSlice": {"offset": 0, "length": 0},
                "filters": [{"memcmp": {"offset": _OWNER_OFFSET, "bytes": wallet}}],
            }
            new += [(wallet, "program", [program, options]) for program in TOKEN_PROGRAMS]
        replies = await self._ask([(f"{kind}Subscribe", params) for _, kind, params in new])
        if error := next((reply.error for reply in replies if reply.error), None):
            raise NoSubscription(f"it refuses a subscription: {str(error)[:200]}")
        for (name, kind, _), reply in zip(new, replies, strict=True):
            self._ids.setdefault(name, []).append((kind, reply.result))
        if new:  # a node keeps no logs of the slots that it ran before it was asked for them
            begun = await self._pool.ask(lambda node: node.tip("processed")) + 1
            await self._passes(lambda: self._slot > begun)
        self._watched = wanted

    async def next_slot(self, head: int) -> int:
        """Waits for a later one, up to which all has been noticed."""
        with suppress(TimeoutError):
            async with asyncio.timeout(SOLANA_STRIDE_SECONDS - _SETTLING_SECONDS):
                await self._until(lambda: (self.newest or 0) > head)
        await self._passes(lambda: max(self._slot, self.newest or 0) > head)
        slot = self.newest if (self.newest or 0) > head else self._slot
        await asyncio.sleep(_SETTLING_SECONDS)
        return slot or head

    async def _passes(self, slot: Callable[[], bool]) -> None:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await self._until(slot)
        except TimeoutError:
            raise SourceError(f"the WebSocket named no new slot in {_ANSWER_SECONDS} s") from None

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self._reading.done():
                self._reading.result()
            self._heard.clear()
            await self._heard.wait()


class Polling(Notices):
    """Each round also lists one wallet's token accounts. The reconciler finds a payment into a new
    one that this comes too late for."""

    def __init__(self, pool: Pool[SolanaNode], concurrency: int) -> None:
        super().__init__()
        self._pool, self._concurrency = pool, concurrency
        self._changed: set[str] = set()
        self._owned: dict[str, list[str]] = {}
        """By wallet, the one that was listed longest ago first."""
        self._held: dict[str, Held] = {}

    async def watch(self, wanted: Wanted) -> None:
        if wanted is self._watched:
            return
        self._owned = {w: accounts for w, accounts in self._owned.items() if w in wanted.wallets}
        await ask_each(self._list, wanted.wallets - self._owned.keys(), self._concurrency)
        self._held = await self._pool.ask(partial(self._read, 0)) | self._held
        self._watched = wanted

    async def next_slot(self, head: int) -> int:
        """A changed account is looked up in two rounds, since the index may trail the balance."""
        await asyncio.sleep(SOLANA_POLL_SECONDS)
        while (slot := await self._pool.tip()) <= head:  # noqa: ASYNC110
            await asyncio.sleep(SOLANA_POLL_SECONDS)
        await ask_each(self._list, list(self._owned)[:1], 1)
        held = await self._pool.ask(partial(self._read, slot))
        changed = {account for account in held if held[account] != self._held.get(account)}
        self.accounts[slot].update(changed, self._changed)
        self._held, self._changed = held, changed
        return slot

    async def _list(self, wallet: str) -> None:
        accounts = self._owned.get(wallet, [])
        try:
            accounts = await self._pool.ask(
                lambda node: SolanaAddresses(node.rpc, 0, "confirmed").token_accounts(wallet)
            )
        except SourceError as error:
            if not is_refusal(error):  # the status tells of that, once no range comes
                raise
        self._owned.pop(wallet, None)
        self._owned[wallet] = accounts

    async def _read(self, reached: int, node: SolanaNode) -> dict[str, Held]:
        async def read(some: list[str]) -> list[Held]:
            return (await read_accounts(node.rpc, some, False, reached))[1]

        accounts = list({*self._owned}.union(*self._owned.values()))
        parts = (
            accounts[at : at + MOST_IN_A_CALL] for at in range(0, len(accounts), MOST_IN_A_CALL)
        )
        found = await ask_each(read, parts, self._concurrency)
        return dict(zip(accounts, chain.from_iterable(found), strict=True))
