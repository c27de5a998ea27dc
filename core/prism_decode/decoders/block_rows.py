"""Gathers a block's rows for users' tables, in parts for Kafka. Nothing here is a dead letter."""

from collections import Counter
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from msgspec.json import encode

from prism_core.family import (
    family_of,
)
from prism_core.pb.decoded_pb2 import DecodedBlock, DecoderRun
from prism_core.pb.pipeline_pb2 import PROOF_BY_ADDRESS, RawBlock
from prism_decode.decoders.layout import TOO_LARGE, Reading
from prism_decode.decoders.plan import EXTRA_ACCOUNTS, REST, Table
from prism_decode.decoders.running import ChainDecoders
from prism_decode.evm.read_json import Log, Pair
from prism_decode.records import DECODED_OF, Record, Undecodable
from prism_decode.solana.transaction import Transaction

_PART_BYTES = 500_000  # one more row and the tables' names still leave it under a megabyte

MAX_ROW_BYTES = 256 * 1024
_KEPT_BYTES = 16 * 1024
_SMALL_ROW_BYTES, _GROWTH = 32 * 1024, 16


class Row(NamedTuple):
    decoder: int
    table: str
    fit: str
    json: bytes
    address: str = ""
    """Of its contract, where only the writer knows whether that counts. With no table, the row
    stands for a log that matches nothing."""


def in_parts(header: DecodedBlock, rows: Sequence[Row]) -> list[DecodedBlock]:
    """At least one, since that nothing was found is news too."""
    groups: list[dict[tuple[int, str, str], list[Row]]] = [{}]
    size = 0
    for row in rows:
        if size > _PART_BYTES:
            groups.append({})
            size = 0
        key = row.decoder, row.table, row.address
        size += len(row.json) + (100 + len(row.address)) * (key not in groups[-1])
        groups[-1].setdefault(key, []).append(row)
    parts = [copy(header) for _ in groups]
    for number, (part, group) in enumerate(zip(parts, groups, strict=True)):
        part.part, part.parts = number, len(parts)
        for (decoder, table, address), own in group.items():
            added = part.rows.add(decoder=decoder, table=table, address=address)
            if table:
                added.json = b"[%b]" % b",".join([row.json for row in own])
                fits = added.fits
                for row in own:
                    fits[row.fit] += 1
            else:
                added.unknown = len(own)
    return parts


def joined_parts(parts: Sequence[DecodedBlock]) -> DecodedBlock:
    whole = copy(parts[0])
    whole.rows.extend(rows for part in parts[1:] for rows in part.rows)
    whole.part, whole.parts = 0, 1
    return whole


@dataclass(slots=True)
class _Found:
    """In one transaction. The lists have a decoder's place once for each that is counted."""

    rows: list[Row] = field(default_factory=list)
    unknown: list[int] = field(default_factory=list)
    matched: list[int] = field(default_factory=list)
    unread: list[int] = field(default_factory=list)


class BlockRows:
    def __init__(self, block: RawBlock, decoders: ChainDecoders, rules_version: int) -> None:
        self._block, self._decoders, self._version = block, decoders, rules_version
        self._editions = decoders.editions
        time = block.block_time and datetime.fromtimestamp(block.block_time, UTC).isoformat()
        self._family = family_of(block.chain_id)
        self._shared: dict[str, Any] = {"block_time": time or None}
        if self._family.many_chains:
            self._shared["chain_id"] = block.chain_id
        self._shared[self._family.height] = block.height
        self._found: dict[int, _Found | None] = {}  # by index, since a chunk may come twice

    def add_solana(self, index: int, tx: Transaction, payload: bytes) -> None:
        programs = self._decoders.programs
        self._found[index] = None
        if tx.failure or not programs.concerns(tx):
            return
        found = self._found[index] = _Found()
        try:
            scanned = programs.scan(tx, payload, self._block.encoding)
        except Undecodable:
            found.unread += range(len(self._editions))
            return
        shared = self._shared | {"signature": tx.signature, "tx_index": index}
        for place, own in scanned.items():
            tables, ordinals = self._editions[place].tables, Counter[int]()
            found.unknown += [place] * own.unknown
            found.matched += [place for h in own.hits if h.layout in self._editions[place].telling]
            found.unread += [place] * own.logs_cut
            for layout, reading, accounts in own.hits:
                if table := tables.get(layout):
                    row = shared | dict(zip(table.accounts, accounts, strict=False))
                    row["ordinal"] = ordinals[layout]
                    if extra := accounts[len(table.accounts) :]:
                        row[EXTRA_ACCOUNTS] = extra
                    ordinals[layout] += 1
                    found.rows.append(_row(place, table, row, reading, MAX_ROW_BYTES))

    def add_evm(self, index: int, pair: Pair, odd: list[str]) -> None:
        self._found[index] = None
        if pair.receipt.status == "0x0":
            return
        unread = pair.receipt.logs is None or "logs" in odd
        self.add_logs(index, pair.transaction.hash, pair.receipt.logs or (), unread)

    def add_logs(self, index: int, tx_hash: str, logs: Iterable[Log], unread: bool = False) -> None:
        """Those of one successful transaction."""
        found, scan = _Found(), self._decoders.contracts.scan
        if unread:
            found.unread += range(len(self._editions))
        for log in logs:
            for place, layout, reading in scan(log):
                edition, address = self._editions[place], log.address.lower()
                candidate = address if edition.plan.factory else ""
                if layout is None or reading is None:
                    if candidate:
                        found.rows.append(Row(place, "", "", b"", candidate))
                    else:
                        found.unknown.append(place)
                    continue
                found.matched.append(place)
                if table := edition.tables.get(layout):
                    row = self._shared | {
                        "tx_hash": tx_hash.lower(),
                        "log_index": int(log.log_index, 16),
                        "address": address,
                    }
                    # Offsets that overlap must not make a block's rows far larger than the block.
                    most = min(_SMALL_ROW_BYTES + _GROWTH * len(log.data), MAX_ROW_BYTES)
                    found.rows.append(_row(place, table, row, reading, most, candidate))
        self._found[index] = found

    def records(self, copy_id: int, whole: bool) -> list[Record]:
        block, found = self._block, [f for _, f in sorted(self._found.items()) if f]
        runs = [
            DecoderRun(name=e.name, id=e.id, edition=e.number, matched=0) for e in self._editions
        ]
        for each in found:
            for place in each.unknown:
                runs[place].unknown += 1
            for place in each.matched:
                runs[place].matched += 1
            for place in each.unread:
                runs[place].unread += 1
        header = DecodedBlock(
            chain_id=block.chain_id,
            height=block.height,
            parent=block.parent,
            hash=block.hash,
            revision=block.revision,
            rules_version=self._version,
            created_at_us=block.created_at_us,
            final=block.final,
            whole=whole,
            transactions=len(self._found),
            decoders=runs,
            copy_id=copy_id,
            by_address=block.proof == PROOF_BY_ADDRESS,
        )
        topic = DECODED_OF[self._family]
        return [(topic, part) for part in in_parts(header, [r for f in found for r in f.rows])]


def _row(
    place: int, table: Table, row: dict[str, Any], reading: Reading, most: int, address: str = ""
) -> Row:
    fit, values, rest = reading
    if rest:
        row[REST] = f"\\x{rest[:_KEPT_BYTES].hex()}"
    written = encode(row | dict(zip(table.fields, values, strict=False), fit=fit))
    if len(written) > most:
        fit = TOO_LARGE
        written = encode(row | {"fit": fit})
    return Row(place, table.name, fit, written, address)
