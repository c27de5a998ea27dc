"""How a projection is declared. Its topic, table, checks and default route follow from that."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple

from prism_core.chain import ALL, BY_ADDRESS, COUNTS, IMPORT, PARENT_LINKS, WATCHED
from prism_core.family import (
    FAMILIES,
    ChainFamily,
    FamilyName,
)
from prism_core.pb import pipeline_pb2 as pipeline
from prism_core.topic import M, Topic

_PROOFS = {
    pipeline.PROOF_COUNTS: COUNTS,
    pipeline.PROOF_PARENT_LINKS: PARENT_LINKS,
    pipeline.PROOF_BY_ADDRESS: BY_ADDRESS,
}
_ORIGINS = {
    pipeline.ORIGIN_INGEST: "ingest",
    pipeline.ORIGIN_FETCH: "fetch",
    pipeline.ORIGIN_IMPORT: IMPORT,
}


class Column(NamedTuple):
    """It takes the message's field of the same name, and may be null if that is optional."""

    type: str
    otherwise: str = ""
    """SQL for where its value comes from, when no field gives one."""
    nullable: bool = False
    """Null where its field is empty, or is named in the record's `odd`."""
    late: bool = False
    """The first release lacked it, so it is null in that release's rows."""


TEXT = Column("text")
INTEGER = Column("integer")
BIGINT = Column("bigint")
UINT64 = Column("numeric(20)")
UINT256 = Column("numeric(78)")
BOOLEAN = Column("boolean")
BYTES = Column("bytea")
TIME = Column("timestamptz")
JSON = Column("jsonb")
ODD = Column("text[]", nullable=True, late=True)

_ZERO = Column("integer", "DEFAULT 0")
_SOLANA_ROW = {"slot": BIGINT, "tx_index": INTEGER, "created_at": TIME}
EVM_BLOCK = {
    "chain_id": BIGINT,
    "block_number": BIGINT,
    "block_hash": TEXT,
    "timestamp": TIME,
    "created_at": TIME,
}

SOLANA_EVENT = _SOLANA_ROW | {"signature": TEXT, "rules_version": _ZERO, "block_mark": _ZERO}
EVM_EVENT = EVM_BLOCK | {"tx_index": INTEGER, "tx_hash": TEXT, "rules_version": _ZERO}
"""The columns that a projection with a rule starts from. The rule need not fill them."""

EVM_BLOCK_EVENT = EVM_BLOCK | {"rules_version": _ZERO}

SOLANA_KEY = ("slot", "tx_index")
EVM_KEY = ("chain_id", "block_number", "tx_index")

MANIFEST = {
    "counts": JSON,
    "dead_letters": INTEGER,
    "rules_version": _ZERO,
    "projections": Column("text[]", "DEFAULT '{}'"),
    "scope": Column("text", "DEFAULT ''"),
    "proof": Column("text", "DEFAULT ''"),
    "origin": Column("text", "DEFAULT ''"),
    "kept": Column("integer[]", "DEFAULT '{}'"),
    "asked_version": _ZERO,
}


class Index:
    def __init__(self, *parts: str, where: str = "", hashed: bool = False) -> None:
        """Each part is a column or an SQL expression.

        `hashed` suits one long column whose values seldom repeat, and are only compared whole.
        """
        self.parts, self.where, self.hashed = parts, where, hashed


@dataclass(frozen=True, eq=False)
class Projection(Generic[M]):
    name: str
    """Of its topic, and in a manifest's counts."""
    chain: FamilyName
    message: type[M]
    table: str
    columns: Mapping[str, Column]
    key: tuple[str, ...]
    indexes: tuple[Index, ...] = ()
    rule: Callable[[Any], Iterable[M]] | None = None
    """From one transaction, as its chain's `Executed`, to its records. It may raise Undecodable.

    Only manifests and accounts have none: they are made once a whole block is decoded.
    """
    kafka_key: str = ""
    """By default, the transaction's signature or hash."""
    per_block: bool = False
    """The rule takes an EVM block's `Sealed` instead, and its rows belong to no transaction."""
    by_wallet: bool = False
    """The rules choose among a transaction's rows, and never change one. So a row of an earlier
    version stays right, and later rules that would not give it do not remove it."""

    @property
    def family(self) -> ChainFamily:
        return FAMILIES[self.chain]

    @cached_property
    def topic(self) -> Topic[M]:
        key = self.kafka_key or self.family.transaction
        return Topic(self.chain, self.name, self.message, key, self.table)

    def is_optional(self, column: str) -> bool:
        field = self.message.DESCRIPTOR.fields_by_name.get(column)
        return self.columns[column].nullable or bool(field and field.has_presence)


def basis(
    block: pipeline.RawBlock, projections: Iterable[Projection[Any]], filtered: bool
) -> dict[str, Any]:
    """What a manifest says of how it was made. `filtered`: a watch list chose the transactions."""
    if block.withdrawn:
        return {}
    return {
        "projections": sorted(p.name for p in projections if p.name != "blocks"),
        "scope": WATCHED if filtered else ALL,
        "proof": _PROOFS.get(block.proof, ""),
        "origin": _ORIGINS.get(block.origin, ""),
        "final": block.final,
        "kept": block.kept,
        "asked_version": asked_version(block),
    }


def asked_version(block: pipeline.RawBlock) -> int:
    by_address = block.proof == pipeline.PROOF_BY_ADDRESS
    return block.asked_version or (block.rules_version if by_address else 0)
