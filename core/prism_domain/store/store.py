"""Writes records under the rule of revisions: a higher one removes its block's older rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple, cast

from psycopg.sql import Literal

from prism_core.chain import SOLANA
from prism_core.topics import Topic
from prism_domain.coverage.folding import unfold
from prism_domain.coverage.watermark import retreat
from prism_domain.store.accounts import drop_accounts
from prism_domain.store.block_facts import ask_for_check, note_final, note_withdrawn
from prism_domain.store.chain_tables import ChainTables, tables_of
from prism_domain.store.copying import Loader, Repeated
from prism_domain.store.locks import own_rows, partition_key, share_rows
from prism_domain.store.packed import Packed
from prism_domain.store.partitions import RANGE_OF, Budget, add_partitions, partition_name
from prism_domain.store.rows import Unstorable
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column, scalar

_SURVEY = """{share_rows};
SELECT h, revision, low, to_regclass(quote_ident({partition} || low)) IS NULL,
    NOT pg_try_advisory_xact_lock_shared({partition_key})
FROM unnest({heights}::int8[]) h
LEFT JOIN revisions r ON r.chain_id = {chain} AND r.height = h
    AND r.height BETWEEN {lowest} AND {highest}
LEFT JOIN LATERAL {range} p ON h < high
"""

_RAISE = """
INSERT INTO revisions AS old SELECT %s, * FROM unnest(%s::int8[], %s::int8[])
ON CONFLICT (chain_id, height) DO UPDATE SET revision = excluded.revision
WHERE excluded.revision > old.revision RETURNING height
"""
_DELETE = "DELETE FROM {table} t WHERE {on_t} AND t.{height} = ANY(%(heights)s)"
_VOID_DECODED = """
UPDATE decoded_blocks d SET state = 'void' FROM revisions r
WHERE (d.chain_id, d.height) = (r.chain_id, r.height) AND d.revision < r.revision
    AND r.chain_id = %s AND r.height = ANY(%s)
"""


class _Survey(NamedTuple):
    revisions: dict[int, int]
    partitions: dict[int, int | None]
    """Both by height. None in a range whose partition was merged into a lower one."""
    expiring: set[int]
    """The partitions that retention is dropping."""


class Store:
    def __init__(self, connection: Connection, partition_span: int | Budget | None) -> None:
        """With no span, the tables are a private copy: it has no partitions and needs no lock."""
        self.connection = connection
        self.span = partition_span
        self._loaders: dict[Topic[Any], Loader] = {}

    def _loader(self, topic: Topic[Any]) -> Loader:
        if topic not in self._loaders:
            self._loaders[topic] = Loader(self.connection, topic)
        return self._loaders[topic]

    def write(self, topic: Topic[Any], records: Sequence[Any]) -> dict[int, int]:
        """Commits the records, and returns how many rows that changed on each chain."""
        if not topic.family:
            with self.connection.transaction():
                return {SOLANA: self._loader(topic).merge(records)}
        is_event = isinstance(records, Packed) and topic in tables_of(SOLANA).events
        if is_event and self.span and self._loader(topic).append_packed(cast(Packed, records)):
            return {SOLANA: len(records)}
        chains: Mapping[int, Sequence[Any]] = {SOLANA: records}
        if "chain_id" in topic.message.DESCRIPTOR.fields_by_name:
            chains = by_chain = defaultdict(list)
            for record in records:
                by_chain[record.chain_id].append(record)
            if SOLANA in by_chain:
                raise Unstorable("an EVM record names no chain")
        return {c: self._write_chain(topic, tables_of(c), part) for c, part in chains.items()}

    def _write_chain(self, topic: Topic[Any], tables: ChainTables, records: Sequence[Any]) -> int:
        chain_id, place = tables.chain_id, attrgetter(tables.family.height, "revision")
        places: set[tuple[int, int]] = set(
            records.places if isinstance(records, Packed) else map(place, records)
        )
        heights = {height for height, _ in places}
        partitioned = self.span and topic is not tables.accounts
        while True:
            with suppress(Repeated), self.connection.transaction():
                current, homes, expiring = self._survey(topic, chain_id, heights)
                newer = {h: r for h, r in sorted(places) if r > current.get(h, 0)}
                homeless = partitioned and heights - homes.keys()
                awaited = expiring if partitioned or newer else set()
                if not (newer or homeless or awaited):
                    void = {(h, r) for h, r in places if r < current.get(h, 0)}
                    kept = [r for r in records if place(r) not in void] if void else records
                    if topic is tables.manifest:
                        self._note_facts(tables, records, kept)
                        kept = [manifest for manifest in kept if not manifest.withdrawn]
                    changed = self._loader(topic).load(chain_id, kept, set(homes.values()))
                    break
            for low in awaited:
                key = partition_key(chain_id, low)
                self.connection.execute(sql("SELECT pg_advisory_xact_lock_shared({key})", key=key))
            if homeless and self.span:
                add_partitions(self.connection, chain_id, homeless, self.span)
            self.revise(chain_id, newer)
        if void and chain_id == SOLANA and topic.table in tables.family.payer_tables:
            self._forget_payers(tables, [record for record in records if place(record) in void])
        return changed

    def _survey(self, topic: Topic[Any], chain_id: int, heights: Set[int]) -> _Survey:
        """Shares the locks and reads what a batch depends on, in one round trip."""
        if not self.span:
            return _Survey(self.revisions(chain_id, heights), {}, set())
        query = sql(
            _SURVEY,
            share_rows=share_rows(chain_id),
            partition=Literal(partition_name(topic, chain_id, "")),
            partition_key=partition_key(chain_id, "low"),
            range=sql(RANGE_OF, chain=chain_id, h="h"),
            heights=Literal(f"{{{','.join(map(str, heights))}}}"),
            chain=chain_id,
            lowest=min(heights),
            highest=max(heights),
        )
        cursor = self.connection.execute(query)
        cursor.nextset()
        rows = cursor.fetchall()
        return _Survey(
            {height: revision or 0 for height, revision, *_ in rows},
            {h: None if merged else low for h, _, low, merged, _ in rows if low is not None},
            {low for _, _, low, _, taken in rows if taken},
        )

    def _note_facts(
        self, tables: ChainTables, manifests: Sequence[Any], current: Sequence[Any]
    ) -> None:
        connection, chain_id = self.connection, tables.chain_id
        block = attrgetter(tables.family.height, tables.family.hash)
        withdrawn = [manifest for manifest in manifests if manifest.withdrawn]
        for manifest in withdrawn:
            height, hash_ = block(manifest)
            note_withdrawn(connection, chain_id, height, hash_, manifest.revision)
        if self.span:
            unfold(connection, tables, [block(manifest)[0] for manifest in current])
            ask_for_check(connection, chain_id, [block(manifest)[0] for manifest in withdrawn])
        for repair in (False, True):
            final = (m for m in current if m.final and bool(m.revision) == repair)
            note_final(connection, chain_id, dict(map(block, final)), overrule=repair)

    def _forget_payers(self, tables: ChainTables, void: Sequence[Any]) -> None:
        """A revision finds balances by their transactions, and these had not come yet."""
        at = tables.sql("{account_at}")
        params = {"heights": [r.slot for r in void], "payers": [r.fee_payer for r in void]}
        found = tables.sql("SELECT true FROM {accounts} t WHERE {at} LIMIT 1", at=at)
        if scalar(self.connection, found, params):
            with self.connection.transaction():
                if self.span:
                    self.connection.execute(own_rows(tables.chain_id))
                drop_accounts(self.connection, tables, at, params, live=bool(self.span))

    def revisions(self, chain_id: int, heights: Iterable[int]) -> dict[int, int]:
        return _read_revisions(self.connection, chain_id, heights)

    def revise(self, chain_id: int, revisions: Mapping[int, int]) -> None:
        revise(self.connection, tables_of(chain_id), revisions, live=bool(self.span))


def revise(
    connection: Connection, tables: ChainTables, revisions: Mapping[int, int], live: bool = True
) -> None:
    """Removes all rows of each height whose revision is higher than the stored one."""
    if not revisions:
        return
    with connection.transaction():
        if live:
            connection.execute(own_rows(tables.chain_id))
        raised = [tables.chain_id, list(revisions), list(revisions.values())]
        if heights := column(connection, _RAISE, raised):
            if live:
                unfold(connection, tables, heights)
                connection.execute(_VOID_DECODED, [tables.chain_id, heights])
                retreat(connection, tables.chain_id, heights)
            _remove_rows(connection, tables, heights, live)


def revise_newer(
    connection: Connection, chain_id: int, revisions: Mapping[int, int], live: bool = True
) -> None:
    """Looks first, so that a repeated revision does not hold up the writers with the lock."""
    stored = _read_revisions(connection, chain_id, revisions) if revisions else {}
    newer = {h: revision for h, revision in revisions.items() if revision > stored.get(h, 0)}
    revise(connection, tables_of(chain_id), newer, live)


def _read_revisions(connection: Connection, chain: int, heights: Iterable[int]) -> dict[int, int]:
    query = "SELECT height, revision FROM revisions WHERE chain_id = %s AND height = ANY(%s)"
    return dict(connection.execute(query, [chain, list(heights)]).fetchall())


def _remove_rows(
    connection: Connection, tables: ChainTables, heights: list[int], live: bool
) -> None:
    params = {"heights": heights}
    payers: set[str] = set()
    for topic in tables.partitioned:
        delete = tables.sql(_DELETE, table=str(topic.table))
        if topic.table in tables.family.payer_tables:
            payers.update(column(connection, delete + tables.sql(" RETURNING {payer}"), params))
        else:
            connection.execute(delete, params)
    at = tables.sql("{account_at}")
    drop_accounts(connection, tables, at, params | {"payers": list(payers)}, live)
