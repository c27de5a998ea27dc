"""Puts a set of addresses into the filters that one Yellowstone server knows and allows."""

import asyncio
import re
from contextlib import aclosing
from typing import cast

from prism_core.pb import geyser_pb2 as pb
from prism_decode.solana.programs import SYSTEM, TOKEN, VOTE
from prism_decode.solana.transaction import address
from prism_ingest.sources.grpc_call import Server
from prism_ingest.sources.yellowstone import Ended, Subscription
from prism_ingest.sources.yellowstone_cuckoo import Cuckoo
from prism_nodes.errors import SourceError

LONGEST_LIST = 20_000
"""A longer one goes as a cuckoo filter, whose false matches cost bytes too. This is 1 MB."""

# Listed beside a cuckoo filter. A server that ignores that would otherwise send the whole chain.
_NOBODY = address(b"Prism asks for no other accounts")
_BUSY = frozenset(map(address, (SYSTEM, TOKEN, VOTE)))
_PROBED_BLOCKS = 4
_NO_MODE = cast(pb.TransactionFilter.TokenAccounts, 99)
_LARGEST_REQUEST = 4 << 20  # by default
_MOST_KEYS = re.compile(r"Max amount of Pubkeys reached, only (\d+)")
_TOO_MANY = "Max amount of filters"  # also said of a cuckoo filter's bytes
_LIMITS = "grpc.filter_limits.transactions"


class Filters:
    """A server ignores a field that it does not know, so each has to be shown to work."""

    def __init__(self) -> None:
        self._cuckoo = Cuckoo()
        self._count = self._size = 0  # of the last request: its addresses and its bytes
        self._packed = False
        self.forget()

    def forget(self) -> None:
        """The next connection may reach another version, or other limits."""
        self._owners: bool | None = None
        self._has_cuckoo: bool | None = None
        self._most: int | None = None
        self._causes: list[str] = []
        self.flowed = False

    async def matches_owners(self, server: Server) -> bool:
        """Only a server that knows `token_accounts` refuses a mode that does not exist."""
        if self._owners is None:
            wanted = pb.TransactionFilter(account_include=[_NOBODY], token_accounts=_NO_MODE)
            answer = await _probe(server, wanted, blocks=1, ping=True)
            self._owners = "invalid token_accounts mode" in answer
        return self._owners

    async def _takes_cuckoo(self, server: Server) -> bool:
        """Nothing in one is refused, so it has to bring a transaction."""
        if self._has_cuckoo is None:
            busy = await asyncio.to_thread(Cuckoo().holding, _BUSY)
            wanted = pb.TransactionFilter(account_include=[_NOBODY], cuckoo_account_include=busy)
            self._has_cuckoo = await _probe(server, wanted, _PROBED_BLOCKS) == "transaction"
        return self._has_cuckoo

    async def request(
        self, server: Server, number: int, addresses: frozenset[str], from_slot: int | None
    ) -> pb.SubscribeRequest:
        """Every filter's name starts with the number, and so tells which request it is of."""
        request = pb.SubscribeRequest(commitment=pb.CONFIRMED, from_slot=from_slot)
        request.slots[f"{number}"].filter_by_commitment = False
        request.blocks_meta.get_or_create(f"{number}")
        is_long = len(addresses) > min(self._most or LONGEST_LIST, LONGEST_LIST)
        self._packed = is_long and await self._takes_cuckoo(server)
        listed = [_NOBODY] if self._packed else list(addresses)
        step = self._most or len(listed) or 1
        # No address, no filter. Votes are not ruled out, since a withdrawal passes for one.
        for start in range(0, len(listed), step):
            wanted = request.transactions[f"{number}.{start // step}"]
            wanted.account_include.extend(listed[start : start + step])
            if self._owners:
                wanted.token_accounts = pb.TransactionFilter.ALL
            if self._packed:
                cuckoo = await asyncio.to_thread(self._cuckoo.holding, addresses)
                wanted.cuckoo_account_include.CopyFrom(cuckoo)
        self._count, self._size = len(addresses), request.ByteSize()
        return request

    def adapt(self, end: Ended, accepted: bool) -> None:
        """Returns if the last request can be put in another form, and else raises."""
        details, most = end.details, _MOST_KEYS.search(end.details)
        if most:
            self._causes.append(f"{_LIMITS}.account_include_max is {most[1]}")
            if self._most is None and int(most[1]):
                self._most = int(most[1])
                return
        elif _TOO_MANY in details and self._packed:
            self._causes.append(f"the cuckoo filter is over {_LIMITS}.cuckoo_max_size")
            self._has_cuckoo = False
            return
        elif _TOO_MANY in details and self._most:
            self._causes.append(f"{-(-self._count // self._most):,} filters are over {_LIMITS}.max")
        elif "in filters is not allowed" in details:
            self._causes.append(f"that address is in {_LIMITS}.account_include_reject")
        elif self._size > _LARGEST_REQUEST and not (accepted or details):  # it gives no reason
            limit = "grpc.max_decoding_message_size, which is 4 MiB by default"
            self._causes.append(f"its {self._size:,} bytes may be over {limit}")
        elif not end.is_about_filter:
            raise end
        causes, said = ", and ".join(self._causes), str(end).removesuffix(f"; {end.remedy}")
        self.forget()
        reason = f"{said}; in the server's config.json, {causes}" if causes else end
        raise SourceError(
            f"the filter of {self._count:,} addresses is refused: {reason}; "
            "change that, or the watch list, or set FOLLOW=chain"
        ) from end


async def _probe(
    server: Server, wanted: pb.TransactionFilter, blocks: int, ping: bool = False
) -> str:
    """The words of the filter's refusal, or else the kind of update that ended the wait."""
    request = pb.SubscribeRequest(
        commitment=pb.CONFIRMED, transactions={"probe": wanted}, blocks_meta={"probe": pb.Empty()}
    )
    subscription = Subscription[str](server, request, lambda kind, *_: [kind])
    try:
        async with aclosing(subscription.events()) as kinds:
            while True:
                kind = await anext(kinds)
                blocks -= kind == "block_meta"
                if kind is None and ping:  # requests are answered in order
                    subscription.send(pb.SubscribeRequest(ping=pb.Ping(id=1)))
                elif kind == "transaction" or (kind == "pong" and ping) or not blocks:
                    return str(kind)
    except Ended as end:
        if not end.is_about_filter:
            raise
        return end.details
