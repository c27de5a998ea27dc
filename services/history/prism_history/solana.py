"""Finds Solana wallets' blocks by address: their own, and their token accounts', open or closed."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from typing import Any

from prism_core.chain import SOLANA
from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import ENCODING_SOLANA_JSON, RawBlock
from prism_decode.solana.read_json import read_json
from prism_decode.solana.token_accounts import token_accounts
from prism_decode.solana.transaction import address
from prism_domain.store.blocks import decode_block
from prism_history.job import Batch, Impossible, Job, fetch_and_publish
from prism_nodes.block import SourceBlock
from prism_nodes.errors import RpcError
from prism_nodes.node import ask_each
from prism_nodes.solana import SolanaNode
from prism_nodes.solana_addresses import SolanaAddresses

_SAMPLED_BLOCKS = 6
_ARCHIVE = "set RPC_HTTP_ENDPOINT to an archive, and add the wallet with its start again"


class SolanaSearch:
    def __init__(self, job: Job, node: SolanaNode, top: int) -> None:
        self._job, self._node = job, node
        self._index = SolanaAddresses(node.rpc, top)
        self._deep_enough = False
        empty = SourceBlock(RawBlock(encoding=ENCODING_SOLANA_JSON), [])
        manifest: Any = decode_block(job.publisher.control.in_force(), empty)[-1][1]
        self._projections = list(manifest.projections)

    async def lowest(self, floor: int) -> tuple[int, str]:
        """How far down the node can go, and why no further."""
        first = await self._index.first_block()
        return max(floor, first), f"the node has no block before slot {first}; {_ARCHIVE}"

    async def search(self, batch: Batch, span: range, show: Callable[[float], None]) -> None:
        """Any block can reveal a token account that has later ones, so only the end is a proof."""
        wallets, unsearched = set(batch.wallets), set(batch.wallets)
        own: dict[int, set[str]] = defaultdict(set)  # the wallets' own signatures, by slot
        named: set[int] = set()

        async def add_open_accounts(wallet: str) -> None:
            unsearched.update(await self._index.token_accounts(wallet))

        async def list_slots(account: str) -> None:
            async for mention in self._index.mentions(account):
                if mention.slot < span.start:
                    self._deep_enough = True
                    break
                if mention.slot in span:
                    named.add(mention.slot)
                if account in wallets:
                    own[mention.slot].add(mention.signature)

        async def read_transaction(signature: str) -> None:
            if not (payload := await self._index.transaction(signature)):
                raise PrismError(f"the node lists transaction {signature}, and does not give it")
            unsearched.update(token_accounts(payload, wallets))

        # In this order, an account that closes meanwhile is in the one or in the other.
        await self._each(add_open_accounts, wallets)
        searched: set[str] = set()
        done: set[int] = set()
        while accounts := unsearched - searched:
            searched |= accounts
            await self._each(list_slots, accounts)
            await self._require_depth(span)
            done |= self._job.publisher.held(SOLANA, named - done, self._projections)
            async with aclosing(fetch_and_publish(self._job, self._node, named - done)) as blocks:
                async for block in blocks:
                    for _, payload in block.transactions:
                        unsearched.update(token_accounts(payload, wallets))
                    done.add(block.header.height)
                    own.pop(block.header.height, None)
                    show(len(done) / len(named))
            # Those in blocks that were not fetched: an account may have been closed after the span.
            await self._each(read_transaction, [s for slot in own.values() for s in slot])
            own.clear()
        await self._job.publisher.drain(SOLANA)
        self._job.prove(batch, span, named, self._projections, final=True)

    async def _each(self, ask: Callable[[str], Awaitable[None]], items: Iterable[str]) -> None:
        await ask_each(ask, items, self._job.settings.rpc_concurrency)

    async def _require_depth(self, span: range) -> None:
        """An index that does not reach back answers with silence, so a known entry is asked for."""
        if not (self._deep_enough or await index_reaches(self._node, self._index, span)):
            raise Impossible(
                f"the node's index of addresses does not reach slot {span.start}; {_ARCHIVE}"
            )
        self._deep_enough = True


async def index_reaches(node: SolanaNode, index: SolanaAddresses, span: range) -> bool:
    """Whether it lists a transaction of the span's first block."""
    sampled: list[tuple[int, list[str]]] = []
    slots = await node.heights(span.start, min(span.start + 1000, span[-1]))
    for slot in slots[:_SAMPLED_BLOCKS]:
        if len(sampled) < 2 and (signatures := await index.signatures(slot)):
            sampled.append((slot, signatures))
    if not sampled:  # only a chain without votes has blocks that are empty
        return True
    slot, signatures = sampled[0]
    if not (payload := await index.transaction(signatures[-1])):
        return False
    payer = address(read_json(payload).keys[0])
    # A validator signs in every slot, so the list is entered just above. Not all providers can.
    for before in [*(later[0] for _, later in sampled[1:]), None]:
        with suppress(RpcError):
            if any(found.slot <= slot for found in await index.page(payer, before)):
                return True
    return False
