"""A private copy of the tables, filled by the writer's own code and compared with the real ones.

Its tables are temporary, so however a command ends, PostgreSQL removes them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from psycopg.sql import Composed, Identifier

from prism_core.chain import SOLANA
from prism_core.topics import Topic
from prism_decode.projections import PROJECTIONS
from prism_domain.store.partitions import columns_of, range_size
from prism_domain.store.rows import layout_of, of
from prism_domain.store.store import Store
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import column, connect, scalar
from prism_runtime.settings import Settings

BASIS = (
    "rules_version",
    "block_mark",
    "projections",
    "scope",
    "proof",
    "origin",
    "kept",
    "asked_version",
)
"""The columns that say how a row was made, and not what it holds."""

_LATE = "coalesce(t.{c}, CASE t.rules_version WHEN 0 THEN s.{c} END)"
_IF_STATED = dict.fromkeys(("token_2022", "reference"), "coalesce(t.{c}, s.{c})")
"""Null in both releases' rows of `asset_transfers` and `failed_transactions`."""
_BOOKKEEPING = ("revisions", "withdrawn_blocks", "final_blocks", "dead_letters")
_CHAINS = """
SELECT %s FROM pg_temp.blocks UNION SELECT chain_id FROM pg_temp.evm_blocks
UNION SELECT chain_id FROM pg_temp.revisions ORDER BY 1
"""


def copy_of(topic: Topic[Any]) -> Identifier:
    return Identifier("pg_temp", str(topic.table))


def same_key(topic: Topic[Any]) -> Composed:
    """Of the real row `t` and the copy's `s`."""
    return joined((sql("t.{k} = s.{k}", k=name) for name in layout_of(topic).key), " AND ")


def same_row(topic: Topic[Any], basis_too: bool = False) -> Composed:
    """Each copy of a block has its own time, and the first release left some columns null."""
    layout = layout_of(topic)
    ignored = {*layout.key, "created_at", *(() if basis_too else BASIS)}
    rest = [name for name in layout.columns if name not in ignored]
    late = {n for p in PROJECTIONS if p.topic is topic for n, c in p.columns.items() if c.late}
    return sql(
        "{key} AND ({real}) IS NOT DISTINCT FROM ({copied})",
        key=same_key(topic),
        real=joined(
            sql(_LATE if name in late else _IF_STATED.get(name, "t.{c}"), c=name) for name in rest
        ),
        copied=of("s", rest),
    )


class TempTables:
    """In SQL, a bare name is the real table and pg_temp.name is the copy."""

    def __init__(self, settings: Settings) -> None:
        self.connection = connection = connect(settings, own_session=True)
        self.live = Store(connection, range_size(settings))
        self._copy = Store(connection, None)
        connection.execute("SET temp_buffers = '256MB'")
        self._path = scalar(connection, "SHOW search_path")
        self._search(f"{self._path}, pg_temp")
        for table in _BOOKKEEPING:
            connection.execute(sql("CREATE TEMP TABLE {t} (LIKE {t} INCLUDING ALL)", t=table))
        for p in PROJECTIONS:
            create = "CREATE TEMP TABLE {t} ({columns}, PRIMARY KEY ({key}))"
            connection.execute(
                sql(create, t=p.table, columns=columns_of(p.table), key=joined(p.key))
            )
        names = (*_BOOKKEEPING, *(p.table for p in PROJECTIONS))
        self._tables = joined(Identifier("pg_temp", name) for name in names)

    def _search(self, path: str) -> None:
        self.connection.execute("SELECT set_config('search_path', %s, false)", [path])

    @contextmanager
    def filling(self) -> Iterator[Store]:
        """While this is open, the writer's SQL reaches the copy."""
        self._search(f"pg_temp, {self._path}")
        yield self._copy
        self._search(f"{self._path}, pg_temp")

    def analyze(self) -> None:
        """Autovacuum never sees temporary tables."""
        self.connection.execute(sql("ANALYZE {tables}", tables=self._tables))

    def clear(self) -> None:
        self.connection.execute(sql("TRUNCATE {tables}", tables=self._tables))

    def chains(self) -> list[int]:
        """Those of which the copy holds a manifest or a withdrawal."""
        return column(self.connection, _CHAINS, [SOLANA])
