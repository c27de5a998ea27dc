"""The programs that move assets, and the first bytes of their instructions' data."""

from typing import Final, NamedTuple

from prism_decode.solana.transaction import key_of

SYSTEM: Final = key_of("11111111111111111111111111111111")
TOKEN: Final = key_of("TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA")
TOKEN_2022: Final = key_of("TokenzQdBNbLqP5VEhdkAS6EPFLC1PHnBqCXEpPxuEb")
ASSOCIATED_TOKEN: Final = key_of("ATokenGPvbdGVxr1b2hvZbsiqW5xWH25efTNsLJA8knL")
STAKE: Final = key_of("Stake11111111111111111111111111111111111111")
VOTE: Final = key_of("Vote111111111111111111111111111111111111111")

# The Vote instructions that vote, by their names in jsonParsed. slicing.c has the same numbers.
VOTING: Final = {
    "vote": b"\x02\0\0\0",
    "voteSwitch": b"\x06\0\0\0",
    "updatevotestate": b"\x08\0\0\0",
    "updatevotestateswitch": b"\x09\0\0\0",
    "compactupdatevotestate": b"\x0c\0\0\0",
    "compactupdatevotestateswitch": b"\x0d\0\0\0",
    "towersync": b"\x0e\0\0\0",
    "towersyncswitch": b"\x0f\0\0\0",
}
VOTING_TAGS: Final = frozenset(VOTING.values())

# Each token program's mint for wrapped SOL. They have SOL's decimals, and no fee.
NATIVE_MINTS: Final[tuple[str, ...]] = (
    "So11111111111111111111111111111111111111112",
    "9pan9bMn5HatX4EJdBwg9VgCa7Uz5HL8N1m5D3NdXejP",
)

SOL_TRANSFER: Final = b"\x02\0\0\0"
SOL_TRANSFER_WITH_SEED: Final = b"\x0b\0\0\0"
CREATE_ACCOUNT: Final = b"\0\0\0\0"
CREATE_ACCOUNT_WITH_SEED: Final = b"\x03\0\0\0"

# By program and tag, the instructions that state how many lamports they move, and are no
# transfers: the places of the two accounts. The amount follows the tag, or else the seed.
MOVING_LAMPORTS: Final = {
    (SYSTEM, CREATE_ACCOUNT): (0, 1),
    (SYSTEM, CREATE_ACCOUNT_WITH_SEED): (0, 1),
    (SYSTEM, b"\x05\0\0\0"): (0, 1),  # WithdrawNonceAccount
    (SYSTEM, b"\x0d\0\0\0"): (1, 0),  # CreateAccountAllowPrefund
    (STAKE, b"\x03\0\0\0"): (0, 1),  # Split
    (STAKE, b"\x04\0\0\0"): (0, 1),  # Withdraw
    (STAKE, b"\x10\0\0\0"): (0, 1),  # MoveStake
    (STAKE, b"\x11\0\0\0"): (0, 1),  # MoveLamports
    (VOTE, b"\x03\0\0\0"): (0, 1),  # Withdraw
}

CREATE_ASSOCIATED: Final = (b"", b"\x00", b"\x01")

INITIALIZE_MINT: Final = 0
INITIALIZE_ACCOUNT: Final = 1
TRANSFER: Final = 3
SET_AUTHORITY: Final = 6
MINT_TO: Final = 7
BURN: Final = 8
CLOSE_ACCOUNT: Final = 9
TRANSFER_CHECKED: Final = 12
MINT_TO_CHECKED: Final = 14
BURN_CHECKED: Final = 15
INITIALIZE_ACCOUNT_2: Final = 16
SYNC_NATIVE: Final = 17
INITIALIZE_ACCOUNT_3: Final = 18
INITIALIZE_MINT_2: Final = 20
WITHDRAW_EXCESS_LAMPORTS: Final = 38
UNWRAP_LAMPORTS: Final = 45
BATCH: Final = 255

SET_OWNER: Final = bytes((SET_AUTHORITY, 2, 1))
TRANSFER_WITH_FEE: Final = b"\x1a\x01"

WITHDRAW_WITHHELD_FROM_MINT: Final = b"\x1a\x02"
WITHDRAW_WITHHELD_FROM_ACCOUNTS: Final = b"\x1a\x03"
CONFIDENTIAL_DEPOSIT: Final = b"\x1b\x05"
CONFIDENTIAL_WITHDRAW: Final = b"\x1b\x06"
PERMISSIONED_BURN: Final = b"\x2e\x01"
PERMISSIONED_BURN_CHECKED: Final = b"\x2e\x02"

# Token-2022 instructions that change the balance of their first account, by the amount that
# follows the tag, times this.
ADJUSTING: Final = {
    CONFIDENTIAL_DEPOSIT: -1,
    CONFIDENTIAL_WITHDRAW: 1,
    PERMISSIONED_BURN: -1,
    PERMISSIONED_BURN_CHECKED: -1,
}
# Where a transaction has one of these, no transfer's fee is derived from its balances.
UNFOLLOWED: Final = frozenset(
    (*ADJUSTING, WITHDRAW_WITHHELD_FROM_MINT, WITHDRAW_WITHHELD_FROM_ACCOUNTS)
)


class Confidential(NamedTuple):
    """An instruction that credits an encrypted amount: the places of its accounts."""

    name: str
    """In jsonParsed."""
    source: int
    mint: int
    destination: int
    proofs: int = 0
    """A transfer's data ends with a byte for each: 0 if the proof is in an account of its own."""


CONFIDENTIAL: Final = {
    b"\x1b\x07": Confidential("confidentialTransfer", 0, 1, 2, proofs=3),
    b"\x1b\x0d": Confidential("confidentialTransferWithFee", 0, 1, 2, proofs=5),
    b"\x2a\x03": Confidential("confidentialMint", 1, 1, 0),
    b"\x25\x01": Confidential("withdrawWithheldConfidentialTransferTokensFromMint", 0, 0, 1),
    b"\x25\x02": Confidential("withdrawWithheldConfidentialTransferTokensFromAccounts", 0, 0, 1),
}

# What Token-2022 calls a mint's transfer hook with, right after each transfer.
EXECUTE_HOOK: Final = bytes.fromhex("692565c54bfb661a")
