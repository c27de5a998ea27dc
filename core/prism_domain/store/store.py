"""Writes records under the rule of revisions: a higher one removes its block's older rows."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from psycopg.errors import UniqueViolation

from prism_core.chain import SOLANA
from prism_core.topics import Topic
from prism_domain.coverage.folding import unfold
from prism_domain.coverage.plans import HEIGHTS, planned
from prism_domain.coverage.watermark import retreat
from prism_domain.store.accounts import drop_accounts
from prism_domain.store.block_facts import ask_for_check, note_final, note_withdrawn
from prism_domain.store.chain_tables import ChainTables, tables_of
from prism_domain.store.copying import Loader
from prism_domain.store.locks import own_rows, partition_key, share_rows
from prism_domain.store.packed import Packed
from prism_domain.store.partitions import RANGE_OF, Budget, add_partitions, partition_name
from prism_domain.store.rows import Unstorable
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column, scalar

_WARY_SECONDS = 60

_SURVEY = """
SELECT h, revision, low,
    ARRAY(SELECT name FROM unnest(%(names)s::text[]) name
        WHERE to_regclass(quote_ident(name || low)) IS NULL),
    NOT pg_try_advisory_xact_lock_shared({partition_key})
FROM unnest({heights}) h
LEFT JOIN LATERAL (
    SELECT revision FROM revisions WHERE (chain_id, height) = ({chain}, h) OFFSET 0) r ON true
LEFT JOIN LATERAL {range} p ON h < high
"""
_NOTE_ADDED = "INSERT INTO changes SELECT %s, * FROM unnest(%s::int8[], %s::text[], %s::int8[])"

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


Batches = Mapping[Topic[Any], Sequence[Any]]
Places = Counter[tuple[int, int]]
"""How many records each height and revision has."""


class _Survey(NamedTuple):
    revisions: dict[int, int]
    ranges: dict[int, int]
    """Both by height. A range goes by its lowest height."""
    merged: set[str]
    """The partitions that would hold those ranges, had they not been merged into lower ones."""
    expiring: set[int]
    """The ranges that retention is dropping."""


class Store:
    def __init__(self, connection: Connection, partition_span: int | Budget | None) -> None:
        """With no span, the tables are a private copy: it has no partitions and needs no lock."""
        self.connection = connection
        self.span = partition_span
        self._loaders: dict[Topic[Any], Loader] = {}
        self._wary_until = defaultdict[Topic[Any], float](float)

    def _loader(self, topic: Topic[Any]) -> Loader:
        if topic not in self._loaders:
            self._loaders[topic] = Loader(self.connection, topic)
        return self._loaders[topic]

    def write(self, topic: Topic[Any], records: Sequence[Any]) -> dict[int, int]:
        """Commits the records, and returns how many rows that changed on each chain."""
        return self.write_together({topic: records})[topic]

    def write_together(self, batches: Batches) -> dict[Topic[Any], dict[int, int]]:
        """The same for several topics, in one transaction for each chain."""
        written: dict[Topic[Any], dict[int, int]] = {topic: {} for topic in batches}
        chains = defaultdict[int, dict[Topic[Any], Sequence[Any]]](dict)
        for topic, records in batches.items():
            if topic.family:
                for chain_id, own in _by_chain(topic, records).items():
                    chains[chain_id][topic] = own
            else:
                with self.connection.transaction():
                    written[topic][SOLANA] = self._loader(topic).merge(records)
        for chain_id, parts in chains.items():
            for topic, count in self._write_chain(tables_of(chain_id), parts).items():
                written[topic][chain_id] = count
        return written

    def _write_chain(self, tables: ChainTables, batches: Batches) -> dict[Topic[Any], int]:
        chain_id, place = tables.chain_id, attrgetter(tables.family.height, "revision")
        places: dict[Topic[Any], Places] = {
            topic: records.places if isinstance(records, Packed) else Counter(map(place, records))
            for topic in (*tables.events, tables.accounts, tables.manifest)  # as a round locks them
            if (records := batches.get(topic))
        }
        every = sorted(set().union(*places.values()))
        ranged = {h for t in places if self.span and t is not tables.accounts for h, _ in places[t]}
        while True:
            try:
                with self.connection.transaction():
                    found = self._survey(places, chain_id, {height for height, _ in every})
                    newer = {h: r for h, r in every if r > found.revisions.get(h, 0)}
                    homeless = ranged - found.ranges.keys()
                    awaited = found.expiring if ranged or newer else set()
                    if not (newer or homeless or awaited):
                        void = {(h, r) for h, r in every if r < found.revisions.get(h, 0)}
                        changed = self._load(tables, batches, places, void, found)
                        break
            except UniqueViolation:
                if all(map(self._is_wary, places)):
                    raise
                self._note_repeat(*places)
                continue
            for low in awaited:
                key = partition_key(chain_id, low)
                self.connection.execute(sql("SELECT pg_advisory_xact_lock_shared({key})", key=key))
            if homeless and self.span:
                add_partitions(self.connection, chain_id, homeless, self.span)
            self.revise(chain_id, newer)
        paid = (batches[topic] for topic in places if topic.table in tables.family.payer_tables)
        if void and chain_id == SOLANA:
            self._forget_payers(tables, [r for own in paid for r in own if place(r) in void])
        return changed

    def _load(
        self,
        tables: ChainTables,
        batches: Batches,
        places: Mapping[Topic[Any], Places],
        void: Set[tuple[int, int]],
        found: _Survey,
    ) -> dict[Topic[Any], int]:
        """Repeats are rare and come in runs, so the merge is paid for only after one was seen."""
        place = attrgetter(tables.family.height, "revision")
        changed, added = {}, list[tuple[int, str | None, int]]()
        for topic, counts in places.items():
            kept, loader = batches[topic], self._loader(topic)
            if not void.isdisjoint(counts):
                kept = [record for record in kept if place(record) not in void]
            if topic is tables.manifest:
                self._note_facts(tables, batches[topic], kept)
                kept = [manifest for manifest in kept if not manifest.withdrawn]
            if kept is not batches[topic]:
                counts = Counter(map(place, kept))
            if home := self._home(topic, tables, {height for height, _ in counts}, found):
                loader.copy(home, kept)
                changed[topic] = len(kept)
                added += [(height, topic.table, count) for (height, _), count in counts.items()]
            else:
                changed[topic] = loader.merge(kept) if kept else 0
                if changed[topic] < len(kept):
                    self._note_repeat(topic)
        if added:  # the work of the parents' triggers, which would make COPY insert row by row
            columns = map(list, zip(*added, strict=True))
            planned(self.connection, _NOTE_ADDED, [tables.chain_id, *columns])
        return changed

    def _home(
        self, topic: Topic[Any], tables: ChainTables, heights: Set[int], found: _Survey
    ) -> str | None:
        """The one partition that the rows can be copied straight into."""
        if not self.span or topic is tables.accounts or self._is_wary(topic):
            return None
        lows = {found.ranges[height] for height in heights}
        name = partition_name(topic, tables.chain_id, lows.pop()) if len(lows) == 1 else None
        return None if name in found.merged else name

    def _is_wary(self, topic: Topic[Any]) -> bool:
        return time.monotonic() < self._wary_until[topic]

    def _note_repeat(self, *topics: Topic[Any]) -> None:
        self._wary_until.update(dict.fromkeys(topics, time.monotonic() + _WARY_SECONDS))

    def _survey(self, topics: Iterable[Topic[Any]], chain_id: int, heights: Set[int]) -> _Survey:
        """Shares the locks, and then reads what a batch depends on."""
        if not self.span:
            return _Survey(self.revisions(chain_id, heights), {}, set(), set())
        share, survey = _survey_of(chain_id)
        planned(self.connection, share, None)
        names = [partition_name(topic, chain_id, "") for topic in topics]
        rows = planned(self.connection, survey, {"names": names, "heights": list(heights)})
        return _Survey(
            {height: revision or 0 for height, revision, *_ in rows},
            {height: low for height, _, low, *_ in rows if low is not None},
            {f"{name}{low}" for _, _, low, names, _ in rows for name in names},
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
        if void and scalar(self.connection, found, params):
            with self.connection.transaction():
                if self.span:
                    self.connection.execute(own_rows(tables.chain_id))
                drop_accounts(self.connection, tables, at, params, live=bool(self.span))

    def revisions(self, chain_id: int, heights: Iterable[int]) -> dict[int, int]:
        return _read_revisions(self.connection, chain_id, heights)

    def revise(self, chain_id: int, revisions: Mapping[int, int]) -> None:
        revise(self.connection, tables_of(chain_id), revisions, live=bool(self.span))


@cache
def _survey_of(chain_id: int) -> tuple[str, str]:
    survey = sql(
        _SURVEY,
        heights=HEIGHTS,
        partition_key=partition_key(chain_id, "low"),
        range=sql(RANGE_OF, chain=chain_id, h="h"),
        chain=chain_id,
    )
    return share_rows(chain_id).as_string(), survey.as_string()


def _by_chain(topic: Topic[Any], records: Sequence[Any]) -> Mapping[int, Sequence[Any]]:
    if "chain_id" not in topic.message.DESCRIPTOR.fields_by_name:
        return {SOLANA: records} if records else {}
    chains = defaultdict(list)
    for record in records:
        chains[record.chain_id].append(record)
    if SOLANA in chains:
        raise Unstorable("an EVM record names no chain")
    return chains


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
