"""The types of parameters: each takes what people paste and refuses what SQL must not see."""

import re
from datetime import datetime
from decimal import ROUND_CEILING, Decimal, localcontext
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema
from solders.pubkey import Pubkey
from solders.signature import Signature as SolanaSignature

from prism_core.chain import NATIVE, SOL, UNKNOWN_MINT
from prism_runtime.moments import parse_time

MAX_MEMO_BYTES = 10_240  # the most data that an inner instruction can carry


def _base58(kind: type[Pubkey | SolanaSignature], what: str) -> AfterValidator:
    def check(value: str) -> str:
        try:
            return str(kind.from_string(value.strip()))
        except ValueError:
            raise ValueError(f"must be {what} bytes in base58") from None

    return AfterValidator(check)


def _hex(digits: int, what: str, or_word: str | None = None) -> AfterValidator:
    def check(value: str) -> str:
        if value.strip().lower() == or_word:
            return value.strip().lower()
        if not (found := re.fullmatch(rf"(?:0x)?([0-9a-f]{{{digits}}})", value.strip().lower())):
            raise ValueError(f"must be {what}: 0x and {digits} hex digits")
        return f"0x{found[1]}"

    return AfterValidator(check)


def _mint(value: str) -> str:
    named = {SOL.lower(): SOL, UNKNOWN_MINT: UNKNOWN_MINT}
    try:
        return named.get(value.strip().lower()) or str(Pubkey.from_string(value.strip()))
    except ValueError:
        raise ValueError("must be SOL, or a mint's address: 32 bytes in base58") from None


def base_units(amount: Decimal, decimals: int) -> int:
    """The fewest whole base units that are worth at least `amount`."""
    with localcontext(prec=80):
        return int(amount.quantize(Decimal(1).scaleb(-decimals), ROUND_CEILING).scaleb(decimals))


Address = Annotated[str, Field(max_length=200), _base58(Pubkey, "an address: 32")]
Signature = Annotated[str, Field(max_length=200), _base58(SolanaSignature, "a signature: 64")]
Mint = Annotated[str, Field(max_length=200), AfterValidator(_mint)]
EvmAddress = Annotated[str, Field(max_length=200), _hex(40, "an address")]
EvmAsset = Annotated[str, Field(max_length=200), _hex(40, f"{NATIVE}, or a contract", NATIVE)]
EvmHash = Annotated[str, Field(max_length=200), _hex(64, "a hash")]
Height = Annotated[int, Field(ge=0, le=2**53 - 1)]
Coins = Annotated[Decimal, Field(ge=0, le=10**15, allow_inf_nan=False)]
Moment = Annotated[
    datetime,
    PlainValidator(parse_time),
    WithJsonSchema({"type": "string", "examples": ["1h", "2025-08-22T12:00:00Z"]}),
]
MemoText = Annotated[str, Field(min_length=1, max_length=MAX_MEMO_BYTES)]
MemoHex = Annotated[str, Field(max_length=2 * MAX_MEMO_BYTES, pattern=r"^([0-9a-fA-F]{2})+$")]


def _as_stored(text: str) -> str:
    """An address or a hash is taken as people paste it, and other text as it is."""
    if found := re.fullmatch(r"(?:0x)?([0-9a-f]{40}|[0-9a-f]{64})", text.strip().lower()):
        return f"0x{found[1]}"
    return text.strip() if re.fullmatch(r"\s*[1-9A-HJ-NP-Za-km-z]{32,88}\s*", text) else text


ASKED: dict[str, Any] = {
    "text": Annotated[str, Field(min_length=1, max_length=2700), AfterValidator(_as_stored)],
    "integer": Annotated[int, Field(ge=-(2**31), lt=2**31)],
    "bigint": Annotated[int, Field(ge=-(2**63), lt=2**63)],
    "numeric": Annotated[
        str, Field(pattern=r"^-?[0-9]{1,78}(\.[0-9]{1,78})?$"), AfterValidator(Decimal)
    ],
    "boolean": bool,
    "bytea": Annotated[MemoHex, AfterValidator(bytes.fromhex)],
    "timestamptz": Moment,
}
"""How a column of each type in PostgreSQL is asked for."""
