"""What users may have added to Prism's tables, and would lose with a table that is made anew."""

from collections.abc import Iterator
from typing import NamedTuple

from prism_ops.backup.catalog import read_catalog
from prism_runtime.postgres.connection import Connection

# Not what a partition has from its parent, nor the indexes and triggers that Prism gives a decoder.
_ADDITIONS = """
SELECT kind, c.oid::regclass::text, shape, name, definition FROM pg_class c, LATERAL (
    SELECT 'index', i.relname, made, indisunique || substring(made FROM ' USING .*')
    FROM pg_index JOIN pg_class i ON i.oid = indexrelid, pg_get_indexdef(indexrelid) made
    WHERE indrelid = c.oid AND NOT (indisprimary OR i.relispartition)
        AND i.relname !~ '^_.*_[0-9a-f]{8}h?$'
    UNION ALL
    SELECT 'trigger', tgname, made, made
    FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid, pg_get_triggerdef(t.oid) made
    WHERE tgrelid = c.oid AND NOT tgisinternal AND tgparentid = 0 AND proname <> 'note_decoded_loss'
    UNION ALL
    SELECT 'constraint', conname, made, made FROM pg_constraint k, pg_get_constraintdef(k.oid) made
    WHERE conrelid = c.oid AND contype IN ('c', 'f') AND conislocal AND conparentid = 0
    UNION ALL
    SELECT 'policy', polname, NULL, polname FROM pg_policy WHERE polrelid = c.oid
) found (kind, name, definition, shape)
WHERE c.oid = ANY(%s::regclass[]) ORDER BY 2, 1, 4
"""


class Addition(NamedTuple):
    kind: str
    table: str
    shape: str
    """Without an index's name, which PostgreSQL may choose otherwise the next time."""
    name: str
    definition: str | None


def read_additions(connection: Connection) -> list[Addition]:
    """Those of the migrations too, which make them again."""
    tables = [table.sql.as_string() for table in read_catalog(connection).tables]
    return [Addition(*row) for row in connection.execute(_ADDITIONS, [tables])]


def lost_additions(connection: Connection, before: list[Addition]) -> Iterator[str]:
    now = {(a.kind, a.table, a.shape) for a in read_additions(connection)}
    for kind, table, shape, name, definition in before:
        if (kind, table, shape) not in now:
            end = f": {definition.replace(' ON ONLY ', ' ON ', 1)}" if definition else "."
            yield f"The {kind} {name} on {table} is gone. If it was yours, add it again{end}"
