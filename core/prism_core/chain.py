"""Chain ids, and how a position in a block becomes an id."""

from hashlib import md5

from prism_core.family import EVM_FAMILY, SOLANA_FAMILY, family_of
from prism_core.family import SOLANA as SOLANA

SOL_DECIMALS = SOLANA_FAMILY.decimals

SOL, NATIVE = SOLANA_FAMILY.native, EVM_FAMILY.native

UNKNOWN_MINT = "unknown"
"""Stands for a token's mint that its transaction does not tell. Null means SOL."""

UNKNOWN_HASH = "1" * 32
"""An old archive's hash for a parent that it lacks. Such a block is linked by slot alone."""

# A manifest's scope, its proof, and the origin whose slot is taken on trust.
ALL, WATCHED = "all", "watched"
COUNTS, PARENT_LINKS, BY_ADDRESS = "counts", "parent links", "by address"
IMPORT = "import"

NONE = "none"
"""What BALANCE_CHANGES can be, besides a scope."""

MAX_CHAIN_ID = 2**53 - 1
MAX_HEIGHT = 2**32 - 1
MAX_TX_INDEX = 2**18 - 1
MAX_ORDINAL = 2**13 - 1
MAX_BLOCK_TIME = 253_402_300_799  # the last second of the year 9999


def record_id(slot: int, tx_index: int, ordinal: int = 0) -> int:
    """A bigint that sorts in chain order and is the same on every replay."""
    return slot << 31 | tx_index << 13 | ordinal


def block_mark(block_hash: str) -> int:
    """Four bytes that tell two blocks of one slot apart. SQL has a function of the same name."""
    return int.from_bytes(md5(block_hash.encode(), usedforsecurity=False).digest()[:4], signed=True)


def chain_name(chain_id: int) -> str:
    family = family_of(chain_id)
    return f"{family.name}-{chain_id}" if family.many_chains else family.name
