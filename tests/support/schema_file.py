"""Writes migrations/schema.sql from a database that the migrations have just made."""

import tempfile
from pathlib import Path

import psycopg

from tests.support.servers import find_servers
from tests.support.stack import Stack

FILE = Path(__file__).parents[2] / "migrations/schema.sql"

_HEADER = """\
-- Prism's tables as the migrations leave them, to be read and not run. `make schema` writes this.
-- The writer adds partitions as blocks arrive, and each decoder has a schema of its own."""

# Not pg_dump, whose output differs with its version and scatters a table over the file.
_RELATIONS = r"""
SELECT concat_ws(E'\n',
    '-- ' || obj_description(c.oid),
    CASE relkind WHEN 'v' THEN format(E'CREATE VIEW %s AS\n%s', relname, pg_get_viewdef(c.oid, 96))
    ELSE format(E'CREATE TABLE %s (\n%s\n)%s%s;', relname, (
        SELECT string_agg(line, E',\n' ORDER BY place, line) FROM (
            SELECT attnum, concat_ws(' ',
                concat('    -- ' || col_description(c.oid, attnum) || E'\n', '   '),
                quote_ident(attname), format_type(atttypid, atttypmod),
                CASE WHEN attcollation = '"C"'::regcollation THEN 'COLLATE "C"' END,
                CASE WHEN attnotnull THEN 'NOT NULL' END,
                CASE WHEN attidentity <> '' THEN 'GENERATED ALWAYS AS IDENTITY' END,
                CASE attgenerated WHEN '' THEN 'DEFAULT ' || pg_get_expr(adbin, adrelid)
                    ELSE 'GENERATED ALWAYS AS ' || pg_get_expr(adbin, adrelid) || ' STORED' END)
            FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
            UNION ALL
            SELECT 9999, '    ' || pg_get_constraintdef(oid, true) FROM pg_constraint
            WHERE conrelid = c.oid AND contype <> 'n') lines (place, line)
    ), ' PARTITION BY ' || pg_get_partkeydef(c.oid),
        ' WITH (' || array_to_string(reloptions, ', ') || ')') END,
    (SELECT string_agg(statement || ';', E'\n' ORDER BY statement COLLATE "C") FROM (
        SELECT regexp_replace(
            pg_get_indexdef(indexrelid, 0, true), 'INDEX \S+ ON (ONLY )?', 'INDEX ON ')
        FROM pg_index WHERE indrelid = c.oid
            AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid)
        UNION ALL
        SELECT pg_get_triggerdef(oid, true) FROM pg_trigger
        WHERE tgrelid = c.oid AND NOT tgisinternal
        UNION ALL
        SELECT concat('CREATE POLICY ', polname, ' ON ', relname,
            ' USING (' || pg_get_expr(polqual, polrelid, true) || ')')
        FROM pg_policy WHERE polrelid = c.oid) statements (statement)))
FROM pg_class c WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p', 'v')
ORDER BY relkind = 'v', relname
"""
_FUNCTIONS = r"""
SELECT concat('-- ' || obj_description(oid) || E'\n',
    replace(trim(E'\n' FROM pg_get_functiondef(oid)), 'OR REPLACE ', ''), ';')
FROM pg_proc WHERE pronamespace = 'public'::regnamespace ORDER BY proname
"""


def present_schema(url):
    with psycopg.connect(url) as connection:
        found = [
            text for query in (_RELATIONS, _FUNCTIONS) for (text,) in connection.execute(query)
        ]
    return "\n\n".join([_HEADER, *found]).replace("public.", "") + "\n"


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        find_servers(None, None) as servers,
        Stack(servers, Path(folder)) as stack,
    ):
        FILE.write_text(present_schema(stack.settings.database))
