"""Reads the rows that events carry: a block's payments, balance changes and entries."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from functools import cache
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter
from sqlalchemy import (
    BigInteger,
    Select,
    Table,
    Text,
    any_,
    bindparam,
    cast,
    func,
    null,
    select,
    true,
    tuple_,
)
from sqlalchemy.dialects.postgresql import ARRAY

from prism_core.chain import NATIVE, chain_name
from prism_core.family import EVM_FAMILY, SOLANA_FAMILY, family_of
from prism_core.key_material import servable
from prism_decode.projections import balance_changes
from prism_decode.watch import EVERY_CHAIN
from prism_domain.events.event import Block, Fact, batches, event_id, subject_of
from prism_domain.events.webhooks.filters import BALANCE_CHANGE, ENTRY, FINALIZED, PAYMENT
from prism_domain.ledger import evm
from prism_domain.ledger.entry import Entry, entry_rows
from prism_domain.ledger.fields import row_model
from prism_domain.ledger.finality import finalized
from prism_domain.ledger.solana import Payment, payment_rows
from prism_domain.ledger.tokens import VerifiedPayment, verified_rows
from prism_domain.tables import PROJECTED, asset_transfers, entries
from prism_runtime.postgres.connection import Connection, column, scalar
from prism_runtime.postgres.selects import Compiled

_Row = dict[str, Any]


class _Source(NamedTuple):
    type_prefix: str
    model: type[BaseModel]
    rows: Select[Any]
    table: Table
    wallet: str
    account: str | None = None


class _Listing(NamedTuple):
    added: int
    removed: int | None
    merchant: str | None
    label: str | None


_Listed = Mapping[str | None, list[_Listing]]
_Labels = dict[str | None, str | None]
"""By merchant. None is the operator."""


_CHANGES = PROJECTED[balance_changes.PROJECTION.table]
_ENTRIES = _Source(ENTRY, Entry, entry_rows(), entries, "wallet")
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
        _Source(PAYMENT, VerifiedPayment, verified_rows(kind), kind.table, "to_address")
        for kind in evm.KINDS
    ],
}
_ENDS = ("watched", "watched_account")
_KEY = ("slot", "block_number", "height", "tx_index", "log_index", "ordinal")
_CREDITED = """
SELECT (told->>'change')::numeric >= (
    SELECT sum(change) FROM entries WHERE holding = %(holding)s AND replaces = %(replaces)s
        AND height BETWEEN coalesce(told->>'since', told->>'height')::int8
            AND (told->>'height')::int8)
FROM events, LATERAL (SELECT body::json->'data') event (told)
WHERE (subject = %(subject)s OR id = %(in_block)s) AND type = 'entry.finalized' AND in_feed
"""
# Each half of the list has an index of its own.
_LISTED = """
WITH listed AS NOT MATERIALIZED (
    SELECT address, chain_id, added, removed, merchant, label FROM watched_addresses
    WHERE address = ANY(%b::text[]))
SELECT * FROM listed WHERE removed IS NULL UNION ALL SELECT * FROM listed WHERE removed IS NOT NULL
"""
_WITH_ENTRIES = """
SELECT DISTINCT height FROM entries WHERE chain_id = %s AND height = ANY(%s::int8[])
"""


def read_facts(connection: Connection, versions: Mapping[Block, int]) -> Iterator[Fact]:
    """The rows of one chain's blocks, exactly as the API serves them.

    Each block is read for the wallets that its version of the rules lists.
    """
    chain_id = next(iter(versions)).chain_id
    family = family_of(chain_id)
    busy = column(connection, _WITH_ENTRIES, [chain_id, [block.height for block in versions]])
    if not (blocks := [block for block in versions if block.height in busy]):
        return
    by_place = {(block.height, block.hash): block for block in blocks}
    given = {
        "chain": chain_id,
        "heights": [block.height for block in blocks],
        "hashes": [block.hash for block in blocks],
        "lowest": min(busy),
        "highest": max(busy),
    }
    found = {each: _query(each).rows(connection, **given) for each in (*_SOURCES[family], _ENTRIES)}
    ends = (row[end] for rows in found.values() for row in rows for end in _ENDS)
    listed = _listed(connection, chain_id, set(ends))
    replacing = {row["payment"] or row["id"]: row for row in found[_ENTRIES] if row["replaces"]}
    chain = chain_name(chain_id)
    for source in list(found):
        for row, data in _served(source, found.pop(source)):
            block = by_place[row["at"], row["hash"]]
            wallet, account = row["watched"], row["watched_account"]
            version, other = versions[block], account if account != wallet else None
            if not (labels := _labels(listed, version, wallet, other if source.account else None)):
                continue
            data["chain"], data["label"] = chain, labels.pop(None, None)
            if labels:
                data["merchants"] = _of_merchants(labels)
            entry = replacing.get(data["id"]) if source.type_prefix != BALANCE_CHANGE else None
            if entry and not _labels(listed, version, entry["wallet"]):
                entry = None
            if entry:
                data["replaces"] = entry["replaces"]
            named = row.get("mint") or row.get("token") or row.get("asset", NATIVE)
            asset = family.native if named == NATIVE else named
            credited = bool(entry and _was_credited(connection, block, entry))
            of_account = _of_merchants(_labels(listed, version, other)) if row.get("credit") else {}
            yield Fact(block, source.type_prefix, wallet, other, asset, data, credited, of_account)


def _served(source: _Source, rows: list[_Row]) -> Iterator[tuple[_Row, _Row]]:
    """Each row, and its JSON form."""
    many = _list_of(source.model)
    for batch in batches(rows):
        served = many.dump_python(many.validate_python(batch), mode="json")
        yield from zip(batch, served, strict=True)


@cache
def _list_of(model: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[model])


def _listed(connection: Connection, chain_id: int, addresses: Set[str | None]) -> _Listed:
    """Of an address's listings, this chain's come first."""
    listed = defaultdict[str | None, list[_Listing]](list)
    found = connection.execute(_LISTED, [list(filter(None, addresses))]).fetchall()
    for address, chain, *listing, label in sorted(found, key=lambda row: -row[1]):
        if chain in (EVERY_CHAIN, chain_id):
            listed[address].append(_Listing._make([*listing, servable(label)]))
    return listed


def _labels(listed: _Listed, version: int, *addresses: str | None) -> _Labels:
    """Of all who had one of the addresses under this version: the first label that each gave."""
    labels: _Labels = {}
    for address in addresses:
        for added, removed, merchant, label in listed.get(address, ()):
            was_listed = added <= version and (removed is None or removed > version)
            if was_listed and labels.get(merchant) is None:
                labels[merchant] = label
    return labels


def _of_merchants(labels: _Labels) -> dict[str, str | None]:
    return {merchant: labels[merchant] for merchant in sorted(filter(None, labels))}


def _was_credited(connection: Connection, block: Block, entry: Mapping[str, Any]) -> bool:
    """Whether the entry that it replaces was told, and for no less than all that replaces it."""
    name = entry["replaces"]
    asked = {"replaces": name, "holding": entry["holding"], "subject": subject_of(name)}
    in_block = event_id(block, name, f"{ENTRY}.{FINALIZED}")
    return bool(scalar(connection, _CREDITED, asked | {"in_block": in_block}))


@cache
def _query(source: _Source) -> Compiled:
    row, chain = source.table.c, bindparam("chain", 0, BigInteger)
    arrays = {"heights": BigInteger, "hashes": Text}
    given: list[Any] = [cast(bindparam(name, None), ARRAY(kind)) for name, kind in arrays.items()]
    asked = func.unnest(*given).table_valued("height", "hash").render_derived()
    key = [row[name] for name in _KEY if name in row]
    height = key[0]
    bounds = bindparam("lowest", 0, BigInteger), bindparam("highest", 0, BigInteger)
    # Rows of another block can lie among a block's own until the watermark has looked again.
    own: list[Any]
    if "slot" in row:
        own = [row.block_mark.in_([0, func.block_mark(asked.c.hash)])]
    else:
        own = [row.chain_id == chain, row.block_hash == asked.c.hash]
    if source is not _ENTRIES and "tx_index" in row:  # no other transaction names a wallet
        entry = entries.alias().c
        posted = select(entry.height, entry.tx_index).where(entry.chain_id == chain)
        is_posted = tuple_(height, row.tx_index).in_(posted.where(entry.height == any_(given[0])))
        own.append(is_posted.is_(true()))  # hashed: a join may read a block's entries for each row
    place = asked.c.height.label("at"), asked.c.hash
    ends = row[source.wallet], row.get(source.account or "account", null())
    return Compiled(
        source.rows.add_columns(*place, *(end.label(n) for end, n in zip(ends, _ENDS, strict=True)))
        .select_from(asked.join(source.table, height == asked.c.height))
        .where(*own, height.between(*bounds))
        .order_by(*key)
    )
