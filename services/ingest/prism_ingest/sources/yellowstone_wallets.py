"""FOLLOW=wallets over Yellowstone: one filtered subscription, which is updated in place."""

import logging
from contextlib import aclosing, suppress
from dataclasses import replace

from prism_core.pb.geyser_pb2 import SubscribeRequest
from prism_ingest.events import Counting, LateTransaction, Missing, Stream
from prism_ingest.sources.grpc_call import Server
from prism_ingest.sources.yellowstone import Compresses, Ended, Subscription
from prism_ingest.sources.yellowstone_filters import Filters
from prism_ingest.sources.yellowstone_matches import Matched, Matches
from prism_ingest.sources.yellowstone_token_accounts import TokenAccounts
from prism_ingest.sources.yellowstone_versions import Lost, Versions
from prism_ingest.tracker import Tracker
from prism_ingest.wanted import Wanted, Wants
from prism_nodes.block import SourceBlock, Unavailable
from prism_nodes.errors import SourceError
from prism_nodes.pool import Pool
from prism_nodes.solana import SolanaNode
from prism_runtime.logs import public_url

NOT_COVERED = "the stream's filter did not cover all of this block; being fetched"
_TOO_OLD = "is too old to match token accounts by their owner"

log = logging.getLogger(__name__)


class YellowstoneWallets:
    def __init__(self, server: Server, wants: Wants, node: Pool[SolanaNode] | None) -> None:
        self._server, self._wants, self._node = server, wants, node
        self._filters, self._matches = Filters(), Matches()
        self._versions = Versions(0, frozenset())
        self._token_accounts: TokenAccounts | None = None
        self._replays, self._asked_for_replay = True, False

    async def stream(self, tracker: Tracker | None) -> Stream:
        """With no tracker, it is a trial of the server, whose blocks are not to be published."""
        self._replays = resumes = True
        # Not after a call that failed at once: a provider may have counted the probe against it.
        if self._filters.flowed:
            self._filters.forget()
        while True:
            self._asked_for_replay = False
            try:
                await self._examine()
                async with aclosing(self._subscribe(tracker, resumes)) as events:
                    async for event in events:
                        resumes |= isinstance(event, SourceBlock) and self._replays
                        yield event
            except Compresses:
                if self._server.gzip:
                    raise
                self._server = replace(self._server, gzip=True)
            except Ended as end:
                if not (end.is_about_replay and self._asked_for_replay):
                    self._filters.adapt(end, self._versions.is_accepted)
                    continue
                resumes, self._replays = False, "not supported" not in end.details
                if self._replays:
                    log.info("no replay, so joining at the tip: %s", end)
                else:
                    log.warning(
                        "the provider has no replay, so each wallet that is added costs a whole "
                        "block or two; set grpc.replay_stored_slots to 150 in its config.json"
                    )
            finally:
                if self._token_accounts:
                    self._token_accounts.stop()

    async def _examine(self) -> None:
        server = public_url(self._server.url)
        if await self._filters.matches_owners(self._server):
            self._token_accounts = None
        elif not self._node:
            self._filters.forget()
            advice = "set RPC_HTTP_ENDPOINT, where Prism can list them, or FOLLOW=chain"
            raise SourceError(f"{server} {_TOO_OLD}; {advice}")
        elif not self._token_accounts:
            log.warning("%s %s, so they are listed over RPC", server, _TOO_OLD)
            self._token_accounts = TokenAccounts(self._node)

    async def _subscribe(self, tracker: Tracker | None, resumes: bool) -> Stream:
        wanted, found = await self._wants.current(), self._found()
        versions = self._versions = Versions(wanted.version, self._addresses(wanted))
        self._matches, sent = Matches(self._matches.patient), versions.latest
        from_slot = _resume_slot(tracker) if tracker and resumes else None
        request = await self._request(from_slot)
        subscription = Subscription(self._server, request, self._matches.take)
        begins_here = resumes and from_slot is None
        async with aclosing(subscription.events()) as events:
            async for event in events:
                if isinstance(event, LateTransaction) and self._token_accounts:
                    self._token_accounts.missed(wanted.wallets, event.header.height)
                if not isinstance(event, Matched):
                    yield event
                    if event is None:
                        yield Counting(works=True)  # no count is lacking: the proof is by address
                    continue
                self._filters.flowed = True
                if not tracker:
                    yield event.block
                    continue

                header, version = event.block.header, wanted.version
                if is_new := versions.is_new(header.height):
                    wanted = await self._wants.current()
                listed = await self._follow_token_accounts(wanted, event)
                if wanted.version != version or (listed and found != self._found()):
                    found, since = self._found(), None if is_new else header.height
                    versions.require(wanted.version, self._addresses(wanted), since)
                if begins_here and not event.is_whole:  # or a new store would begin a block later
                    versions.renew(versions.latest.addresses)
                begins_here = False

                results = versions.judge(event, listed)
                if versions.latest is not sent:
                    sent = versions.latest
                    again = versions.replay_from(header.parent) if self._replays else None
                    subscription.send(await self._request(again))
                for result in results:
                    if isinstance(result, Lost):
                        if self._token_accounts:
                            self._token_accounts.missed(wanted.wallets - result.seen, result.slot)
                        if result.slot > tracker.head:
                            yield await self._instead(result.slot, whole=not listed)
                    elif header.height not in tracker.gaps:  # a filter may be what failed there
                        yield result

    async def _request(self, from_slot: int | None) -> SubscribeRequest:
        latest, self._asked_for_replay = self._versions.latest, from_slot is not None
        return await self._filters.request(self._server, latest.number, latest.addresses, from_slot)

    def _found(self) -> int:
        return self._token_accounts.found if self._token_accounts else 0

    def _addresses(self, wanted: Wanted) -> frozenset[str]:
        owned = self._token_accounts.of(wanted.wallets) if self._token_accounts else ()
        return wanted.addresses.union(owned)

    async def _follow_token_accounts(self, wanted: Wanted, matched: Matched) -> bool:
        accounts = self._token_accounts
        return not accounts or await accounts.follow(wanted.wallets, matched)

    async def _instead(self, slot: int, whole: bool) -> SourceBlock | Missing:
        """During a long listing, gaps alone would pass for a stream that has stalled."""
        if whole and self._node:
            with suppress(SourceError, Unavailable):
                return await self._node.block(slot)
        return Missing(slot, NOT_COVERED)


def _resume_slot(tracker: Tracker) -> int | None:
    """A block early, since nothing shows that a call's first block is whole."""
    if tracker.links:
        return max(tracker.links)
    return None if tracker.start is None else max(tracker.head, 0)
