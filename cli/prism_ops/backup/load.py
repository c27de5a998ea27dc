"""Puts a backup's tables in the place of Prism's, inside the caller's transaction.

A table that can stay is emptied and not dropped, so that users' views and indexes on it stay too.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from psycopg.errors import DependentObjectsStillExist, FeatureNotSupported
from psycopg.sql import SQL, Composed, Identifier, Literal

from prism_core.errors import PrismError
from prism_ops.backup.catalog import (
    Catalog,
    Grant,
    Table,
    created_by,
    qualified,
    read_catalog,
    revisions,
)
from prism_ops.backup.file import Reader
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import Connection, column, scalar
from prism_runtime.progress import progress

_FOREIGN_KEYS = """
SELECT format('ALTER TABLE %%s DROP CONSTRAINT %%I', conrelid::regclass, conname),
    format('ALTER TABLE %%s ADD CONSTRAINT %%I %%s',
        conrelid::regclass, conname, pg_get_constraintdef(oid))
FROM pg_constraint WHERE contype = 'f' AND conrelid = ANY(%s::regclass[])
"""
_PARTITION = """
CREATE TABLE {table} (LIKE {parent} INCLUDING DEFAULTS INCLUDING GENERATED INCLUDING CONSTRAINTS)
"""
_SCHEMA_EXISTS = "SELECT true FROM pg_namespace WHERE nspname = %s"

log = logging.getLogger(__name__)


def make_room(
    connection: Connection, present: Catalog, saved: Catalog, migrate: Callable[[str], None]
) -> None:
    """Leaves the backup's tables empty and without partitions, as they were declared then."""
    order, revision = revisions(), str(saved.revision)
    newer = present.revision and order.index(present.revision) > order.index(revision)
    decoded = [table for table in present.tables if table.schema and not table.parent]
    kept = [] if newer else [table for table in decoded if table in saved.tables]
    gone = [t for t in present.tables if t.parent] + [t for t in decoded if t not in kept]
    _drop(connection, [sql("DROP TABLE {table}", table=table.sql) for table in gone])
    if newer:  # no migration goes back
        _drop(connection, _undoing(present))
    migrate(revision)

    _match_schemas(connection, present, saved)
    made = {t.name: t for t in read_catalog(connection).tables if not (t.schema or t.parent)}
    try:
        connection.execute(sql("TRUNCATE {tables}", tables=joined(made)))
    except FeatureNotSupported as error:  # a foreign key
        raise _in_the_way(error.diag.message_detail) from None
    for table in (table for table in saved.tables if not table.parent):
        if not table.schema:
            _add_users_columns(connection, table, made[table.name])
        elif table not in kept:
            _create_decoded(connection, table)


def _undoing(present: Catalog) -> list[Composed]:
    own = [table.name for table in present.tables if not (table.schema or table.parent)]
    names = created_by(str(present.revision)) | {"TABLE": {*own, "alembic_version"}}
    return [
        sql("DROP {kind} IF EXISTS {names}", kind=SQL(kind), names=joined(names[kind]))
        for kind in ("VIEW", "PROCEDURE", "TABLE", "FUNCTION")
        if names[kind]
    ]


def _drop(connection: Connection, statements: Iterable[Composed]) -> None:
    """Never with CASCADE, which would take what is not Prism's."""
    try:
        for statement in statements:
            connection.execute(statement)
    except DependentObjectsStillExist as error:
        raise _in_the_way(error.diag.message_detail) from None


def _in_the_way(detail: str | None) -> PrismError:
    return PrismError(f"something of yours is in the way; drop it, and restore again: {detail}")


def _match_schemas(connection: Connection, present: Catalog, saved: Catalog) -> None:
    for name in present.schemas.keys() - saved.schemas.keys():
        connection.execute(sql("COMMENT ON SCHEMA {name} IS NULL", name=name))
        with suppress(DependentObjectsStillExist), connection.transaction():
            connection.execute(sql("DROP SCHEMA {name}", name=name))
    for name, mark in saved.schemas.items():
        if name not in present.schemas:
            if scalar(connection, _SCHEMA_EXISTS, [name]):
                raise PrismError(
                    f"the schema {name} is not Prism's, and a decoder in the backup has that "
                    "name; rename the schema, and restore again"
                )
            connection.execute(sql("CREATE SCHEMA {name}", name=name))
        comment = "COMMENT ON SCHEMA {name} IS {mark}"
        connection.execute(sql(comment, name=name, mark=Literal(mark)))


def _add_users_columns(connection: Connection, saved: Table, made: Table) -> None:
    for own in saved.columns:
        if own.name in saved.copied and own.name not in (each.name for each in made.columns):
            add = "ALTER TABLE {table} ADD {name} {type}"
            connection.execute(sql(add, table=saved.sql, name=own.name, type=SQL(own.type)))


def _create_decoded(connection: Connection, table: Table) -> None:
    columns = (sql("{n} {rest}", n=c.name, rest=SQL(f"{c.type} {c.rest}")) for c in table.columns)
    create = "CREATE TABLE {table} ({columns}) PARTITION BY {key}"
    key = SQL(str(table.partitioned_by))
    connection.execute(sql(create, table=table.sql, columns=joined(columns), key=key))
    for statement in table.statements:
        connection.execute(statement)


def load_rows(connection: Connection, saved: Catalog, reader: Reader) -> None:
    plain = [table for table in saved.with_rows if not table.parent]
    with _as_they_are(connection, plain), progress("tables", len(saved.with_rows)) as show:
        for done, table in enumerate(saved.with_rows, 1):
            if table.parent:
                _load_partition(connection, table, qualified(table.schema, table.parent), reader)
            else:
                _copy(connection, table, reader)
            show(done)
    for name, last in saved.sequences.items():
        if last is not None:  # setval would outlast a rollback
            connection.execute(sql("ALTER SEQUENCE {name} RESTART {at}", name=name, at=last + 1))
            connection.execute("SELECT setval(quote_ident(%s), %s)", [name, last])
    connection.execute(
        sql("ANALYZE {tables}", tables=joined(t.sql for t in saved.tables if not t.parent))
    )


@contextmanager
def _as_they_are(connection: Connection, tables: list[Table]) -> Iterator[None]:
    """What the triggers did is in the backup already, and the tables may come in any order."""
    keys = connection.execute(_FOREIGN_KEYS, [[t.sql.as_string() for t in tables]]).fetchall()
    for drop, _ in keys:
        connection.execute(drop)
    for table in tables:
        connection.execute(sql("ALTER TABLE {table} DISABLE TRIGGER USER", table=table.sql))
    yield
    for table in tables:
        connection.execute(sql("ALTER TABLE {table} ENABLE TRIGGER USER", table=table.sql))
    for _, add in keys:
        connection.execute(add)


def _load_partition(
    connection: Connection, table: Table, parent: Identifier, reader: Reader
) -> None:
    """Attached last, so that no trigger fires and each index is built at once."""
    connection.execute(sql(_PARTITION, table=table.sql, parent=parent))
    _copy(connection, table, reader)
    attach = "ALTER TABLE {parent} ATTACH PARTITION {table} {bounds}"
    connection.execute(sql(attach, parent=parent, table=table.sql, bounds=SQL(str(table.bounds))))
    for statement in table.statements:
        connection.execute(statement)


def _copy(connection: Connection, table: Table, reader: Reader) -> None:
    statement = sql("COPY {t} ({names}) FROM STDIN", t=table.sql, names=joined(table.copied))
    with connection.cursor().copy(statement) as copy:
        for chunk in reader.section():
            copy.write(chunk)


def give_grants(connection: Connection, grants: list[Grant]) -> None:
    roles = {None, *column(connection, "SELECT rolname FROM pg_roles")}
    if absent := sorted({str(grant.role) for grant in grants if grant.role not in roles}):
        log.warning("these roles do not exist here, and are granted nothing: %s", ", ".join(absent))
    for grant in (grant for grant in grants if grant.role in roles):
        role, table = grant.role or SQL("PUBLIC"), qualified(grant.schema, grant.table)
        on_table = "GRANT {privilege} ON {table} TO {role}"
        connection.execute(sql(on_table, privilege=SQL(grant.privilege), table=table, role=role))
        if grant.schema:
            usage = "GRANT USAGE ON SCHEMA {schema} TO {role}"
            connection.execute(sql(usage, schema=grant.schema, role=role))
