"""Accounts' balances on Solana. A node answers only for the slot that it is at, and names it."""

from collections.abc import Sequence
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import msgspec

from prism_decode.solana.programs import TOKEN, TOKEN_2022
from prism_decode.solana.transaction import address
from prism_nodes.errors import SourceError
from prism_nodes.rpc import Rpc

MOST_IN_A_CALL = 100
BEHIND = -32016
"""The error of a node that has not reached `minContextSlot`."""
TOKEN_PROGRAMS = (address(TOKEN), address(TOKEN_2022))

_ACCOUNT_BYTES, _IS_ACCOUNT, _MULTISIG_BYTES = 165, 2, 355

T = TypeVar("T")


class _Context(msgspec.Struct):
    slot: int


class _Reply(msgspec.Struct, Generic[T]):
    context: _Context
    value: list[T]


class _Account(msgspec.Struct):
    lamports: int
    owner: str
    data: tuple[bytes, str]
    space: int = 0


class _Amount(msgspec.Struct):
    amount: Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,20}\Z")]
    decimals: int


class _Info(msgspec.Struct, rename="camel"):
    mint: str
    token_amount: _Amount


class _Parsed(msgspec.Struct):
    info: _Info


class _Data(msgspec.Struct):
    parsed: _Parsed


class _ParsedAccount(msgspec.Struct):
    data: _Data


class _Listed(msgspec.Struct):
    pubkey: str
    account: _ParsedAccount


class Tokens(NamedTuple):
    mint: str
    owner: str
    amount: int
    decimals: int | None = None


class Held(NamedTuple):
    lamports: int
    tokens: Tokens | None
    """If it is a token account."""


def _options(final: bool, reached: int) -> dict[str, Any]:
    """A node that has not come as far as `reached` refuses."""
    return {"commitment": "finalized" if final else "confirmed", "minContextSlot": reached}


async def read_accounts(
    rpc: Rpc, accounts: Sequence[str], final: bool, reached: int
) -> tuple[int, list[Held]]:
    """The slot, and what each holds after it."""
    start = {"encoding": "base64", "dataSlice": {"offset": 0, "length": _ACCOUNT_BYTES + 1}}
    params = [accounts, _options(final, reached) | start]
    reply = await rpc.call("getMultipleAccounts", params, _Reply[_Account | None])
    if len(reply.value) != len(accounts):
        raise SourceError(f"{len(reply.value)} accounts came for {len(accounts)} addresses")
    held = [Held(each.lamports, _tokens(each)) if each else Held(0, None) for each in reply.value]
    return reply.context.slot, held


def _tokens(account: _Account) -> Tokens | None:
    data = account.data[0]
    extended = data[_ACCOUNT_BYTES:] == bytes([_IS_ACCOUNT]) and account.space != _MULTISIG_BYTES
    if account.owner not in TOKEN_PROGRAMS or not (len(data) == _ACCOUNT_BYTES or extended):
        return None
    return Tokens(address(data[:32]), address(data[32:64]), int.from_bytes(data[64:72], "little"))


async def list_token_accounts(
    rpc: Rpc, owner: str, program: str, reached: int
) -> tuple[int, dict[str, Tokens]]:
    """A final slot, and by address the wallet's accounts of that program after it."""
    options = _options(True, reached) | {"encoding": "jsonParsed"}
    params = [owner, {"programId": program}, options]
    reply = await rpc.call("getTokenAccountsByOwner", params, _Reply[_Listed])
    infos = {each.pubkey: each.account.data.parsed.info for each in reply.value}
    return reply.context.slot, {
        account: Tokens(info.mint, owner, int(info.token_amount.amount), info.token_amount.decimals)
        for account, info in infos.items()
    }
