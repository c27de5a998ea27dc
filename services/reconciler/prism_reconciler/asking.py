"""Turns a queue of holdings into one question for a node, and its answer into readings."""

import time
from collections.abc import Awaitable, Callable, Iterable, Sequence, Set
from itertools import islice
from typing import Any

from prism_core.chain import NATIVE
from prism_domain.ledger.entry import TOKEN_ACCOUNTS, Holding
from prism_nodes import evm_balances, solana_balances
from prism_nodes.block import Unavailable
from prism_nodes.errors import RpcError
from prism_nodes.evm import EvmNode
from prism_nodes.evm_balances import Asked, EvmBalances
from prism_nodes.solana_balances import TOKEN_PROGRAMS, list_token_accounts, read_accounts
from prism_reconciler.nodes import ANSWER_SECONDS, Nodes, Refused
from prism_reconciler.readings import Reading
from prism_reconciler.schedule import Queue
from prism_reconciler.stored import Block, Stored, blocks_at
from prism_runtime.postgres.connection import Connection

_MOST_SLOTS_BEHIND = 150
_INVALID_PARAMS = -32602
_REFUSAL_SECONDS = 600


class EvmAsking:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._balances: dict[EvmNode, EvmBalances] = {}

    async def read(
        self, holdings: Iterable[Holding], block: Block, patient: bool = False
    ) -> dict[Holding, Reading]:
        """As many of the first as one question takes."""
        balances = await self._nodes.ask(self._question(holdings, block), patient)
        return {holding: Reading(block, balance) for holding, balance in balances.items()}

    async def read_from_all(
        self, holdings: Iterable[Holding], block: Block
    ) -> Sequence[dict[Holding, int | None]]:
        """Of each provider that answers."""
        return await self._nodes.ask_all(self._question(holdings, block), False, ANSWER_SECONDS)

    def _question(
        self, holdings: Iterable[Holding], block: Block
    ) -> Callable[[EvmNode], Awaitable[dict[Holding, int | None]]]:
        first = list(islice(holdings, evm_balances.MOST_IN_A_CALL))
        asked = [Asked(wallet, None if asset == NATIVE else asset) for wallet, asset, _ in first]

        async def question(node: EvmNode) -> dict[Holding, int | None]:
            own = self._balances.setdefault(node, EvmBalances(node.rpc))
            return dict(zip(first, await own.after(block.hash, asked), strict=False))

        return question

    async def block(
        self, connection: Connection, chain_id: int, height: int, stored: Stored
    ) -> Block:
        """One that the tables lack, from a node that has a later one of theirs."""
        above = (
            stored.final if stored.final is not None and height <= stored.final else stored.through
        )
        later = blocks_at(connection, chain_id, [above]).get(above)

        async def question(node: EvmNode) -> Block:
            found = await node.confirmed_hash(height)
            if not later or height > above or await node.confirmed_hash(above) != later.hash:
                raise Unavailable("it does not show the stored chain up to that block")
            return Block(height, found, height - 1, below=later)

        return await self._nodes.ask(question)


class SolanaAsking:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes, self._most = nodes, solana_balances.MOST_IN_A_CALL
        self._refused_until: dict[str, float] = {}

    async def read(self, queue: Queue, final: bool, reached: int) -> dict[Holding, Reading]:
        """As many of the first as one question takes. One that was refused leaves the queue."""
        now = time.monotonic()
        self._refused_until = {key: at for key, at in self._refused_until.items() if at > now}
        for holding in [h for h in islice(queue, self._most) if h.account in self._refused_until]:
            del queue[holding]
        first = [h for h in islice(queue, self._most) if h.account not in self._refused_until]
        if not (accounts := list(dict.fromkeys(holding.account for holding in first))):
            return {}
        try:
            slot, held = await self._nodes.ask(
                lambda node: read_accounts(node.rpc, accounts, final, reached)
            )
        except Refused as refusal:
            if isinstance(cause := refusal.__cause__, RpcError) and cause.code == _INVALID_PARAMS:
                self._narrow(accounts)
            raise
        self._most = min(self._most + 1, solana_balances.MOST_IN_A_CALL)
        by_account, found = dict(zip(accounts, held, strict=True)), {}
        for holding in first:
            wallet, asset, account = holding
            lamports, tokens = by_account[account]
            ours = tokens if tokens and wallet in (tokens.owner, account) else None
            if asset == NATIVE:
                found[holding] = lamports
                if ours:  # the address on the list is itself a token account
                    found[Holding(wallet, ours.mint, account)] = ours.amount
            else:
                found[holding] = ours.amount if ours and ours.mint == asset else 0
        return {h: Reading(Block(slot), sum_, unfinalized=not final) for h, sum_ in found.items()}

    def _narrow(self, accounts: list[str]) -> None:
        """A provider may take fewer keys, or refuse one. Neither may hold the other wallets up."""
        self._most = len(accounts) // 2 or solana_balances.MOST_IN_A_CALL
        if len(accounts) == 1:
            self._refused_until[accounts[0]] = time.monotonic() + _REFUSAL_SECONDS

    async def list_tokens(
        self, wallet: str, funded: Set[str], reached: int
    ) -> dict[Holding, Reading]:
        """Each token account, and last the listing itself. It must have the `funded` accounts.

        A node whose index is broken lists nothing, so an empty list is the last resort.
        """
        empty: dict[Holding, Reading] = {}

        async def question(node: Any) -> dict[Holding, Reading]:
            found, slots = {}, []
            for program in TOKEN_PROGRAMS:
                slot, listed = await list_token_accounts(node.rpc, wallet, program, reached)
                slots.append(slot)
                for account, tokens in listed.items():
                    reading = Reading(Block(slot), tokens.amount, tokens.decimals)
                    found[Holding(wallet, tokens.mint, account)] = reading
            if not funded <= {holding.account for holding in found}:
                raise Unavailable("its list of a wallet's token accounts lacks one that has tokens")
            listing = {Holding(wallet, TOKEN_ACCOUNTS, wallet): Reading(Block(min(slots)), 0)}
            if not found:
                empty.update(listing)
                raise Unavailable("it lists no token account")
            return found | listing

        try:
            return await self._nodes.ask(question)
        except Refused:
            if not empty:
                raise
            return empty


def lowest_slot(stored: Stored) -> int:
    """A node below it is too far behind to be asked."""
    return max((stored.final or 0) - _MOST_SLOTS_BEHIND, 0)
