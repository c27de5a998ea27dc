"""Instructions as the RPC writes them. Their data is decoded only when a rule asks for it."""

from collections.abc import Sequence
from typing import Annotated, Generic, NamedTuple, TypeVar

import based58
import msgspec
from msgspec import Raw, Struct, field
from msgspec.json import Decoder

from prism_refractor.rules import Undecodable
from prism_refractor.solana.transaction import InnerInstructions, Instruction, key_of

# Base58 takes quadratic time, and the runtime allows an instruction 10 KiB of data.
Base58 = Annotated[str, msgspec.Meta(max_length=16_384)]
Index = Annotated[int, msgspec.Meta(ge=0)]
T = TypeVar("T")


class _Compiled(Struct, rename="camel", gc=False):
    program_id_index: Index
    text: Base58 = field(name="data")

    @property
    def data(self) -> bytes:
        return _from_base58(self.text)


class _Named(Struct, rename="camel", gc=False):
    """jsonParsed gives `parsed` when the node understood the data, and else `data`."""

    program_id: str
    data: Base58 | None = None
    parsed: Raw = Raw(b"null")


class _Resolved(NamedTuple):
    program_id_index: int
    named: _Named

    @property
    def data(self) -> bytes:
        if self.named.data is not None:
            return _from_base58(self.named.data)
        return _encode_again(self.named)


class _Group(Struct, Generic[T]):
    index: Index
    instructions: list[T]


_COMPILED = Decoder(list[_Compiled])
_NAMED = Decoder(list[_Named])
_COMPILED_GROUPS: Decoder[list[_Group[_Compiled]] | None] = Decoder(list[_Group[_Compiled]] | None)
_NAMED_GROUPS: Decoder[list[_Group[_Named]] | None] = Decoder(list[_Group[_Named]] | None)


def compiled(text: Raw) -> Sequence[Instruction]:
    return _COMPILED.decode(text)


def compiled_inner(text: Raw) -> Sequence[InnerInstructions]:
    return _COMPILED_GROUPS.decode(text) or ()


def parsed(text: Raw, keys: list[bytes]) -> Sequence[Instruction]:
    return _resolve(_NAMED.decode(text), keys)


def parsed_inner(text: Raw, keys: list[bytes]) -> Sequence[InnerInstructions]:
    groups = _NAMED_GROUPS.decode(text) or ()
    return [_Group(group.index, _resolve(group.instructions, keys)) for group in groups]


def _resolve(instructions: list[_Named], keys: list[bytes]) -> list[Instruction]:
    resolved: list[Instruction] = []
    for named in instructions:
        if (program := key_of(named.program_id)) not in keys:
            raise Undecodable(f"program {named.program_id} is not among the account keys")
        resolved.append(_Resolved(keys.index(program), named))
    return resolved


def _encode_again(named: _Named) -> bytes:
    """The data that the node parsed. Rules read only memos, which it gives as a bare string."""
    try:
        return msgspec.json.decode(named.parsed, type=str).encode()
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Undecodable(f"a parsed instruction of {named.program_id}: {error}") from error


def _from_base58(text: str) -> bytes:
    try:
        return based58.b58decode(text.encode())
    except ValueError:
        raise Undecodable("an instruction's data is not base58") from None
