"""How Solana and the EVM chains differ.

Shared code asks `family_of(chain_id)` for a word, a column or a trait. What is one family's own,
such as its decoder or its queries, goes in a dictionary keyed by family, beside the code using it.
"""

from dataclasses import dataclass
from typing import Literal

SOLANA = 0
"""Solana's chain id wherever chains share a message or a table. No EVM chain has it."""

FamilyName = Literal["solana", "evm"]


@dataclass(frozen=True, eq=False, repr=False)
class ChainFamily:
    name: FamilyName
    """As in its topics, and in a projection's `chain`."""
    title: str
    only_chain: int | None
    """The id of its one chain. None if it has many: then its rows have a `chain_id` column."""

    # How its nodes behave.
    lists_blocks: bool
    """A node tells which heights have a block."""
    states_parent: bool
    """A block states its parent's height, and not only its hash."""
    rewinds: bool
    """A reorg can replace a run of blocks, so ingest walks the parent hashes from each new tip."""

    # Words for people.
    height_word: str
    endpoint_setting: str
    native: str
    """Stands for the chain's own coin where a mint or a token is asked for."""
    decimals: int
    address_prefix: str

    # Columns, which are also its records' fields.
    height: str
    hash: str
    parent_hash: str
    time: str
    transaction: str
    account: str
    """The address, in the accounts table."""
    payer: str
    """The same address, in the `payer_tables`."""

    # Tables.
    manifests: str
    payer_tables: tuple[str, ...]

    @property
    def many_chains(self) -> bool:
        return self.only_chain is None

    @property
    def block_key(self) -> tuple[str, ...]:
        """The columns that place a block, and by which its tables are partitioned."""
        return ("chain_id", self.height) if self.many_chains else (self.height,)

    def has(self, chain_id: int) -> bool:
        return family_of(chain_id) is self

    def __repr__(self) -> str:
        return self.title


SOLANA_FAMILY = ChainFamily(
    name="solana",
    title="Solana",
    only_chain=SOLANA,
    lists_blocks=True,
    states_parent=True,
    rewinds=False,
    height_word="slot",
    endpoint_setting="RPC_HTTP_ENDPOINT",
    native="SOL",
    decimals=9,
    address_prefix="",
    height="slot",
    hash="blockhash",
    parent_hash="parent_blockhash",
    time="block_time",
    transaction="signature",
    account="pubkey",
    payer="fee_payer",
    manifests="blocks",
    payer_tables=("transactions", "failed_transactions"),
)
EVM_FAMILY = ChainFamily(
    name="evm",
    title="EVM",
    only_chain=None,
    lists_blocks=False,
    states_parent=False,
    rewinds=True,
    height_word="block",
    endpoint_setting="EVM_RPC_ENDPOINT",
    native="native",
    decimals=18,
    address_prefix="0x",
    height="block_number",
    hash="block_hash",
    parent_hash="parent_hash",
    time="timestamp",
    transaction="tx_hash",
    account="address",
    payer="from_address",
    manifests="evm_blocks",
    payer_tables=("evm_successful_transactions", "evm_failed_transactions"),
)

FAMILIES: dict[str, ChainFamily] = {family.name: family for family in (SOLANA_FAMILY, EVM_FAMILY)}

_RESERVED_IDS = {f.only_chain: f for f in FAMILIES.values() if f.only_chain is not None}
_LONGEST_PREFIX_FIRST = sorted(FAMILIES.values(), key=lambda f: -len(f.address_prefix))


def family_of(chain_id: int) -> ChainFamily:
    """Chain ids are EIP-155's, but for those that Prism reserves for other families."""
    return _RESERVED_IDS.get(chain_id, EVM_FAMILY)


def family_of_address(address: str) -> ChainFamily:
    """By its prefix alone: the address may still be invalid."""
    return next(f for f in _LONGEST_PREFIX_FIRST if address.startswith(f.address_prefix))
