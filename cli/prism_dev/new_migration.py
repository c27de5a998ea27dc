"""Writes the migration for a declared table: python -m prism_dev.new_migration TABLE DIR

The SQL is written out, since a migration must go on doing the same after its declaration changes.
"""

import sys
from pathlib import Path
from textwrap import indent
from typing import Any, LiteralString

from psycopg.sql import SQL, Composable, Literal

from prism_core.family import FAMILIES
from prism_decode.declaration import Projection
from prism_decode.projections import PROJECTIONS
from prism_runtime.postgres.compose import joined, sql

_FILE = '''"""The table {table}."""

from alembic import op

revision = "{revision}"
down_revision = "{before}"

TABLE = """
{statements}
"""


def upgrade() -> None:
    op.execute(TABLE)
'''
_WIDTHS = {"bigint": 8, "timestamptz": 8, "integer": 4, "boolean": 1}


def table_sql(projection: Projection[Any]) -> str:
    table, chain = projection.table, projection.chain
    # The widest first, so that no row is padded.
    names = sorted(projection.columns, key=lambda n: -_WIDTHS.get(projection.columns[n].type, 0))
    lines = [
        *(_column(projection, n) for n in names),
        sql("PRIMARY KEY ({k})", k=joined(projection.key)),
    ]
    statements = [
        sql(
            "CREATE TABLE {table} (\n{lines}\n) PARTITION BY RANGE ({by})",
            table=table,
            lines=SQL(indent(joined(lines, ",\n").as_string(), "    ")),
            by=joined(projection.family.block_key),
        )
    ]
    create: LiteralString = "CREATE INDEX ON {t}{how} ({parts}){where}"
    for index in projection.indexes:
        parts = joined(part if part in names else SQL(part) for part in index.parts)
        where = SQL(index.where and f" WHERE {index.where}")
        statements.append(
            sql(create, t=table, how=SQL(" USING hash" * index.hashed), parts=parts, where=where)
        )
    note = Literal(f"note_{chain}_change")
    statements.append(sql("CALL track_changes({table}, {note})", table=Literal(table), note=note))
    like = {"table": Literal(table), "manifests": Literal(FAMILIES[chain].manifests)}
    statements.append(sql("CALL partition_like({table}, {manifests})", **like))
    return joined(statements, ";\n").as_string()


def _column(projection: Projection[Any], name: str) -> Composable:
    kind, otherwise, *_ = projection.columns[name]
    words = [
        kind,
        'COLLATE "C"' * (kind == "text"),
        "NOT NULL" * (not projection.is_optional(name)),
    ]
    return sql("{name} {rest}", name=name, rest=SQL(" ".join(filter(None, [*words, otherwise]))))


def write_migration(table: str, folder: Path) -> Path:
    declared = {p.table: p for p in PROJECTIONS if p.rule}
    if table not in declared:
        sys.exit(f"no projection has the table {table!r}; choose from {', '.join(declared)}")
    before = max(int(path.name[1:].partition("_")[0]) for path in folder.glob("v*.py"))
    path = folder / f"v{before + 1}_{table}.py"
    statements = table_sql(declared[table])
    path.write_text(
        _FILE.format(table=table, revision=before + 1, before=before, statements=statements)
    )
    return path


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: make migration TABLE=name")
    print(write_migration(sys.argv[1], Path(sys.argv[2])))
