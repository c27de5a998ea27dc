"""Tells Prism's tables from whatever else a database holds, and describes them."""

import re
from pathlib import Path
from typing import Any

import msgspec
from alembic.script import ScriptDirectory
from psycopg.rows import dict_row
from psycopg.sql import Identifier

from prism_core.errors import PrismError
from prism_decode.projections import PROJECTIONS
from prism_ops.migrate import alembic_config
from prism_runtime.postgres.connection import Connection, column, scalar

_STATEMENT = re.compile(
    r"(CREATE|DROP) (?:OR REPLACE |UNLOGGED )?(TABLE|VIEW|FUNCTION|PROCEDURE) (?:IF EXISTS )?"
    r"(\w+(?:,\s+\w+)*)"
)

# A decoder's tables are those with its trigger: users may keep their own in the same schema.
_TABLES = """
WITH ours AS (
    SELECT oid FROM pg_class
    WHERE relnamespace = to_regnamespace(quote_ident(current_schema())) AND relname = ANY(%s)
    UNION SELECT tgrelid FROM pg_trigger
    WHERE tgfoid = to_regproc(quote_ident(current_schema()) || '.note_decoded_loss'))
SELECT nullif(nspname, current_schema()) AS schema, c.relname AS name, parent.relname AS parent,
    pg_get_expr(c.relpartbound, c.oid) AS bounds, pg_get_partkeydef(c.oid) AS partitioned_by,
    (SELECT json_agg(json_build_object(
        'name', attname, 'type', format_type(atttypid, atttypmod), 'generated', attgenerated <> '',
        'rest', concat_ws(' ',
            'COLLATE ' || nullif(attcollation, 0)::regcollation,
            CASE WHEN attnotnull THEN 'NOT NULL' END,
            format(CASE WHEN attgenerated <> '' THEN 'GENERATED ALWAYS AS (%%s) STORED'
                WHEN atthasdef THEN 'DEFAULT %%s' END, pg_get_expr(adbin, adrelid)))
        ) ORDER BY attnum)
    FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns,
    ARRAY(
        SELECT format('ALTER TABLE %%I.%%I ADD CONSTRAINT %%I %%s',
            nspname, c.relname, conname, pg_get_constraintdef(oid))
        FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p' AND NOT c.relispartition
        UNION ALL
        SELECT pg_get_indexdef(indexrelid) FROM pg_index
        WHERE indrelid = c.oid AND NOT indisprimary AND NOT c.relispartition
        UNION ALL
        SELECT pg_get_triggerdef(t.oid) FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid
        WHERE tgrelid = c.oid AND proname = 'note_decoded_loss' ORDER BY 1
    ) AS statements
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_inherits ON inhrelid = c.oid LEFT JOIN pg_class parent ON parent.oid = inhparent
WHERE c.relkind IN ('r', 'p') AND coalesce(inhparent, c.oid) IN (TABLE ours)
ORDER BY c.relispartition, 1 NULLS FIRST, 2
"""
_GRANTS = """
SELECT schema, name, rolname, privilege_type || columns
FROM unnest(%s::text[], %s::text[]) listed (schema, name)
JOIN pg_class c ON c.oid = to_regclass(format('%%I.%%I', coalesce(schema, current_schema()), name)),
    LATERAL (
        SELECT relacl, '' UNION ALL
        SELECT attacl, format(' (%%I)', attname) FROM pg_attribute
        WHERE attrelid = c.oid AND attacl IS NOT NULL AND NOT attisdropped
    ) lists (list, columns), aclexplode(list)
LEFT JOIN pg_roles r ON r.oid = grantee
WHERE grantee <> relowner
"""
_SCHEMAS = """
SELECT nspname, obj_description(oid, 'pg_namespace') FROM pg_namespace WHERE nspname = ANY(%s)
"""
_SEQUENCES = """
SELECT s.relname, pg_sequence_last_value(s.oid) FROM pg_class s
JOIN pg_depend ON (classid, objid) = ('pg_class'::regclass, s.oid) AND deptype IN ('a', 'i')
JOIN pg_class owner ON owner.oid = refobjid
WHERE s.relkind = 'S' AND owner.relname = ANY(%s)
    AND s.relnamespace = to_regnamespace(quote_ident(current_schema()))
"""
_EXISTS = "SELECT to_regclass(format('%%I.%%I', coalesce(current_schema(), '-'), %s::text))"


class Column(msgspec.Struct):
    name: str
    type: str
    rest: str
    """Of its declaration."""
    generated: bool


class Table(msgspec.Struct):
    schema: str | None
    """A decoder's, or else None: Prism's own schema may have another name after a restore."""
    name: str
    parent: str | None
    bounds: str | None
    partitioned_by: str | None
    columns: list[Column]
    statements: list[str]
    """These complete a decoder's table, which no migration makes."""

    @property
    def sql(self) -> Identifier:
        return qualified(self.schema, self.name)

    @property
    def copied(self) -> list[str]:
        return [own.name for own in self.columns if not own.generated]


class Grant(msgspec.Struct, array_like=True):
    schema: str | None
    table: str
    role: str | None
    """None for PUBLIC."""
    privilege: str


class Catalog(msgspec.Struct):
    revision: str | None = None
    """Of the migrations. None where Prism has no tables."""
    tables: list[Table] = []
    """Parents come before partitions."""
    grants: list[Grant] = []
    schemas: dict[str, str | None] = {}
    """The decoders', each with the comment that marks it as theirs."""
    sequences: dict[str, int | None] = {}
    views: list[str] = []

    @property
    def names(self) -> set[tuple[str | None, str]]:
        return {(t.schema, t.name) for t in self.tables} | {(None, view) for view in self.views}

    @property
    def with_rows(self) -> list[Table]:
        return [table for table in self.tables if not table.partitioned_by]


def qualified(schema: str | None, name: str) -> Identifier:
    return Identifier(*filter(None, [schema, name]))


def revisions() -> list[str]:
    """Oldest first."""
    scripts = ScriptDirectory.from_config(alembic_config()).walk_revisions()
    return [script.revision for script in scripts][::-1]


def created_by(revision: str) -> dict[str, set[str]]:
    """By kind, the names of what the migrations up to this one have created and not dropped."""
    names: dict[str, set[str]] = {"VIEW": set(), "PROCEDURE": set(), "FUNCTION": set()}
    names["TABLE"] = {str(projection.table) for projection in PROJECTIONS}  # some from templates
    scripts = ScriptDirectory.from_config(alembic_config()).walk_revisions(head=revision)
    for script in reversed(list(scripts)):
        for verb, kind, named in _STATEMENT.findall(Path(script.path).read_text(encoding="utf-8")):
            change = names[kind].update if verb == "CREATE" else names[kind].difference_update
            change(re.findall(r"\w+", named))
    return names


def rows_of(connection: Connection, table: str, query: str) -> list[tuple[Any, ...]]:
    """No rows where the table does not exist, as in an earlier release's database."""
    return connection.execute(query).fetchall() if scalar(connection, _EXISTS, [table]) else []


def clusters(connection: Connection) -> dict[int, str]:
    """By chain, its genesis hash."""
    query = "SELECT chain_id, genesis FROM chains WHERE genesis IS NOT NULL"
    return dict(rows_of(connection, "chains", query))


def read_catalog(connection: Connection) -> Catalog:
    if not scalar(connection, _EXISTS, ["alembic_version"]):
        return Catalog()
    found = column(connection, "SELECT version_num FROM alembic_version")
    if len(found) != 1 or found[0] not in revisions():
        raise PrismError("DATABASE_URL: the tables are a newer Prism's, or another program's")
    names = created_by(found[0])
    own = list(names["TABLE"])
    rows = connection.cursor(row_factory=dict_row).execute(_TABLES, [own]).fetchall()
    tables = msgspec.convert(rows, list[Table])
    schemas = [table.schema for table in tables] + [None] * len(names["VIEW"])
    granted = [schemas, [*(table.name for table in tables), *names["VIEW"]]]
    return Catalog(
        found[0],
        tables,
        [Grant(*row) for row in connection.execute(_GRANTS, granted)],
        dict(connection.execute(_SCHEMAS, [list(set(schemas))]).fetchall()),
        dict(connection.execute(_SEQUENCES, [own]).fetchall()),
        sorted(names["VIEW"]),
    )
