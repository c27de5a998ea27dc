"""What a decoder matches, and its tables. It is kept on the control topic, so only add to it."""

from functools import lru_cache

import msgspec
from msgspec import Struct

from prism_core.family import (
    FAMILIES,
    FamilyName,
    family_of,
)

_PLACE = {
    "solana": {"signature": "text", "slot": "bigint", "tx_index": "integer", "ordinal": "integer"},
    "evm": {
        "chain_id": "bigint",
        "tx_hash": "text",
        "block_number": "bigint",
        "log_index": "bigint",
        "address": "text",
    },
}
_KEYS = {
    "solana": ("slot", "tx_index", "ordinal"),
    "evm": ("chain_id", "block_number", "log_index", "tx_hash"),
}
EXTRA_ACCOUNTS, REST = "extra_accounts", "undecoded_bytes"


class Column(Struct, frozen=True, omit_defaults=True):
    name: str
    type: str
    origin: str = ""
    """The field or account that fills it, by which a later edition knows it again."""
    long: bool = False
    """A value can be too long for an entry of a B-tree."""
    indexed: bool = False


class Table(Struct, frozen=True, omit_defaults=True):
    name: str
    selector: str
    since: int
    """It has held all that it matches today from this edition on."""
    columns: tuple[Column, ...]
    """All that it has had, Prism's own among them."""
    layout: int = -1
    """A place among the source's layouts."""
    fields: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    """The columns of that layout's fields and accounts, in their order."""
    until: int | None = None
    """The first edition that no longer fills it."""


class Factory(Struct, frozen=True):
    """The column of another decoder's table whose addresses are the contracts to match."""

    decoder: int
    name: str
    table: str
    column: str
    depth: int = 1
    """How many decoders lie above. A parent's rows are written before its children's."""

    def __str__(self) -> str:
        return f"{self.name}.{self.table}.{self.column}"


class Plan(Struct, frozen=True, omit_defaults=True):
    family: FamilyName
    tables: tuple[Table, ...]
    program: str = ""
    chain_id: int | None = None
    """None for every chain of its family."""
    addresses: tuple[str, ...] = ()
    """None at all for every contract, or for a factory's children."""
    factory: Factory | None = None

    @property
    def height(self) -> str:
        return FAMILIES[self.family].height

    @property
    def key(self) -> tuple[str, ...]:
        return _KEYS[self.family]

    @property
    def live(self) -> list[Table]:
        return [table for table in self.tables if table.until is None]

    def table(self, name: str) -> Table | None:
        return next((table for table in self.tables if table.name == name), None)

    def runs_on(self, chain_id: int) -> bool:
        return self.chain_id in (None, chain_id) and family_of(chain_id).name == self.family


def own_columns(family: FamilyName) -> list[Column]:
    """Those before the fields."""
    columns = _PLACE[family] | {"block_time": "timestamptz", "fit": "text"}
    return [Column(*named) for named in columns.items()]


@lru_cache(maxsize=256)
def read_plan(written: bytes) -> Plan:
    return msgspec.json.decode(written, type=Plan)
