"""Undoes jsonParsed: an instruction's accounts and data again, as far as the rules read them."""

import struct
from typing import Annotated, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from prism_decode.solana import programs as p
from prism_decode.solana.transaction import key_of

Encoded = tuple[list[str], bytes]
T = TypeVar("T")

_UNREAD: Encoded = [], b"\xfe"  # an instruction of none of the programs

# By program and name: the tag, and the fields of the two accounts in their order.
_MOVING_LAMPORTS = {
    (p.SYSTEM, "transfer"): (2, "source", "destination"),
    (p.SYSTEM, "transferWithSeed"): (2, "source", "destination"),
    (p.SYSTEM, "createAccount"): (0, "source", "new_account"),
    (p.SYSTEM, "createAccountWithSeed"): (0, "source", "new_account"),
    (p.SYSTEM, "createAccountAllowPrefund"): (13, "new_account", "source"),
    (p.SYSTEM, "withdrawFromNonce"): (5, "nonce_account", "destination"),
    (p.STAKE, "split"): (3, "stake_account", "new_split_account"),
    (p.STAKE, "withdraw"): (4, "stake_account", "destination"),
    (p.STAKE, "moveStake"): (16, "source", "destination"),
    (p.STAKE, "moveLamports"): (17, "source", "destination"),
    (p.VOTE, "withdraw"): (3, "vote_account", "destination"),
}
_ADJUSTING = {
    "depositConfidentialTransfer": p.CONFIDENTIAL_DEPOSIT,
    "withdrawConfidentialTransfer": p.CONFIDENTIAL_WITHDRAW,
    "permissionedBurn": p.PERMISSIONED_BURN,
    "permissionedBurnChecked": p.PERMISSIONED_BURN_CHECKED,
}
_CONFIDENTIAL = {form.name: tag for tag, form in p.CONFIDENTIAL.items()}


class _Parsed(Struct, Generic[T]):
    type: str
    info: T


class _Amount(Struct):
    amount: Annotated[str, msgspec.Meta(max_length=20)]
    decimals: int


class _Info(Struct, rename="camel"):
    """A field that an instruction needs and lacks fails as an address or as a number."""

    source: str = ""
    destination: str = ""
    account: str = ""
    new_account: str = ""
    nonce_account: str = ""
    stake_account: str = ""
    new_split_account: str = ""
    vote_account: str = ""
    fee_recipient: str = ""
    mint: str = ""
    owner: str = ""
    wallet: str = ""
    authority: str = ""
    multisig_authority: str = ""
    multisig_owner: str = ""
    signers: tuple[str, ...] = ()
    authority_type: str = ""
    new_authority: str | None = None
    lamports: int = -1
    decimals: int = -1
    amount: str | int | None = None
    token_amount: _Amount | None = None
    fee_amount: _Amount | None = None

    @property
    def authorities(self) -> list[str]:
        """A node calls every account after the authority a signer, even a reference."""
        authority = self.authority or self.multisig_authority or self.owner or self.multisig_owner
        return list(filter(None, [authority, *self.signers]))


class _Batch(Struct):
    instructions: list[_Parsed[Raw]]


def encode_again(program: bytes, parsed: Raw) -> Encoded:
    """Raises ValueError or struct.error when `parsed` is not as a node writes it."""
    if program not in (p.SYSTEM, p.STAKE, p.VOTE, p.TOKEN, p.TOKEN_2022, p.ASSOCIATED_TOKEN):
        memo = msgspec.json.decode(parsed, type=str | _Parsed[Raw])
        return ([], memo.encode()) if isinstance(memo, str) else _UNREAD
    instruction = msgspec.json.decode(parsed, type=_Parsed[Raw])
    if program in (p.SYSTEM, p.STAKE, p.VOTE):
        return _lamports(program, instruction)
    if program != p.ASSOCIATED_TOKEN:
        return _token(instruction)
    if instruction.type not in ("create", "createIdempotent"):
        return _UNREAD
    info = _info(instruction)
    return [info.source, info.account, info.wallet, info.mint], b""


def _info(instruction: _Parsed[Raw]) -> _Info:
    return msgspec.json.decode(instruction.info, type=_Info)


def _lamports(program: bytes, instruction: _Parsed[Raw]) -> Encoded:
    if not (form := _MOVING_LAMPORTS.get((program, instruction.type))):
        return _UNREAD
    (tag, *fields), info = form, _info(instruction)
    unfunded = instruction.type == "createAccountAllowPrefund" and not info.source
    data = struct.pack("<IQ", tag, 0 if unfunded else info.lamports)
    return [getattr(info, name) for name in fields], data


def _token(instruction: _Parsed[Raw]) -> Encoded:
    match instruction.type:
        case "transfer":
            info = _info(instruction)
            accounts = [info.source, info.destination, *info.authorities]
            return accounts, struct.pack("<BQ", p.TRANSFER, _amount(info))
        case "transferChecked" | "transferCheckedWithFee":
            return _checked_transfer(instruction)
        case "initializeAccount" | "initializeAccount2" | "initializeAccount3":
            info = _info(instruction)
            return [info.account, info.mint], bytes([p.INITIALIZE_ACCOUNT_3]) + key_of(info.owner)
        case "initializeMint" | "initializeMint2":
            info = _info(instruction)
            return [info.mint], bytes([p.INITIALIZE_MINT, info.decimals])
        case "mintTo" | "mintToChecked":
            info = _info(instruction)
            return [info.mint, info.account], struct.pack("<BQ", p.MINT_TO, _amount(info))
        case "burn" | "burnChecked":
            info = _info(instruction)
            return [info.account, info.mint], struct.pack("<BQ", p.BURN, _amount(info))
        case "closeAccount":
            info = _info(instruction)
            return [info.account, info.destination or info.account], bytes([p.CLOSE_ACCOUNT])
        case "syncNative":
            return [_info(instruction).account], bytes([p.SYNC_NATIVE])
        case "unwrapLamports" | "withdrawExcessLamports":
            return _release(instruction)
        case "setAuthority" if (info := _info(instruction)).authority_type == "accountOwner":
            accounts = [info.account, info.authority or info.multisig_authority]
            return accounts, p.SET_OWNER + key_of(info.new_authority or "")
        case "batch":
            return _batch(msgspec.json.decode(instruction.info, type=_Batch))
        case "withdrawWithheldTokensFromMint" | "withdrawWithheldTokensFromAccounts":
            return [], p.WITHDRAW_WITHHELD_FROM_MINT
        case name if name in _ADJUSTING:
            info = _info(instruction)
            # A node calls the one account of a deposit or a withdrawal its source.
            return [info.account or info.source], _ADJUSTING[name] + struct.pack(
                "<Q", _amount(info)
            )
        case name if name in _CONFIDENTIAL:
            return _confidential(_CONFIDENTIAL[name], _info(instruction))
    return _UNREAD


def _amount(info: _Info) -> int:
    if (amount := info.token_amount.amount if info.token_amount else info.amount) is None:
        raise ValueError("it has no amount")
    return int(amount)


def _release(instruction: _Parsed[Raw]) -> Encoded:
    info = _info(instruction)
    accounts = [info.source, info.destination, *info.authorities]
    if instruction.type == "withdrawExcessLamports":
        return accounts, bytes([p.WITHDRAW_EXCESS_LAMPORTS])
    stated = b"\0" if info.amount is None else struct.pack("<BQ", 1, _amount(info))
    return accounts, bytes([p.UNWRAP_LAMPORTS]) + stated


def _confidential(tag: bytes, info: _Info) -> Encoded:
    """A transfer is written with no proof accounts, and with its mint in the sysvar's place."""
    form = p.CONFIDENTIAL[tag]
    places = {form.source: info.source, form.mint: info.mint}
    places[form.destination] = info.destination or info.fee_recipient
    accounts = [places[place] for place in sorted(places)]
    return [*accounts, info.mint, *info.authorities], tag + b"\x01" * form.proofs


def _checked_transfer(instruction: _Parsed[Raw]) -> Encoded:
    info = _info(instruction)
    accounts = [info.source, info.mint, info.destination, *info.authorities]
    if info.token_amount is None:
        raise ValueError("it has no tokenAmount")
    stated = struct.pack("<QB", _amount(info), info.token_amount.decimals)
    if instruction.type == "transferChecked":
        return accounts, bytes([p.TRANSFER_CHECKED]) + stated
    if info.fee_amount is None:
        raise ValueError("it has no feeAmount")
    return accounts, p.TRANSFER_WITH_FEE + stated + struct.pack("<Q", int(info.fee_amount.amount))


def _batch(batch: _Batch) -> Encoded:
    if any(part.type == "batch" for part in batch.instructions):
        raise ValueError("a Batch holds another")
    parts = [_token(part) for part in batch.instructions]
    body = b"".join(bytes([len(accounts), len(data)]) + data for accounts, data in parts)
    return [key for accounts, _ in parts for key in accounts], bytes([p.BATCH]) + body
