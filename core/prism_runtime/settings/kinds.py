"""The kinds of value that settings take, each read as people really type it."""

import re
from decimal import Decimal
from typing import Annotated, get_args

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo
from solders.pubkey import Pubkey

from prism_core.chain import MAX_HEIGHT
from prism_core.key_material import looks_secret, quoted
from prism_runtime.settings.kafka_security import SecurityProtocol


def _database_url(value: str) -> str:
    url, found = re.subn(r"^postgres(ql)?(\+\w+)?://", "postgresql://", value, flags=re.IGNORECASE)
    if not found:
        raise ValueError("must be a URL that starts with postgresql:// or postgres://")
    # libpq would take part of such a password for the host, and then quote it in its error.
    if re.match(r"postgresql://([^/@]*@[^/?]*@|[^/@]*:[^/@]*/[^?]*@)", url):
        raise ValueError("write @ in the password as %40, and / as %2F")
    return url


def _brokers(value: str, info: ValidationInfo) -> str:
    """A scheme is dropped, so it must not promise what the connection will lack."""
    protocol = info.data.get("kafka_security_protocol")
    for scheme in re.findall(r"(\w+)://", value.upper()):
        named = scheme in get_args(SecurityProtocol)
        secure = re.search("SSL|TLS|SASL|HTTPS|KAFKAS", scheme)
        if (named and scheme != protocol) or (secure and protocol == "PLAINTEXT"):
            raise ValueError(f"says {scheme}://, but KAFKA_SECURITY_PROTOCOL is {protocol}")
    brokers = [re.sub(r"^\w+://", "", item) for item in re.split(r"[,\s]+", value) if item]
    if not brokers or not all(re.fullmatch(r"([\w.-]+|\[[\w:]+\])(:\d{1,5})?", b) for b in brokers):
        raise ValueError("must be host:port, or several separated by commas")
    return ",".join(brokers)


def _pasted(value: str) -> list[str]:
    """A pasted list may bring brackets and quotes along."""
    if looks_secret(value):  # whole, since a seed phrase would be quoted in pieces
        raise ValueError("holds what looks like a private key or a seed phrase; give addresses")
    return re.findall(r"[^\s,;\[\]'\"\ufeff\u200b]+", value)


def _addresses(value: str) -> str:
    if not (addresses := _pasted(value)):
        raise ValueError("holds no address; leave it unset to keep every transaction")
    for position, text in enumerate(addresses, 1):
        try:
            Pubkey.from_string(text)
        except ValueError:
            raise ValueError(f"entry {position}: {quoted(text)} is not a Solana address") from None
    return ",".join(dict.fromkeys(addresses))


def _contracts(value: str) -> str:
    contracts = [text.lower() for text in _pasted(value)]
    for position, text in enumerate(contracts, 1):
        if not re.fullmatch("0x[0-9a-f]{40}", text):
            raise ValueError(f"entry {position}: {quoted(text)} is not an EVM contract's address")
    return ",".join(dict.fromkeys(contracts))


Lower = BeforeValidator(str.lower)
Port = Annotated[int, Field(ge=0, le=65535)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
Height = Annotated[int, Field(ge=0, le=MAX_HEIGHT)]
Amount = Annotated[Decimal, Field(ge=0, le=10**30)]
Limit = Annotated[float, Field(ge=0, le=1_000_000)]
"""0 turns the limit off."""
Brokers = Annotated[str, AfterValidator(_brokers)]
Addresses = Annotated[str, AfterValidator(_addresses)]
Contracts = Annotated[str, AfterValidator(_contracts)]
DatabaseUrl = Annotated[str, AfterValidator(_database_url)]
