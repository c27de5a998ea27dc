"""Reads the rows that some blocks hold for watched wallets, exactly as the API serves them."""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from pydantic import BaseModel
from sqlalchemy import BigInteger, Integer, Select, Table, Text, bindparam, cast, func, select, true
from sqlalchemy.dialects.postgresql import ARRAY

from prism_core.chain import chain_name
from prism_core.family import EVM_FAMILY, SOLANA_FAMILY, family_of
from prism_core.key_material import servable
from prism_decode.projections import balance_changes
from prism_decode.watch import EVERY_CHAIN
from prism_domain.events.event import Block, Fact
from prism_domain.events.webhooks.filters import BALANCE_CHANGE, PAYMENT
from prism_domain.ledger import evm
from prism_domain.ledger.evm import EvmPayment
from prism_domain.ledger.fields import row_model
from prism_domain.ledger.finality import finalized
from prism_domain.ledger.solana import Payment, payment_rows
from prism_domain.tables import PROJECTED, asset_transfers, watched_addresses
from prism_runtime.postgres.connection import Connection
from prism_runtime.postgres.selects import Compiled

_CONFIRMED = """
WITH emitted AS (
    SELECT *, bool_or(type LIKE '%%.finalized') OVER (PARTITION BY height, hash) AS settled
    FROM events WHERE chain_id = %s AND height = ANY(%s) AND type NOT LIKE '%%.%%.%%')
SELECT height, hash, type, wallet, account, asset, body FROM emitted
WHERE type LIKE '%%.confirmed' AND NOT settled ORDER BY sequence
"""


class _Source(NamedTuple):
    type_prefix: str
    model: type[BaseModel]
    rows: Select[Any]
    table: Table
    wallet: str
    account: str | None = None


_CHANGES = PROJECTED[balance_changes.PROJECTION.table]
_SOURCES = {
    SOLANA_FAMILY: [
        _Source(
            PAYMENT, Payment, payment_rows(), asset_transfers, "destination_owner", "destination"
        ),
        _Source(
            BALANCE_CHANGE,
            row_model(balance_changes.PROJECTION, "BalanceChange"),
            select(_CHANGES, finalized(_CHANGES)),
            _CHANGES,
            "owner",
            "account",
        ),
    ],
    EVM_FAMILY: [
        _Source(PAYMENT, EvmPayment, evm.payment_rows(kind), kind.table, "to_address")
        for kind in evm.KINDS
    ],
}


def read_facts(connection: Connection, versions: Mapping[Block, int]) -> Iterator[Fact]:
    """Of one chain's blocks, each for the wallets that its version of the rules lists."""
    by_height = {block.height: block for block in versions}
    chain_id = next(iter(versions)).chain_id
    family = family_of(chain_id)
    given = {
        "chain": chain_id,
        "heights": [block.height for block in versions],
        "hashes": [block.hash for block in versions],
        "versions": list(versions.values()),
        "lowest": min(by_height),
        "highest": max(by_height),
    }
    for source in _SOURCES[family]:
        for row in _query(source).rows(connection, **given):
            data = source.model.model_validate(row).model_dump(mode="json")
            data |= {"chain": chain_name(chain_id), "label": servable(row["label"])}
            wallet, account = row["wallet"], row[source.account] if source.account else None
            asset = row.get("mint") or row.get("token") or family.native
            block, other = by_height[row["height"]], account if account != wallet else None
            yield Fact(block, source.type_prefix, wallet, other, asset, data)


def confirmed_facts(connection: Connection, chain_id: int, heights: list[int]) -> Iterator[Fact]:
    """As they were announced, since a withdrawal takes the rows away.

    None of a finalized block, which the log names anew if it is dropped and then stored again.
    """
    for height, hash_, kind, *parties, body in connection.execute(_CONFIRMED, [chain_id, heights]):
        wallet, account, asset = parties
        prefix, data = kind.rpartition(".")[0], json.loads(body)["data"]
        yield Fact(Block(chain_id, height, hash_), prefix, wallet, account, asset, data)


@cache
def _query(source: _Source) -> Compiled:
    row, listed, chain = source.table.c, watched_addresses.c, bindparam("chain", 0, BigInteger)
    arrays = {"heights": BigInteger, "hashes": Text, "versions": Integer}
    given: list[Any] = [cast(bindparam(name, None), ARRAY(kind)) for name, kind in arrays.items()]
    asked = func.unnest(*given).table_valued("height", "hash", "version").render_derived()
    ends = [row[name] for name in (source.wallet, source.account) if name]
    watched = (
        select(listed.label)
        .where(listed.address.in_(ends), listed.chain_id.in_([EVERY_CHAIN, chain]))
        .where(listed.added <= asked.c.version)
        .where(func.coalesce(listed.removed > asked.c.version, true()))
        .order_by(listed.label.is_(None), listed.address != ends[0], listed.chain_id.desc())
        .limit(1)
        .correlate_except(watched_addresses)
        .lateral()
    )
    # Rows of another block can lie among a block's own until the watermark has looked again.
    own: list[Any]
    if "slot" in row:
        height, own = row.slot, [row.block_mark.in_([0, func.block_mark(asked.c.hash)])]
    else:
        height, own = row.block_number, [row.chain_id == chain, row.block_hash == asked.c.hash]
    tables = asked.join(source.table, height == asked.c.height).join(watched, true())
    return Compiled(
        source.rows.add_columns(asked.c.height, watched.c.label, ends[0].label("wallet"))
        .select_from(tables)
        .where(*own, height.between(bindparam("lowest", 0), bindparam("highest", 0)))
        .order_by(*(row[name] for name in _key(source.table)))
    )


def _key(table: Table) -> list[str]:
    names = ("slot", "block_number", "tx_index", "log_index", "ordinal")
    return [name for name in names if name in table.c]
