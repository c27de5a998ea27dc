"""Writes one topic's records: COPY into this connection's staging table, then merge."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from prism_core.chain import SOLANA
from prism_core.topics import Topic
from prism_writer.database import COLUMNS_ONLY, OWN_ROWS, SHARE_ROWS, Connection, column
from prism_writer.families import FAMILIES, Family, family_of
from prism_writer.merge import merge_sql
from prism_writer.partitions import add_partitions, uncovered
from prism_writer.rows import Layout


class Store:
    def __init__(self, connection: Connection, partition_span: int | None) -> None:
        """With no span, the tables are a scratch copy: it has no partitions and needs no lock."""
        self.connection = connection
        self._span = partition_span
        self._layouts: dict[Topic[Any], Layout] = {}

    def layout(self, topic: Topic[Any]) -> Layout:
        if topic not in self._layouts:
            self._layouts[topic] = Layout(self.connection, topic)
        return self._layouts[topic]

    def write(self, topic: Topic[Any], records: Sequence[Any]) -> dict[int, int]:
        """Commits the records, and returns how many rows that changed on each chain."""
        if not topic.family:
            with self.connection.transaction():
                return {SOLANA: self._merge(topic, records)}
        chains: Mapping[int, Sequence[Any]] = {SOLANA: records}
        if "chain_id" in topic.message.DESCRIPTOR.fields_by_name:
            chains = by_chain = defaultdict(list)
            for record in records:
                by_chain[record.chain_id].append(record)
            if SOLANA in by_chain:
                raise ValueError("an EVM record names no chain")
        return {chain: self._write_chain(topic, chain, part) for chain, part in chains.items()}

    def _write_chain(self, topic: Topic[Any], chain_id: int, records: Sequence[Any]) -> int:
        family = FAMILIES[topic.family]
        place = attrgetter(family.height, "revision")
        places: set[tuple[int, int]] = set(map(place, records))
        heights = {height for height, _ in places}
        while True:
            with self.connection.transaction():
                self._lock(SHARE_ROWS)
                current = self.revisions(chain_id, heights)
                newer = {h: r for h, r in sorted(places) if r > current.get(h, 0)}
                partitioned = self._span and topic is not family.accounts
                homeless = partitioned and uncovered(self.connection, chain_id, heights)
                if not newer and not homeless:
                    if topic is family.manifest:
                        records = self._without_withdrawn(family, chain_id, records)
                    if void := {(h, r) for h, r in places if r < current.get(h, 0)}:
                        records = [record for record in records if place(record) not in void]
                    return self._merge(topic, records)
            if homeless and self._span:
                add_partitions(self.connection, chain_id, homeless, self._span)
            self.revise(chain_id, newer)

    def _merge(self, topic: Topic[Any], records: Sequence[Any]) -> int:
        layout = self.layout(topic)
        stage = f"stage_{layout.table}"
        self.connection.execute(
            f"""CREATE TEMP TABLE IF NOT EXISTS {stage} (LIKE {layout.table} {COLUMNS_ONLY})
            ON COMMIT DELETE ROWS"""
        )
        copy_sql = f"COPY {stage} ({layout.listed()}) FROM STDIN (FORMAT binary)"
        with self.connection.cursor().copy(copy_sql) as copy:
            copy.set_types(layout.types)
            for row in layout.rows(records):
                copy.write_row(row)
        return self.connection.execute(merge_sql(topic, layout, stage)).rowcount

    def _lock(self, lock: str) -> None:
        if self._span:
            self.connection.execute(lock)

    def _without_withdrawn(
        self, family: Family, chain_id: int, manifests: Sequence[Any]
    ) -> list[Any]:
        for manifest in manifests:
            if manifest.withdrawn:
                height, hash_ = getattr(manifest, family.height), getattr(manifest, family.hash)
                self.note_withdrawn(chain_id, height, hash_, manifest.revision)
        return [manifest for manifest in manifests if not manifest.withdrawn]

    def note_withdrawn(self, chain_id: int, height: int, hash_: str, revision: int) -> None:
        self.connection.execute(
            """INSERT INTO withdrawn_blocks AS old VALUES (%s, %s, %s, to_timestamp(%s / 1e6))
            ON CONFLICT (chain_id, height, hash)
            DO UPDATE SET withdrawn_at = least(old.withdrawn_at, excluded.withdrawn_at)""",
            [chain_id, height, hash_, revision],
        )

    def revisions(self, chain_id: int, heights: Iterable[int]) -> dict[int, int]:
        sql = "SELECT height, revision FROM revisions WHERE chain_id = %s AND height = ANY(%s)"
        return dict(self.connection.execute(sql, [chain_id, list(heights)]).fetchall())

    def revise(self, chain_id: int, revisions: Mapping[int, int]) -> None:
        """Removes all rows of each height whose revision is higher than the stored one."""
        if not revisions:
            return
        family = family_of(chain_id)
        with self.connection.transaction():
            self._lock(OWN_ROWS)
            heights = column(
                self.connection,
                """INSERT INTO revisions AS old SELECT %s, * FROM unnest(%s::int8[], %s::int8[])
                ON CONFLICT (chain_id, height) DO UPDATE SET revision = excluded.revision
                WHERE excluded.revision > old.revision RETURNING height""",
                [chain_id, list(revisions), list(revisions.values())],
            )
            if not heights:
                return
            at = f"{family.on(chain_id, 't')} AND t.{family.height} = ANY(%(heights)s)"
            for topic in family.partitioned:
                self.connection.execute(
                    f"DELETE FROM {topic.table} t WHERE {at}", {"heights": heights}
                )
            self.drop_accounts(chain_id, family.accounts_at(chain_id), {"heights": heights})
            if self._span:
                self._retreat(chain_id, heights)

    def _retreat(self, chain_id: int, heights: list[int]) -> None:
        """The watermark falls back in the transaction that takes the rows away."""
        self.connection.execute(
            "DELETE FROM block_checks WHERE chain_id = %s AND height = ANY(%s)", [chain_id, heights]
        )
        self.connection.execute(
            """UPDATE chains SET
                complete_through = CASE WHEN %(low)s > complete_from THEN %(low)s - 1 END,
                complete_from = CASE WHEN %(low)s > complete_from THEN complete_from END
            WHERE chain_id = %(chain)s
                AND complete_through >= %(low)s AND complete_from <= %(high)s""",
            {"chain": chain_id, "low": min(heights), "high": max(heights)},
        )

    def drop_accounts(self, chain_id: int, where: str, params: Mapping[str, Any]) -> int:
        """Deletes the accounts `t`, and works them out again from the transactions that remain."""
        family = family_of(chain_id)
        sql = f"DELETE FROM {family.accounts.table} t WHERE {where} RETURNING {family.account}"
        if addresses := column(self.connection, sql, params):
            # Only each account's first and last: a busy one has millions, and writers wait on this.
            ends = (
                f"""SELECT edge.* FROM unnest(%(who)s::text[]) who, LATERAL (
                    SELECT {family.account_row} FROM {table} t
                    WHERE {family.on(chain_id, "t")} AND t.{family.payer} = who
                    ORDER BY t.{family.height} {order}, t.tx_index {order} LIMIT 1) edge"""
                for table in family.payer_tables
                for order in ("ASC", "DESC")
            )
            self._merge_accounts(family, ends, {"who": addresses})
        return len(addresses)

    def derive_accounts(self, chain_id: int, where: str, params: Mapping[str, Any]) -> None:
        """Merges in the accounts that the stored transactions `t` imply."""
        family = family_of(chain_id)
        where = f"{family.on(chain_id, 't')} AND {where}"
        rows = (
            f"SELECT {family.account_row} FROM {t} t WHERE {where}" for t in family.payer_tables
        )
        self._merge_accounts(family, rows, params)

    def _merge_accounts(
        self, family: Family, queries: Iterable[str], params: Mapping[str, Any]
    ) -> None:
        topic, source = family.accounts, " UNION ALL ".join(queries)
        self.connection.execute(merge_sql(topic, self.layout(topic), f"({source})"), params)
