"""Wallets' balances after one EVM block, which is named by its hash so that no fork can answer."""

import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from prism_decode.evm.lenient_fields import quantity
from prism_nodes.errors import HttpError, RpcError, SourceError
from prism_nodes.rpc import TRY_AGAIN_SECONDS, Rpc

MOST_IN_A_CALL = 400
_MOST_SINGLY = 4
_BALANCE_OF = "70a08231"
_UNREADABLE = 2**256 - 1

_OPCODES = {
    "ADD": 0x01,
    "SUB": 0x03,
    "GT": 0x11,
    "ISZERO": 0x15,
    "AND": 0x16,
    "SHR": 0x1C,
    "BALANCE": 0x31,
    "CODESIZE": 0x38,
    "CODECOPY": 0x39,
    "EXTCODESIZE": 0x3B,
    "RETURNDATASIZE": 0x3D,
    "POP": 0x50,
    "MLOAD": 0x51,
    "MSTORE": 0x52,
    "JUMP": 0x56,
    "JUMPI": 0x57,
    "GAS": 0x5A,
    "JUMPDEST": 0x5B,
    "PUSH4": 0x63,
    "DUP1": 0x80,
    "DUP2": 0x81,
    "DUP3": 0x82,
    "DUP5": 0x84,
    "SWAP1": 0x90,
    "RETURN": 0xF3,
    "STATICCALL": 0xFA,
}
# Run as a contract's creation, so it needs nothing deployed. Each question follows the code, as a
# token (zero for the coin) and a wallet. It returns a zero word and then a word for each answer,
# and stops early if gas runs low. A token with no code yet has 0; one that fails is _UNREADABLE.
_PROGRAM = f"""
    160 @questions                                       ; the next answer, the next question
loop:
    DUP1 CODESIZE GT 4000000 GAS GT AND ISZERO @done JUMPI
    40 DUP2 64 CODECOPY 84 MLOAD 96 SHR 64 MLOAD 96 SHR  ; the wallet, the token
    DUP1 @token JUMPI POP BALANCE @store JUMP
token:
    SWAP1 0x{_BALANCE_OF} 0 MSTORE 32 MSTORE
    32 0 36 28 DUP5 1000000 STATICCALL 31 RETURNDATASIZE GT AND @answered JUMPI
    EXTCODESIZE ISZERO ISZERO 0 SUB @store JUMP
answered:
    POP 0 MLOAD
store:
    DUP3 MSTORE 40 ADD SWAP1 32 ADD SWAP1 @loop JUMP
done:
    POP 128 SWAP1 SUB 128 RETURN
"""


def _assemble(program: str) -> str:
    """A number or an @label is pushed, in four bytes."""
    words = re.sub(";.*", "", program).split()
    places, size = {}, 0
    for word in words:
        if word.endswith(":"):
            places[f"@{word[:-1]}"] = size
        size += 1 if word.endswith(":") or word in _OPCODES else 5
    places["@questions"] = size
    code = bytearray()
    for word in words:
        if word.endswith(":") or word in _OPCODES:
            code.append(_OPCODES.get(word, _OPCODES["JUMPDEST"]))
        else:
            pushed = places[word] if word in places else int(word, 0)
            code += bytes([_OPCODES["PUSH4"]]) + pushed.to_bytes(4)
    return code.hex()


_CODE = _assemble(_PROGRAM)


class Asked(NamedTuple):
    wallet: str
    token: str | None


class EvmBalances:
    """Of one provider. Hundreds take one call, where the node runs the EVM's own bytecode."""

    def __init__(self, rpc: Rpc) -> None:
        self._rpc, self._together_from, self._same_units = rpc, 0.0, False

    async def after(self, which: str | int, asked: Sequence[Asked]) -> list[int | None]:
        """After the block of this hash, or number. For one or more of the first. None for a token
        that does not answer `balanceOf`.

        Raises RpcError if the node lacks the block, or its state.
        """
        block = hex(which) if isinstance(which, int) else {"blockHash": which}
        only_coin = len(asked) == 1 and not asked[0].token
        together = not only_coin and time.monotonic() >= self._together_from
        if together and (found := await self._together(block, asked[:MOST_IN_A_CALL])):
            return found
        found = [await self._singly(block, each) for each in asked[:_MOST_SINGLY]]
        if together:  # so it had the state
            self._together_from = time.monotonic() + TRY_AGAIN_SECONDS
        return found

    async def _together(self, block: object, asked: Sequence[Asked]) -> list[int | None]:
        questions = "".join((token or "0x")[2:].zfill(40) + wallet[2:] for wallet, token in asked)
        try:
            words = await self._call({"data": f"0x{_CODE}{questions}"}, block)
        except (RpcError, HttpError):
            return []
        if words[:1] != [0] or len(words) > len(asked) + 1:
            return []
        found = [None if word == _UNREADABLE else word for word in words[1:]]
        coins = (pair for pair in zip(asked, found, strict=False) if pair[1] and not pair[0].token)
        # On a few chains the EVM counts the coin in other units than transactions do.
        if not self._same_units and (sample := next(coins, None)):
            self._same_units = await self._singly(block, sample[0]) == sample[1]
            return found if self._same_units else []
        return found

    async def _singly(self, block: object, asked: Asked) -> int | None:
        if not asked.token:
            answer = await self._rpc.call("eth_getBalance", [asked.wallet, block], object)
            if (balance := quantity(answer)) is None:
                raise RpcError(0, "eth_getBalance gave no number")
            return balance
        call = {"to": asked.token, "data": f"0x{_BALANCE_OF}{asked.wallet[2:]:0>64}"}
        try:
            words = await self._call(call, block)
        except RpcError:  # whose words the token can choose
            await self._singly(block, Asked(asked.wallet, None))  # raises if it is the node's fault
            try:
                words = await self._call(call, block)
            except RpcError:
                return None
        return words[0] if words and words[0] != _UNREADABLE else None

    async def _call(self, call: dict[str, str], block: object) -> list[int]:
        if (answer := await self._rpc.call("eth_call", [call, block], object)) is None:
            raise RpcError(0, "eth_call gave null")
        try:
            data = bytes.fromhex(str(answer).removeprefix("0x"))
        except ValueError:
            raise SourceError("eth_call gave no hex") from None
        return [int.from_bytes(data[at : at + 32]) for at in range(0, len(data) - 31, 32)]
