"""The methods that give accounts, as they stand at the commitment asked."""

import struct
from base64 import b64encode
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Literal

import msgspec

from prism_dev.simulator.solana.accounts import Account, Tokens
from prism_dev.simulator.solana.addresses import TOKEN, key_bytes
from prism_dev.simulator.solana.customer import MINTS
from prism_dev.simulator.solana.methods import RpcError, Slot, read_key
from prism_dev.simulator.solana.node_state import NodeState
from prism_dev.simulator.solana.rpc_json import Json

_MAX_KEYS = 100
_SUPPLY = 2**64 - 1
_WRAPPED_SOL = "So11111111111111111111111111111111111111112"
_LAYOUT = struct.Struct("<32s32sQ36xBIQ44x")  # mint, owner, amount, state, and a native reserve


class _Slice(msgspec.Struct):
    offset: Slot
    length: Slot


class AccountConfig(msgspec.Struct, rename="camel"):
    commitment: Literal["processed", "confirmed", "finalized"] = "finalized"
    min_context_slot: int = 0
    encoding: Literal["base64", "jsonParsed"] = "base64"
    data_slice: _Slice | None = None


def _multiple_accounts(state: NodeState, params: list[Any]) -> Json:
    (keys,) = msgspec.convert(params[:1], tuple[list[str]])
    if len(keys) > _MAX_KEYS:
        raise RpcError(-32602, f"Too many inputs provided; max {_MAX_KEYS}")
    config, slot = _context(state, params[1:])
    accounts = [(key, state.chain.account(str(read_key(key)), slot)) for key in keys]
    value = [account and render_account(key, account, config) for key, account in accounts]
    return {"context": {"slot": slot}, "value": value}


def _token_accounts(state: NodeState, params: list[Any]) -> Json:
    owner, wanted = msgspec.convert(params[:2], tuple[str, dict[Literal["mint", "programId"], str]])
    config, slot = _context(state, params[2:])
    value = [
        {"pubkey": key, "account": render_account(key, account, config)}
        for key in state.chain.token_accounts(str(read_key(owner)))
        if (account := state.chain.account(key, slot)) and (tokens := account.tokens)
        if tokens.owner == owner
        if wanted in ({"mint": tokens.mint}, {"programId": account.program})
    ]
    return {"context": {"slot": slot}, "value": value}


def _token_supply(state: NodeState, params: list[Any]) -> Json:
    (key,) = msgspec.convert(params[:1], tuple[str])
    _, slot = _context(state, params[1:])
    if not (mint := MINTS.get(str(read_key(key)))):
        known = state.chain.account(key, slot)
        why = "not a Token mint" if known else "could not find account"
        raise RpcError(-32602, f"Invalid param: {why}")
    return {"context": {"slot": slot}, "value": _ui_amount(_SUPPLY, mint.decimals)}


def _context(state: NodeState, rest: list[Any]) -> tuple[AccountConfig, int]:
    config = msgspec.convert(rest[0] if rest else {}, AccountConfig)
    if config.data_slice and config.encoding == "jsonParsed":
        raise RpcError(
            -32600,
            "Sliced account data can only be encoded using binary (base 58) or base64 encoding.",
        )
    reach = state.finalized if config.commitment == "finalized" else state.tip
    if (slot := state.chain.latest(reach)) < config.min_context_slot:
        raise RpcError(-32016, "Minimum context slot has not been reached")
    return config, slot


def render_account(key: str, account: Account, config: AccountConfig) -> Json:
    lamports, tokens, part = _known(key, account.lamports), account.tokens, config.data_slice
    data: Json | list[str] = ["", "base64"]
    if tokens and config.encoding == "jsonParsed":
        data = _parsed(account.program, tokens, _known(key, tokens.amount))
    elif tokens and (part is None or part.length):
        whole = token_data(key, account)
        data = [
            b64encode(whole[part.offset :][: part.length] if part else whole).decode(),
            "base64",
        ]
    return {
        "lamports": lamports,
        "owner": account.program,
        "data": data,
        "space": _LAYOUT.size if tokens else 0,
        "executable": False,
        "rentEpoch": 2**64 - 1,
    }


def token_data(key: str, account: Account) -> bytes:
    tokens = account.tokens
    assert tokens
    amount, native = _known(key, tokens.amount), tokens.mint == _WRAPPED_SOL
    reserve = max(_known(key, account.lamports) - amount, 0) * native
    mint, owner = key_bytes(tokens.mint), key_bytes(tokens.owner) if tokens.owner else b""
    return _LAYOUT.pack(mint, owner, amount, 1, native, reserve)


def _ui_amount(amount: int, decimals: int) -> Json:
    shown = Decimal(amount).scaleb(-decimals)
    held = {"amount": str(amount), "decimals": decimals, "uiAmount": float(shown)}
    return held | {"uiAmountString": f"{shown.normalize():f}"}


def _parsed(program: str, tokens: Tokens, amount: int) -> Json:
    info = {
        "mint": tokens.mint,
        "owner": tokens.owner,
        "isNative": tokens.mint == _WRAPPED_SOL,
        "state": "initialized",
        "tokenAmount": _ui_amount(amount, tokens.decimals),
    }
    name = "spl-token" if program == TOKEN else "spl-token-2022"
    return {"program": name, "parsed": {"type": "account", "info": info}, "space": _LAYOUT.size}


def _known(key: str, figure: int | None) -> int:
    """Any answer would be at odds with the account's transactions, so there is none."""
    if figure is None:
        raise RpcError(-32602, f"Invalid param: the simulator keeps no balance for {key}")
    return figure


ACCOUNT_METHODS: dict[str, Callable[[NodeState, list[Any]], Json]] = {
    "getMultipleAccounts": _multiple_accounts,
    "getTokenAccountsByOwner": _token_accounts,
    "getTokenSupply": _token_supply,
}
