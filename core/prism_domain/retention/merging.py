"""Merges a run of a table's partitions into one.

One transaction copies them into a new table and puts that in their place. So a crash
changes nothing, no trigger fires, and the next round goes on from whatever the catalog shows.
"""

import logging
import time
from typing import NamedTuple

from psycopg.errors import LockNotAvailable
from psycopg.rows import class_row
from psycopg.sql import SQL, Composable, Identifier, Literal

from prism_core.family import family_of
from prism_domain.decoders.schema import note_losses
from prism_domain.retention.small import GRANTEE, Merge, sources_of
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.locks import BRIEFLY, give_way, own_rows, shut_out
from prism_domain.store.partitions import OWN_PARTITIONS
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import Connection, column, scalar

_PAGES_AT_ONCE = 512
_USUALLY_SAME = ("projections", "scope", "proof", "origin", "kept", "counts", "dead_letters")
"""In the manifests of idle blocks, where they take half of the row."""

_GRANTEES = sql(
    """SELECT DISTINCT {grantee} FROM pg_class, aclexplode(relacl)
    WHERE oid = %s::regclass AND grantee <> relowner""",
    grantee=GRANTEE,
)
_COLUMNS = """
SELECT attname AS name, concat_ws(' ', format_type(atttypid, atttypmod),
        'COLLATE ' || nullif(attcollation, 0)::regcollation,
        CASE WHEN attnotnull THEN 'NOT NULL' END) AS declaration,
    coalesce(pg_get_expr(adbin, adrelid), 'NULL') AS default,
    EXISTS (
        SELECT FROM pg_depend WHERE (refobjid, refobjsubid) = (attrelid, attnum)
            AND objid IS DISTINCT FROM d.oid) AS needed
FROM pg_attribute LEFT JOIN pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum)
WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
"""
_COMMONEST = """
SELECT {texts} FROM (SELECT * FROM {table} WHERE {bounds} LIMIT 5000) sample
GROUP BY {texts} ORDER BY count(*) DESC LIMIT 1
"""
_RESTORE = """
ALTER TABLE {merged} ADD {name} {declaration} DEFAULT {value};
ALTER TABLE {merged} ALTER {name} SET DEFAULT {default}
"""
# With the constraint, attaching need not read the rows while everyone waits.
_CREATE = """
CREATE TABLE {merged} (
    LIKE {table} INCLUDING DEFAULTS INCLUDING GENERATED INCLUDING CONSTRAINTS INCLUDING INDEXES,
    CONSTRAINT bounds CHECK ({bounds}))
"""
_READ = """
COPY (SELECT {columns} FROM {source} t
    WHERE ctid >= '({first},0)' AND ctid < '({stop},0)' AND {only})
TO STDOUT (FORMAT binary)
"""
# Frozen rows are there for every snapshot. Otherwise an older one would find the heights empty.
_WRITE = "COPY {merged} ({columns}) FROM STDIN (FORMAT binary, FREEZE)"
_PAGES = "SELECT pg_relation_size(%s) / current_setting('block_size')::int"
_USERS = """
SELECT virtualtransaction FROM pg_locks WHERE relation = %s::regclass AND pid <> pg_backend_pid()
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_SWAP = """
DROP TABLE {sources}; ALTER TABLE {merged} RENAME TO {name};
ALTER TABLE {table} ATTACH PARTITION {renamed} FOR VALUES FROM {low} TO {high};
ALTER TABLE {renamed} DROP CONSTRAINT bounds
"""
_REBOOK = """
WITH others AS (DELETE FROM decoded_partitions WHERE name = ANY(%s))
UPDATE decoded_partitions SET high = %s WHERE name = %s
"""

log = logging.getLogger(__name__)


class _Column(NamedTuple):
    name: str
    declaration: str
    default: str
    needed: bool
    """By an index, a constraint or a generated column."""


def merge(connection: Connection, due: Merge) -> None:
    """Raises, with nothing changed, once anyone waits for it or keeps the table busy."""
    first, heights = due.partitions[0], due.heights
    sources = joined(partition.sql for partition in due.partitions)
    _outwait_queries(connection, due.table)
    with connection.transaction():
        connection.execute("SET LOCAL lock_timeout = '2s'")  # by then autovacuum has given way
        connection.execute(sql("LOCK {sources} IN SHARE MODE", sources=sources))
        copy_aside(connection, due)

        # A writer finds a partition's name, and then copies into it, under its share of these.
        writers = own_rows(due.chain_id)
        if due.decoder:
            writers = sql("SELECT pg_advisory_xact_lock({id})", id=due.decoder.id)
        readers = sql("LOCK ONLY {table}, {sources}", table=due.table, sources=sources)
        locks = joined([BRIEFLY, writers, sql(OWN_PARTITIONS), readers], "; ")
        shut_out(connection, locks, polite=True)
        now = sources_of(connection, due.table, due.chain_id, heights)
        if [(s.partition, s.grants, s.customized) for s in now] != [
            (s.partition, s.grants, False) for s in due.sources
        ]:
            raise LockNotAvailable("the partitions changed while they were copied")
        swap_in(connection, due)
        if due.decoder:
            others = [partition.name for partition in due.partitions[1:]]
            connection.execute(_REBOOK, [others, heights.high, first.name])
            note_losses(connection, due.decoder, first.name)
    log.debug("merged %d partitions into %s, %s", len(due.sources), first.name, heights)


def copy_aside(connection: Connection, due: Merge, only: Composable | None = None) -> None:
    """With the partitions locked against writers. `only` is a condition on the row `t`.

    A copy of all rows gives way to others. Thinning cannot wait, so it does not.
    """
    merged, bounds = _copy_of(due), due.heights.condition
    connection.execute(sql(_CREATE, merged=merged, table=due.table, bounds=bounds))
    if only:
        _copy_rows(connection, due, merged, _columns_of(connection, merged), only, polite=False)
    else:
        _fill(connection, due, merged)
    _give_grants(connection, merged, due.sources[0].grants)
    connection.execute(sql("ANALYZE {merged}", merged=merged))


def swap_in(connection: Connection, due: Merge) -> None:
    """Puts the copy in the partitions' place, with the table locked against everyone."""
    first, sources = due.partitions[0], joined(partition.sql for partition in due.partitions)
    names = {"table": due.table, "merged": _copy_of(due), "renamed": first.sql, "sources": sources}
    low, high = map(tables_of(due.chain_id).bound, (due.heights.low, due.heights.high))
    connection.execute(sql(_SWAP, name=first.name, low=low, high=high, **names))


def _copy_of(due: Merge) -> Identifier:
    first = due.partitions[0]
    return Identifier(first.schema, f"{first.name[:55]}_merged")


def _columns_of(connection: Connection, table: Identifier) -> list[_Column]:
    cursor = connection.cursor(row_factory=class_row(_Column))
    return cursor.execute(_COLUMNS, [table.as_string()]).fetchall()


def _outwait_queries(connection: Connection, table: Identifier) -> None:
    """Behind a long one, such as pg_dump, the swap would only hold everyone up and fail."""
    running = set(column(connection, _USERS, [table.as_string()]))
    deadline = time.monotonic() + 1
    while running:
        if time.monotonic() > deadline:
            raise LockNotAvailable("a long query is using the table")
        time.sleep(0.05)
        running.intersection_update(column(connection, _USERS, [table.as_string()]))


def _fill(connection: Connection, due: Merge, merged: Identifier) -> None:
    """A row stores nothing for a column that was added after it with a default. So the manifests
    with the commonest values are copied first, and without those columns."""
    columns = _columns_of(connection, merged)
    rest: Composable = SQL("true")
    if due.table == Identifier(family_of(due.chain_id).manifests):
        same = [each for each in columns if each.name in _USUALLY_SAME and not each.needed]
        texts = joined(sql("{name}::text", name=each.name) for each in same)
        commonest = sql(_COMMONEST, texts=texts, table=due.table, bounds=due.heights.condition)
        if same and (found := connection.execute(commonest).fetchone()):
            values = [Literal(value) for value in found]
            rest = sql("({texts}) IS DISTINCT FROM ({them})", texts=texts, them=joined(values))
            for each in same:
                connection.execute(sql("ALTER TABLE {t} DROP {name}", t=merged, name=each.name))
            own = [each for each in columns if each not in same]
            _copy_rows(connection, due, merged, own, sql("NOT ({rest})", rest=rest))
            for each, value in zip(same, values, strict=True):
                words = {"declaration": SQL(each.declaration), "default": SQL(each.default)}
                connection.execute(
                    sql(_RESTORE, merged=merged, name=each.name, value=value, **words)
                )
    _copy_rows(connection, due, merged, columns, rest)


def _copy_rows(
    connection: Connection,
    due: Merge,
    merged: Identifier,
    which: list[_Column],
    only: Composable,
    polite: bool = True,
) -> None:
    """In short steps, so that a backfill, a backup or a user's statement never waits for long."""
    columns = joined(each.name for each in which)
    for source in due.partitions:
        for page in range(0, scalar(connection, _PAGES, [source.oid]), _PAGES_AT_ONCE):
            if polite:
                give_way(connection)
            pages = {"first": page, "stop": page + _PAGES_AT_ONCE}
            with connection.cursor() as cursor:
                with cursor.copy(
                    sql(_READ, columns=columns, source=source.sql, only=only, **pages)
                ) as read:
                    rows = b"".join(read)
                with cursor.copy(sql(_WRITE, merged=merged, columns=columns)) as write:
                    write.write(rows)


def _give_grants(connection: Connection, merged: Identifier, grants: list[str]) -> None:
    """Exactly these, whatever the default privileges of new tables are."""
    for role in column(connection, _GRANTEES, [merged.as_string()]):
        connection.execute(sql("REVOKE ALL ON {t} FROM {role}", t=merged, role=SQL(role)))
    for privilege, _, role in (grant.partition(" ") for grant in grants):
        grant = "GRANT {privilege} ON {t} TO {role}"
        connection.execute(sql(grant, privilege=SQL(privilege), t=merged, role=SQL(role)))
