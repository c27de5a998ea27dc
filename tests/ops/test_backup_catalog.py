"""A backup finds Prism's objects by the migrations' text, so it must keep up with them."""

from prism_ops.backup import catalog
from prism_runtime.postgres.connection import connect

OBJECTS = """
SELECT upper(kind), name FROM (
    SELECT CASE relkind WHEN 'v' THEN 'view' WHEN 'r' THEN 'table' WHEN 'p' THEN 'table'
        ELSE relkind::text END, relname, relnamespace
    FROM pg_class c WHERE relkind NOT IN ('i', 'I') AND NOT EXISTS (
        SELECT FROM pg_depend WHERE objid = c.oid AND relkind = 'S' AND deptype IN ('a', 'i'))
    UNION SELECT CASE prokind WHEN 'p' THEN 'procedure' ELSE 'function' END, proname, pronamespace
    FROM pg_proc
    UNION SELECT 'type', typname, typnamespace FROM pg_type WHERE typrelid = 0 AND typelem = 0
) made (kind, name, schema) JOIN pg_namespace n ON n.oid = schema
WHERE nspname !~ '^(pg_|information_schema)' AND name <> 'alembic_version'
"""


def test_every_object_of_the_migrations_is_known_to_be_prism_s(stack):
    with connect(stack.settings) as connection:
        made = set(connection.execute(OBJECTS))
    known = catalog.created_by(catalog.revisions()[-1])
    assert made == {(kind, name) for kind, names in known.items() for name in names}
