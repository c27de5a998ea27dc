"""Several nodes of one chain as one: each question goes to the most preferred that is fit."""

import asyncio
from bisect import insort
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from prism_core.errors import FatalError
from prism_nodes.block import Skipped, SourceBlock, Unavailable
from prism_nodes.errors import RateLimited, SourceError
from prism_nodes.evm import EvmNode
from prism_nodes.provider_health import ProviderHealth, Trouble
from prism_nodes.solana import SolanaNode

N = TypeVar("N", SolanaNode, EvmNode)
T = TypeVar("T")


@dataclass(eq=False)
class Provider(Generic[N]):
    node: N
    health: ProviderHealth
    place: int
    genesis: str | None = None
    """None until it has told. Empty if it does not tell."""
    finalized: int | None = None
    calls: set[asyncio.Timeout] = field(default_factory=set)

    def fail(self, error: SourceError) -> None:
        self.health.fail("rate limited" if isinstance(error, RateLimited) else "down", error)


class Pool(Generic[N]):
    """With more than one provider, a `Survey` must run beside it, to tell which are fit."""

    def __init__(self, chain_id: int, providers: Sequence[Provider[N]]) -> None:
        self.chain_id = chain_id
        self.providers: list[Provider[N]] = []
        self.expected = ""
        """The genesis hash of the cluster that they have to be on, once that is known."""
        for provider in providers:
            self.add(provider)

    def add(self, provider: Provider[N]) -> None:
        self.providers = self.providers.copy()  # a question may be going through the old list
        insort(self.providers, provider, key=lambda each: each.place)
        provider.node.rpc.pace.can_leave = lambda: bool(self._rivals(provider))
        if isinstance(provider.node, EvmNode):
            provider.node.peers = lambda: self._rivals(provider)

    def _rivals(self, provider: Provider[N]) -> list[N]:
        return [p.node for p in self.in_order() if p is not provider and not p.health.trouble]

    def in_order(self) -> list[Provider[N]]:
        """Those that may be asked, the fit ones first."""
        if len(self.providers) == 1:
            return self.providers
        ours = (p for p in self.providers if p.genesis in ("", self.expected))
        ranks: dict[Trouble | None, int] = {None: 0, "lagging": 1}
        return sorted(ours, key=lambda p: ranks.get(p.health.trouble, 2))

    def leave(self, provider: Provider[N]) -> None:
        """Ends the calls that wait on it, if another can take them."""
        if self._rivals(provider):
            for call in provider.calls:
                if not call.expired():
                    call.reschedule(0)

    async def ask(self, question: Callable[[N], Awaitable[T]]) -> T:
        """What one lacks is asked of the next. One that is away is asked only as a last resort."""
        lacking: list[Unavailable] = []
        failure: SourceError | None = None
        for provider in self.in_order():
            if lacking and provider.health.trouble not in (None, "lagging"):
                break
            try:
                return await self._ask_one(provider, question)
            except Unavailable as reason:
                lacking.append(reason)
            except SourceError as error:
                failure = failure or error
        if lacking:
            raise next((reason for reason in lacking if isinstance(reason, Skipped)), lacking[0])
        raise failure or self._nobody()

    async def _ask_one(self, provider: Provider[N], question: Callable[[N], Awaitable[T]]) -> T:
        try:
            async with asyncio.timeout(None) as call:
                provider.calls.add(call)
                try:
                    answer = await question(provider.node)
                finally:
                    provider.calls.discard(call)
        except TimeoutError:
            raise SourceError(provider.health.reason) from None
        except SourceError as error:
            provider.fail(error)
            raise
        if len(self.providers) == 1 and provider.health.trouble != "lagging":
            provider.health.recover()
        return answer

    def _nobody(self) -> Exception:
        reasons = "; ".join(f"{p.health}: {p.health.reason}" for p in self.providers)
        if all(p.health.trouble == "refused" for p in self.providers):
            return FatalError(
                f"this store holds another cluster than every endpoint: {reasons}. Correct them, "
                "or use a new PRISM_HOME (on your own servers, a new TOPIC_PREFIX and DATABASE_URL)"
            )
        return SourceError(reasons)

    def expect(self, genesis: str) -> None:
        self.expected = genesis
        for provider in self.providers if len(self.providers) > 1 else ():
            if genesis and provider.genesis not in (None, "", genesis):
                reason = f"it is on another cluster: its genesis hash is {provider.genesis}"
                provider.health.fail("refused", f"{reason}, and not {genesis}")

    async def identify(self, provider: Provider[N]) -> str:
        if isinstance(provider.node, EvmNode):
            await provider.node.identify()
        provider.genesis = await provider.node.genesis()
        return provider.genesis

    async def genesis(self) -> str:
        async def ours(node: N) -> str:
            provider = next(p for p in self.providers if p.node is node)
            if len(self.providers) == 1:
                genesis = await self.identify(provider)
                self.expected = self.expected or genesis
                return genesis
            try:
                genesis = await self.identify(provider)
            except FatalError as error:
                provider.genesis = None
                provider.health.fail("refused", error)
            else:
                self.expect(self.expected or genesis)
                if genesis in ("", self.expected):
                    return genesis
            raise Unavailable

        while True:
            try:
                return await self.ask(ours)
            except Unavailable:  # that one is out of the order now
                continue

    async def tip(self) -> int:
        return await self.ask(lambda node: node.tip())

    async def finalized(self) -> int | None:
        """None only if no fit provider has the tag."""

        async def tagged(node: N) -> int:
            if (height := await node.finalized()) is None:
                raise Unavailable
            return height

        try:
            return await self.ask(tagged)
        except Unavailable:
            return None

    async def final_hash(self, height: int) -> str:
        return await self.ask(lambda node: node.final_hash(height))

    async def confirmed_hash(self, height: int) -> str:
        return await self.ask(lambda node: node.confirmed_hash(height))

    async def heights(self, first: int, last: int) -> Sequence[int]:
        """With several, all that any of them lists: the first may have cleaned some up."""
        listed = set(await self.ask(lambda node: node.heights(first, last)))
        for provider in self.in_order()[1:] if len(listed) <= last - first else ():
            if not provider.health.trouble:
                try:
                    listed.update(await self._ask_one(provider, lambda n: n.heights(first, last)))
                except SourceError:
                    continue
        return sorted(listed)

    async def block(self, height: int) -> SourceBlock:
        """A copy with a flaw serves only if nobody has a better one."""
        flawed: list[SourceBlock] = []

        async def whole(node: N) -> SourceBlock:
            if (block := await node.block(height)).flaw:
                flawed.append(block)
                raise Unavailable(block.flaw)
            return block

        try:
            return await self.ask(whole)
        except Unavailable:
            if flawed:
                return flawed[0]
            raise

    async def close(self) -> None:
        for provider in self.providers:
            await provider.node.close()
