"""Finds the transactions of a Solana stride: by signatures, and then each on its own."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from prism_core.pb.pipeline_pb2 import RawBlock
from prism_decode.solana.token_accounts import token_accounts
from prism_ingest.sources.solana_notices import Notices
from prism_ingest.wanted import Wanted
from prism_nodes.block import Skipped, SourceBlock
from prism_nodes.node import ask_each
from prism_nodes.solana import SolanaNode
from prism_nodes.solana_addresses import SolanaAddresses

_MOST_SINGLY = 20  # transactions of one block


class SolanaSearch:
    def __init__(self, notices: Notices, concurrency: int) -> None:
        self._notices, self._concurrency = notices, concurrency
        self.known: frozenset[str] = frozenset()
        """The wallets and programs of which the notices hold all since the last block."""

    async def headers(self, node: SolanaNode, heights: Sequence[int]) -> list[RawBlock | None]:
        async def header(height: int) -> RawBlock | None:
            with suppress(Skipped):
                return await node.header(height)
            return None

        async def named(height: int) -> RawBlock | None:
            for slot in range(height + 1, heights[-1] + 1):
                if child := await header(slot):
                    is_parent = child.parent == height
                    return RawBlock(height=height, hash=child.parent_hash) if is_parent else None
            return await header(height)

        return await ask_each(named, heights, self._concurrency)

    async def find(
        self, node: SolanaNode, wanted: Wanted, base: RawBlock, top: RawBlock
    ) -> list[SourceBlock]:
        notices, index = self._notices, SolanaAddresses(node.rpc, top.height, "confirmed")
        slots = range(base.height + 1, top.height + 1)
        if wanted.addresses != self.known:
            await notices.watch(wanted)
            new = wanted.addresses - self.known
            await self._sweep(index, new & wanted.wallets, new, base.height)
            self.known = wanted.addresses
        moved = [(a, slot) for slot, own in notices.accounts.items() if slot in slots for a in own]
        listed = await self._list(index, {a for a, _ in moved} | notices.programs, base.height)
        # The index may trail the notice, or be broken.
        unlisted = {
            slot for a, slot in moved if notices.is_exact and slot not in listed[a].values()
        }

        async def block(slot: int) -> SourceBlock:
            signatures = set(notices.signatures.get(slot, ()))
            if slot in unlisted or len(signatures) > _MOST_SINGLY:
                return await node.block(slot)
            return await node.part(slot, signatures) if signatures else SourceBlock(top, [])

        found = {top.height, *unlisted, *(slot for slot in notices.signatures if slot in slots)}
        return await ask_each(block, sorted(found), self._concurrency)

    async def _list(
        self, index: SolanaAddresses, accounts: Iterable[str], after: int
    ) -> dict[str, dict[str, int]]:
        """Notes their transactions since that slot. Returns the slots by account and signature."""

        async def since(account: str) -> dict[str, int]:
            found = {}
            async for mention in index.mentions(account):
                if mention.slot <= after:
                    break
                found[mention.signature] = mention.slot
                self._notices.signatures[mention.slot].add(mention.signature)
            return found

        accounts = list(accounts)
        return dict(zip(accounts, await ask_each(since, accounts, self._concurrency), strict=True))

    async def _sweep(
        self, index: SolanaAddresses, wallets: frozenset[str], addresses: frozenset[str], after: int
    ) -> None:
        """In this order, a token account that closes meanwhile is open, or in a transaction."""

        async def shown_by(signature: str) -> set[str]:
            return token_accounts(await index.transaction(signature) or b"", wallets)

        are_open = await ask_each(index.token_accounts, wallets, self._concurrency)
        listed = await self._list(index, addresses, after)
        own = {signature for wallet in wallets for signature in listed[wallet]}
        shown = await ask_each(shown_by, own, self._concurrency)
        await self._list(index, set[str]().union(*are_open, *shown), after)
