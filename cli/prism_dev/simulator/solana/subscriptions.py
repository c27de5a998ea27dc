"""One WebSocket's subscriptions, and the notifications that a block gives them."""

import struct
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any, Literal, NamedTuple

import msgspec

from prism_dev.simulator.block import SimBlock, SimTransaction
from prism_dev.simulator.solana.account_methods import AccountConfig, render_account, token_data
from prism_dev.simulator.solana.accounts import Account, written_token_accounts
from prism_dev.simulator.solana.addresses import TOKEN, TOKEN_2022, from_base58
from prism_dev.simulator.solana.errors import from_bincode
from prism_dev.simulator.solana.faults import Faults
from prism_dev.simulator.solana.methods import (
    Options,
    RpcError,
    Slot,
    VersionError,
    read_key,
    read_options,
    render_block,
)
from prism_dev.simulator.solana.rpc_json import Json

_MAX_FILTERS = 4
_CLOCK = "SysvarC1ock11111111111111111111111111111111"
_ids = count(1)


class _Memcmp(msgspec.Struct):
    offset: Slot
    bytes: str
    encoding: Literal["base58", "base64"] = "base58"


class _Filter(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    memcmp: _Memcmp | None = None
    data_size: int | None = None


class _ProgramConfig(AccountConfig):
    filters: list[_Filter] = []  # noqa: RUF012


class _Logs(NamedTuple):
    key: bytes
    finalized: bool


class _Clock(NamedTuple):
    finalized: bool


class _Program(NamedTuple):
    program: str
    config: _ProgramConfig
    parts: list[tuple[int, bytes]]

    def allows(self, data: bytes) -> bool:
        return all(data.startswith(part, offset) for offset, part in self.parts) and all(
            each.data_size in (None, len(data)) for each in self.config.filters
        )


_Wanted = Options | _Logs | _Clock | _Program


class Subscriptions:
    def __init__(self, faults: Faults) -> None:
        self._faults = faults
        self.active: dict[int, _Wanted] = {}

    def call(self, method: str, params: list[Any]) -> int | bool:
        wanted: _Wanted
        match method:
            case (
                "accountUnsubscribe" | "blockUnsubscribe" | "logsUnsubscribe" | "programUnsubscribe"
            ):
                if self.active.pop(msgspec.convert(params, tuple[int])[0], None) is None:
                    raise RpcError(-32602, "Invalid subscription id.")
                return True
            case "blockSubscribe" if not self._faults.no_block_subscribe:
                wanted = _read_blocks(params)
            case "accountSubscribe" if params[:1] == [_CLOCK]:  # the only account that it tells of
                wanted = _Clock(
                    read_options(params[1:], needs_confirmed=False).commitment == "finalized"
                )
            case "logsSubscribe":
                wanted = _read_logs(params)
            case "programSubscribe":
                wanted = _read_program(params)
            case _:
                raise RpcError(-32601, "Method not found")
        for number, held in self.active.items():
            if held == wanted:  # a validator gives equal subscriptions one id
                return number
        limit = self._faults.subscription_limit
        if limit is not None and len(self.active) >= limit:
            raise RpcError(
                -32603, "Internal Error: Subscription refused. Node subscription limit reached"
            )
        self.active[number := next(_ids)] = wanted
        return number

    @property
    def by_address(self) -> bool:
        return not all(isinstance(wanted, Options) for wanted in self.active.values())

    def wants(self, finalized: bool) -> bool:
        return any(_is_final(wanted) == finalized for wanted in self.active.values())

    def notifications(self, block: SimBlock, finalized: bool) -> Iterator[bytes]:
        due = {n: wanted for n, wanted in self.active.items() if _is_final(wanted) == finalized}
        if self._faults.drop_notifications:
            due = {n: wanted for n, wanted in due.items() if isinstance(wanted, _Clock)}
        kinds = set(map(type, due.values()))
        logs = _logs_by_key(block) if _Logs in kinds else {}
        written = written_token_accounts(block) if _Program in kinds else {}
        data = {key: token_data(key, account) for key, account in written.items()}
        for number, wanted in due.items():
            if isinstance(wanted, _Logs):
                kind, values = "logs", list(map(_log, logs.get(wanted.key, ())))
            elif isinstance(wanted, _Clock):
                kind, values = "account", [_clock(block)]
            elif isinstance(wanted, _Program):
                kind, values = "program", _accounts(wanted, written, data)
            else:
                kind, values = "block", [self._block(block, wanted)]
            for value in values:
                result = {"context": {"slot": block.slot}, "value": value}
                params = {"result": result, "subscription": number}
                yield msgspec.json.encode(
                    {"jsonrpc": "2.0", "method": f"{kind}Notification", "params": params}
                )

    def _block(self, block: SimBlock, options: Options) -> Json:
        value: Json = {"slot": block.slot, "block": None, "err": None}
        if block.slot in self._faults.null_blocks:
            return value | {"err": "BlockStoreError"}
        try:
            return value | {"block": render_block(block, options, self._faults)}
        except VersionError as error:
            return value | {"err": {"UnsupportedTransactionVersion": error.version}}


def _is_final(wanted: _Wanted) -> bool:
    if isinstance(wanted, _Logs | _Clock):
        return wanted.finalized
    return (wanted.config if isinstance(wanted, _Program) else wanted).commitment == "finalized"


def _clock(block: SimBlock) -> Json:
    fields = struct.pack("<QqQQq", block.slot, 0, 0, 0, block.block_time or 0)
    account = {"data": [b64encode(fields).decode(), "base64"], "executable": False, "space": 40}
    return account | {"lamports": 1_169_280, "owner": "Sysvar" + "1" * 37, "rentEpoch": 0}


def _read_blocks(params: list[Any]) -> Options:
    if params[:1] != ["all"]:
        raise RpcError(-32602, 'Invalid params: the simulator serves only the filter "all"')
    return read_options(params)


def _read_logs(params: list[Any]) -> _Logs:
    (wanted,) = msgspec.convert(params[:1], tuple[dict[Literal["mentions"], list[str]]])
    if len(keys := wanted.get("mentions", [])) != 1:
        raise RpcError(-32602, "Invalid Request: Only 1 address supported")
    commitment = read_options(params[1:], needs_confirmed=False).commitment
    return _Logs(bytes(read_key(keys[0])), commitment == "finalized")


def _read_program(params: list[Any]) -> _Program:
    program = str(read_key(msgspec.convert(params[:1], tuple[str])[0]))
    if program not in (TOKEN, TOKEN_2022):
        raise RpcError(-32602, "Invalid params: the simulator serves only the token programs")
    config = msgspec.convert(params[1] if len(params) > 1 else {}, _ProgramConfig)
    if len(config.filters) > _MAX_FILTERS:
        raise RpcError(-32602, f"Too many filters provided; max {_MAX_FILTERS}")
    try:
        parts = [
            (part.offset, (from_base58 if part.encoding == "base58" else b64decode)(part.bytes))
            for each in config.filters
            if (part := each.memcmp)
        ]
    except ValueError:
        raise RpcError(-32602, "Invalid param: DecodeError") from None
    return _Program(program, config, parts)


def _logs_by_key(block: SimBlock) -> dict[bytes, list[SimTransaction]]:
    found = defaultdict(list)
    for transaction in block.transactions:
        # An error that is a bare name means that it paid its fee and never ran. It has no log.
        if not isinstance(_error(transaction), str):
            for key in transaction.keys:
                found[key].append(transaction)
    return found


def _error(transaction: SimTransaction) -> Any:
    meta = transaction.meta
    return from_bincode(meta.err.bincode) if meta and transaction.failed else None


def _log(transaction: SimTransaction) -> Json:
    lines = transaction.meta.log_messages[:] if transaction.meta else []
    return {"signature": transaction.signature, "err": _error(transaction), "logs": lines}


def _accounts(wanted: _Program, written: dict[str, Account], data: dict[str, bytes]) -> list[Json]:
    return [
        {"pubkey": key, "account": render_account(key, account, wanted.config)}
        for key, account in written.items()
        if account.program == wanted.program and wanted.allows(data[key])
    ]
