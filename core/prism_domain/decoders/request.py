"""A request for a decoder, as people type it, and the plan that it gives."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from prism_core.chain import SOLANA
from prism_core.errors import PrismError
from prism_core.family import EVM_FAMILY, SOLANA_FAMILY, ChainFamily, family_of_address
from prism_decode.abi.read import Abi
from prism_decode.decoders.plan import Plan
from prism_decode.decoders.planning import Wishes
from prism_decode.idl.read import Idl
from prism_domain.watchlist.wallets import NoAddress, read_address

MAX_ADDRESSES = 10_000

# The last three begin other types of event.
_RESERVED = re.compile(r"pg_.*|public|information_schema|payment|balance_change|webhook")


@dataclass(frozen=True)
class Request:
    name: str
    file: bytes
    program: str | None = None
    chain_id: int | None = None
    addresses: Sequence[str] = ()
    only: Sequence[str] = ()
    indexes: Sequence[str] = ()
    history_from: int | None = None
    factory: str | None = None


def read_name(text: str) -> str:
    name = text.strip().lower().replace("-", "_")
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name):
        raise PrismError(
            f"the name {text[:60]!r} must be up to 40 of a to z, digits and _, with a letter first"
        )
    if _RESERVED.fullmatch(name):
        raise PrismError(f"the name {name} is reserved; choose another")
    return name


def wishes_of(request: Request, interface: Idl | Abi, before: Plan | None) -> Wishes:
    """What a request leaves out stays as it was, so a newer file alone widens nothing."""
    family = "solana" if isinstance(interface, Idl) else "evm"
    if before and before.family != family:
        raise PrismError(f"{request.name} decodes {before.family}, and this file is for {family}")
    if isinstance(interface, Idl):
        matching = _program(request, interface, before)
    else:
        matching = _contracts(request, before)
    anonymous = interface.anonymous if isinstance(interface, Abi) else frozenset()
    return Wishes(matching, _words(request.only), _words(request.indexes), anonymous)


def _program(request: Request, idl: Idl, before: Plan | None) -> Plan:
    if request.addresses or request.chain_id:
        raise PrismError("this is an Anchor IDL: it takes --program, not --address or --chain-id")
    if request.factory:
        raise PrismError("this is an Anchor IDL, and --factory is for an ABI's contracts")
    program = request.program or (before and before.program) or idl.address
    if not program:
        raise PrismError("the IDL does not name its program; pass --program")
    return Plan("solana", (), _address(program, SOLANA_FAMILY), SOLANA)


def _contracts(request: Request, before: Plan | None) -> Plan:
    if request.program or (request.chain_id is not None and not EVM_FAMILY.has(request.chain_id)):
        raise PrismError("this is an EVM ABI: it takes --address and a chain's id, not --program")
    typed = _words(request.addresses)
    if len(typed) > MAX_ADDRESSES:
        raise PrismError(f"a decoder can have {MAX_ADDRESSES:,} addresses")
    addresses = () if typed == ["any"] else tuple(sorted({_address(a, EVM_FAMILY) for a in typed}))
    if not before:
        return Plan("evm", (), "", request.chain_id, addresses)
    chain_id = request.chain_id or before.chain_id
    return Plan("evm", (), "", chain_id, addresses if typed else before.addresses)


def _address(text: str, family: ChainFamily) -> str:
    try:
        address = read_address(text)
    except NoAddress as error:
        raise PrismError(str(error)) from None
    if family_of_address(address) is not family:
        article = "an" if family.title[0] in "AEIOU" else "a"
        raise PrismError(f"{address} is not {article} {family.title} address")
    return address


def _words(texts: Iterable[str]) -> list[str]:
    return re.findall(r"[^\s,;]+", ",".join(texts))
