"""A transaction with its receipt, as Ethereum's nodes give it. `mending` reads any other."""

from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct, field
from msgspec.json import Decoder

from prism_decode.records import Undecodable

T = TypeVar("T")


def _hex(digits: str) -> Meta:
    return Meta(pattern=rf"^0x[0-9a-fA-F]{{{digits}}}\Z")


Address = Annotated[str, _hex("40")]
Hash = Annotated[str, _hex("64")]
Quantity = Annotated[str, _hex("1,64")]
_Uint64 = Annotated[str, _hex("1,16")]
_Small = Annotated[str, _hex("1,7")]
_Bytes = Annotated[str, Meta(pattern="^0x")]


class Withdrawal(Struct, rename="camel"):
    index: Quantity
    validator_index: Quantity
    address: Address
    amount: Quantity


class Withdrawals(Struct, rename="camel"):
    """Of the header too, but read apart: a fault here must not cost the block."""

    withdrawals: list[Withdrawal] | None = None
    withdrawals_root: str | None = None


class Transaction(Struct, rename="camel"):
    hash: Hash
    sender: Address = field(name="from")
    nonce: _Uint64 | None
    value: Quantity = "0x0"  # some system transactions have none
    to: Address | None = None
    type: _Small | None = None
    gas_price: Quantity | None = None
    fee_currency: Any = None


class Log(Struct, rename="camel"):
    address: Address
    topics: list[Hash]
    data: _Bytes
    log_index: _Small


class Receipt(Struct, rename="camel"):
    gas_used: _Uint64 | None
    logs: list[Log] | None
    status: Annotated[str, Meta(pattern=r"^0x[01]\Z")] | None = None
    effective_gas_price: Quantity | None = None
    to: Any = None
    contract_address: Any = None
    # Chains bend these, and an odd one must not cost the transaction.
    l1_fee: Any = field(name="l1Fee", default=None)
    blob_gas_used: Any = None
    blob_gas_price: Any = None
    operator_fee_scalar: Any = None
    operator_fee_constant: Any = None


class Call(Struct):
    depth: int
    type: str
    sender: str | None = field(name="from", default=None)
    to: str | None = None
    value: str | None = None
    error: str | None = None


class Pair(Struct):
    transaction: Transaction
    receipt: Receipt
    calls: list[Call] | None = None


WITHDRAWALS, PAIR, ANY_OBJECT = Decoder(Withdrawals), Decoder(Pair), Decoder(dict[str, Any])


def read(decoder: Decoder[T], data: bytes) -> T:
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Undecodable(f"malformed JSON: {error}") from error


def checked(value: object, kind: Any, name: str) -> str:
    """A field that was read loosely, once it turns out to matter."""
    try:
        text: str = msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise Undecodable(f"malformed {name}: {error}") from error
    return text.lower()


def number(text: str, name: str, bits: int) -> int:
    if (value := int(text, 16)) >> bits:
        raise Undecodable(f"the {name} {value} is above 2^{bits} - 1")
    return value


def decimal(text: str | None) -> str | None:
    return text and str(int(text, 16))
