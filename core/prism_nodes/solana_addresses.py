"""Asks a Solana node by address."""

from collections.abc import AsyncIterator
from typing import Any

import msgspec

from prism_decode.solana.programs import TOKEN, TOKEN_2022
from prism_decode.solana.transaction import address
from prism_nodes.errors import SourceError, is_refusal
from prism_nodes.rpc import Rpc
from prism_nodes.solana_json import OPTIONS

_PAGE = 1000
_NULL = msgspec.Raw(b"null")


class Mention(msgspec.Struct):
    signature: str
    slot: int


class _Account(msgspec.Struct):
    pubkey: str


class _Accounts(msgspec.Struct):
    value: list[_Account]


class _Signatures(msgspec.Struct):
    signatures: list[str]


class SolanaAddresses:
    def __init__(self, rpc: Rpc, reached: int, commitment: str = "finalized") -> None:
        """A node that has not come to `reached` then refuses, where it would say too little."""
        self._rpc, self._commitment = rpc, {"commitment": commitment}
        self._context: dict[str, Any] = self._commitment | {"minContextSlot": reached}

    async def first_block(self) -> int:
        try:
            return await self._rpc.call("getFirstAvailableBlock", [], int)
        except SourceError as error:
            if not is_refusal(error):
                raise
            return 0

    async def token_accounts(self, owner: str) -> list[str]:
        """Those that are open now."""
        options = self._context | {"encoding": "base64", "dataSlice": {"offset": 0, "length": 0}}
        found = []
        for program in (TOKEN, TOKEN_2022):
            params = [owner, {"programId": address(program)}, options]
            accounts = await self._rpc.call("getTokenAccountsByOwner", params, _Accounts)
            found += [account.pubkey for account in accounts.value]
        return found

    async def page(self, account: str, before: str | None = None) -> list[Mention]:
        """Transactions that list the account, newest first."""
        options = self._context | {"limit": _PAGE} | ({"before": before} if before else {})
        return await self._rpc.call("getSignaturesForAddress", [account, options], list[Mention])

    async def mentions(self, account: str) -> AsyncIterator[Mention]:
        """Only an empty page ends them: a provider may give fewer than it was asked for."""
        before = None
        while page := await self.page(account, before):
            if page[-1].signature == before:
                raise SourceError("getSignaturesForAddress ignores `before`")
            for mention in page:
                yield mention
            before = page[-1].signature

    async def transaction(self, signature: str) -> bytes | None:
        """In the form of an element of getBlock's `transactions`."""
        options = {name: OPTIONS[name] for name in ("encoding", "maxSupportedTransactionVersion")}
        result = await self._rpc.call(
            "getTransaction", [signature, options | self._commitment], msgspec.Raw
        )
        return None if result == _NULL else bytes(result)

    async def signatures(self, slot: int) -> list[str]:
        options = (
            OPTIONS | self._commitment | {"transactionDetails": "signatures", "rewards": False}
        )
        return (await self._rpc.call("getBlock", [slot, options], _Signatures)).signatures
