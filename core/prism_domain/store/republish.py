"""Readies blocks that may be stored already, so that publishing them is right or refused."""

import logging
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple, Self

from prism_core.chain import ALL, NONE, SOLANA, WATCHED
from prism_core.pb.pipeline_pb2 import ORIGIN_IMPORT, PROOF_BY_ADDRESS, RawBlock
from prism_core.topics import EVM_INTERNAL_TRANSFER
from prism_decode.declaration import asked_version
from prism_decode.rules import Rules
from prism_domain.coverage.folding import folded_hashes
from prism_domain.coverage.grants import EXPIRED, FOLDED, SEARCHED, read
from prism_domain.coverage.verdict import FINAL_HASH, PROJECTIONS_OF
from prism_domain.store.blocks import open_publisher, publish_block
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.copies import has_more_rows, shift_of
from prism_domain.store.stored_traces import restore_traces
from prism_domain.watchlist.control import ControlLog
from prism_nodes.block import SourceBlock
from prism_runtime.postgres.compose import joined
from prism_runtime.postgres.connection import Connection, connect
from prism_runtime.settings import Settings

_OLDER = """
SELECT tx_index FROM {table} t WHERE {on_t} AND t.{height} = h AND {scope} IS DISTINCT FROM 'all'
    AND (t.rules_version = 0 OR (t.rules_version >= m.rules_version) IS NOT TRUE)
"""
_STORED = """
SELECT h, coalesce(r.revision, 0), m.{hash}, {final_hash}, coalesce(m.rules_version, 0), {scope},
    CASE WHEN m.{hash} IS NOT NULL THEN {projections} END,
    ARRAY(SELECT unnest(m.kept) UNION {older} ORDER BY 1), m.counts, ARRAY({traced}),
    ARRAY(SELECT DISTINCT rules_version FROM balance_changes WHERE {chain} = 0 AND slot = h),
    m.{hash} IS NULL AND h <@ {expired}, coalesce(m.dead_letters, 0), (
        SELECT json_build_array(parent, parent_hash, asked_version, height <@ {folded} OR EXISTS (
            SELECT FROM final_blocks WHERE (chain_id, height, hash) = ({chain}, n.height, n.hash)))
        FROM (SELECT * FROM manifests WHERE chain_id = {chain} AND height >= h
            AND (m.proof = 'by address' OR h <@ {searched} OR (
                SELECT proof = 'by address' FROM block_checks
                WHERE chain_id = {chain} AND height > h ORDER BY height LIMIT 1))
            ORDER BY height LIMIT 1) n
        WHERE proof = 'by address' AND parent < h)
FROM unnest(%(heights)s::int8[]) h
LEFT JOIN revisions r ON (r.chain_id, r.height) = ({chain}, h)
LEFT JOIN {manifests} m ON {on_m} AND m.{height} = h AND m.{height} = ANY(%(heights)s)
"""
_ELSEWHERE = """
SELECT CASE hash WHEN %(hash)s THEN height ELSE parent END FROM (
    SELECT * FROM manifests WHERE chain_id = %(chain)s AND height > %(parent)s
    ORDER BY height LIMIT 4
) next WHERE %(hash)s IN (hash, parent_hash) ORDER BY hash = %(hash)s LIMIT 1
"""
_SHORT_COPY = "this copy lacks transactions that the stored one has; use another provider"
_UNTRACED_COPY = "this copy is fuller, but has no call traces as the stored one has; see EVM_TRACES"

log = logging.getLogger(__name__)


class Stride(NamedTuple):
    """The heights that a block which was found by address speaks for, its own among them."""

    parent: int
    parent_hash: str
    asked_version: int
    final: bool

    def take_in(self, block: RawBlock) -> None:
        """The block's own parent is not stored, so it links to the stride's."""
        block.parent, block.parent_hash = self.parent, self.parent_hash
        block.proof, block.asked_version = PROOF_BY_ADDRESS, self.asked_version


class Stored(NamedTuple):
    revision: int = 0
    hash: str | None = None
    """None with no manifest."""
    final_hash: str | None = None
    """That of the finalized chain's block, if known; empty if it has none here."""
    rules_version: int = 0
    scope: str | None = None
    projections: list[str] | None = None
    kept: Collection[int] = ()
    """The transactions that a list other than its version's kept."""
    counts: dict[str, int] | None = None
    traced: Collection[int] = ()
    """The transactions that have internal transfers."""
    balance_versions: Collection[int] = ()
    """The versions of its balance changes."""
    dropped: bool = False
    """By retention, which may have left some of its rows."""
    dead_letters: int = 0
    stride: Stride | None = None

    def loses_traces_to(self, block: RawBlock) -> bool:
        """Whether that is a copy of the same block, without the call traces that this one had."""
        had = self.traced or EVM_INTERNAL_TRANSFER.kind in (self.projections or ())
        return bool(had) and self.hash == block.hash and not block.traced

    def is_short_of(self, block: SourceBlock, rules: Rules) -> bool:
        """Whether this manifest would stay beside that copy's rows, and count too few of them."""
        gives_way = self.rules_version != rules.version or self.dead_letters or self.stride
        return not gives_way and has_more_rows(
            block, rules, self.projections or (), self.counts or {}
        )


def read_stored(
    connection: Connection, chain_id: int, heights: Collection[int]
) -> dict[int, Stored]:
    tables = tables_of(chain_id)
    older = joined((tables.sql(_OLDER, table=t) for t in tables.family.payer_tables), " UNION ")
    final_hash, projections = tables.sql(FINAL_HASH, at="h"), tables.sql(PROJECTIONS_OF)
    parts = {"older": older, "final_hash": final_hash, "projections": projections}
    ranges = {name: read(chain_id, name) for name in (EXPIRED, FOLDED, SEARCHED)}
    query = tables.sql(_STORED, **parts, **ranges)
    rows = connection.execute(query, {"heights": list(heights)}).fetchall()
    folded, found = folded_hashes(connection, chain_id, heights), {}
    for height, *row, stride in rows:
        stored = Stored(*row)._replace(stride=stride and Stride(*stride))
        final = folded.get(height, stored.final_hash)
        found[height] = stored._replace(final_hash=(final or None) if stride else final)
    return found


def known_slot(connection: Connection, chain_id: int, hash_: str, parent: int) -> int | None:
    """Where a block lies, if it is stored or its child is."""
    params = {"chain": chain_id, "hash": hash_, "parent": parent}
    found = connection.execute(_ELSEWHERE, params).fetchone()
    return found[0] if found else None


def refusal(block: RawBlock, stored: Stored) -> str | None:
    """Why publishing the block would change nothing, or bring back one that the chain left out."""
    if stored.final_hash not in (None, block.hash):
        has = f"block {stored.final_hash}" if stored.final_hash else "no block"
        return f"the finalized chain has {has} there; `prism verify --repair` asks the node"
    if stored.stride and not (block.hash == stored.hash or (block.final and stored.stride.final)):
        return "FOLLOW=wallets passed over it, and it can be added only once it is final"
    if block.final or block.hash in (stored.hash, stored.final_hash):
        return None
    if stored.hash:
        return f"block {stored.hash} is stored there, and this one is not known to be final"
    if stored.revision:
        return "the chain replaced a block there, and this one is not known to be final"
    return None


def revision_for(block: RawBlock, stored: Stored, fuller: bool = False) -> int:
    """One step up, and not the clock, so that a withdrawal on its way still outranks it."""
    voids = fuller or (stored.hash != block.hash and bool(stored.hash or stored.revision))
    return max(block.revision, stored.revision + voids)


class Republisher(ExitStack):
    def __init__(self, settings: Settings, control: ControlLog | None = None) -> None:
        super().__init__()
        self._settings, self.control = settings, control or ControlLog(settings)
        self.refused: dict[int, str] = {}
        self._linked = ""
        """The hash of the last block that was stamped."""
        self.untraced: set[int] = set()
        """Heights that were stored with call traces, and are published again without."""

    def __enter__(self) -> Self:
        settings = self._settings
        self.publisher = open_publisher(settings)
        self.control.read()
        self.connection = self.enter_context(connect(settings)) if settings.database_url else None
        if not self.connection:
            log.warning("DATABASE_URL is not set: a block at a revised height will change nothing")
        return self

    def stored(self, chain_id: int, heights: list[int]) -> dict[int, Stored]:
        if not self.connection:
            return dict.fromkeys(heights, Stored())
        return read_stored(self.connection, chain_id, heights)

    def stamp(self, blocks: list[SourceBlock]) -> list[SourceBlock]:
        """Of one chain. Returns those to publish, and notes the others in `refused`."""
        self.control.read()
        headers = [block.header for block in blocks]
        found = self.stored(headers[0].chain_id, [h.height for h in headers]) if blocks else {}
        for block in blocks:
            height = block.header.height
            self.refused.pop(height, None)
            if reason := self._stamp_block(block, found[height]):
                self.refused[height] = reason
        return [block for block in blocks if block.header.height not in self.refused]

    def _stamp_block(self, block: SourceBlock, stored: Stored) -> str | None:
        """Returns the reason, if it is refused."""
        header = block.header
        if reason := self._wrong_slot(header) or refusal(header, stored):
            return reason
        again = stored.hash == header.hash
        if (shift := shift_of(self.connection, block) if self.connection and again else 0) < 0:
            return _SHORT_COPY
        self._link(header, stored)
        was_traced = EVM_INTERNAL_TRANSFER.kind in (stored.projections or ())
        if self.connection and was_traced and stored.loses_traces_to(header):
            restore_traces(self.connection, block, stored.counts or {})
        rules = self.widen(header, stored, self.control.in_force())
        fuller = shift > 0 or (again and stored.is_short_of(block, rules))
        if stored.loses_traces_to(header):
            if fuller:  # its revision would remove every stored row
                return _UNTRACED_COPY
            if header.rules_version > stored.rules_version:
                self.untraced.add(header.height)
        header.revision = revision_for(header, stored, fuller)
        return None

    def _link(self, block: RawBlock, stored: Stored) -> None:
        """An unbroken run of whole blocks takes a stride's place, as when `backfill` fills it."""
        if stride := stored.stride:
            block.asked_version = stride.asked_version
            if block.parent_hash not in (self._linked, stride.parent_hash):
                stride.take_in(block)
        self._linked = block.hash

    def publish(self, block: SourceBlock) -> str | None:
        """Returns the reason, if it is refused."""
        for ready in self.stamp([block]):
            publish_block(self.publisher, ready)
        return self.refused.get(block.header.height)

    def widen(self, block: RawBlock, stored: Stored, rules: Rules, at_least: int = 0) -> Rules:
        """Stamps the block with a version of these rules that loses none of its rows."""
        own = self.control.at(block.rules_version) if block.rules_version else None
        was_whole = stored.scope == ALL or (own and not own.filters(block.chain_id))
        if block.for_wallets and not was_whole and not rules.filters(block.chain_id):
            rules = replace(rules, index_scope=WATCHED)
        if was_whole and rules.filters(block.chain_id):
            rules = replace(rules, index_scope=ALL)
        if block.proof == PROOF_BY_ADDRESS:
            block.asked_version, rules = asked_version(block), replace(rules, index_scope=WATCHED)
        if block.chain_id == SOLANA:
            versions = {block.rules_version, stored.rules_version, *stored.balance_versions} - {0}
            kept = {each.balance_changes for each in (rules, *map(self.control.at, versions))}
            rules = replace(rules, balance_changes=max(kept, key=(NONE, WATCHED, ALL).index))
        at_least = max(at_least, stored.rules_version, block.rules_version)
        rules = self.control.for_history(self.publisher, rules, at_least)
        block.rules_version = rules.version
        keep_stored(block, stored, rules)
        return rules

    def _wrong_slot(self, block: RawBlock) -> str | None:
        if self.connection and block.origin == ORIGIN_IMPORT:
            slot = known_slot(self.connection, block.chain_id, block.hash, block.parent)
            if slot not in (None, block.height):
                return f"the stored blocks show that its slot is {slot}"
        return None


def keep_stored(block: RawBlock, stored: Stored, rules: Rules) -> None:
    """Keeps the transactions that no list of these rules may know of."""
    if rules.filters(block.chain_id) and stored.hash in (None, block.hash):
        unseen = () if block.traced else stored.traced
        block.kept[:] = sorted({*block.kept, *stored.kept, *unseen})
