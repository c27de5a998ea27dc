"""Makes a decoder's schema match its plan. All of it is safe to repeat."""

from collections.abc import Mapping
from zlib import crc32

from psycopg.sql import SQL, Composed, Identifier, Literal

from prism_core.errors import PrismError
from prism_core.family import family_of
from prism_decode.decoders.plan import Column, Table
from prism_domain.coverage.spans import EVERY_HEIGHT, Span
from prism_domain.decoders.catalogue import Decoder
from prism_domain.decoders.coverage import uncover
from prism_domain.decoders.rows import kind_of
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import Connection, column, scalar

# A role's search_path has "$user" in front, so a schema of its name would take its new tables.
_TAKEN = """
SELECT CASE
    WHEN EXISTS (SELECT FROM pg_namespace WHERE nspname = %(name)s) THEN 'a schema'
    WHEN EXISTS (SELECT FROM pg_roles WHERE rolname = %(name)s) THEN 'a role'
    WHEN %(name)s = ANY(regexp_split_to_array(current_setting('search_path'), '[", ]+'))
        THEN 'an entry of search_path' END
"""
_MAY_CREATE = """
SELECT has_database_privilege(current_database(), 'CREATE'),
    format('GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user)
"""
_MARK = "SELECT obj_description(to_regnamespace(quote_ident(%s)), 'pg_namespace')"
_RELATIONS = """
SELECT nspname, relname, coalesce((
    SELECT json_object_agg(attname, atttypid::regtype) FROM pg_attribute
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped), '{}')
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE nspname = ANY(%s) AND NOT relispartition
"""
COLUMN_TYPES = """
SELECT attname, atttypid::regtype::text AS type FROM pg_attribute
WHERE attrelid = to_regclass(format('%%I.%%I', %(schema)s::text, %(table)s::text))
"""
_READERS = """
SELECT rolname FROM pg_class, aclexplode(relacl) JOIN pg_roles ON pg_roles.oid = grantee
WHERE pg_class.oid = 'decoders'::regclass AND privilege_type = 'SELECT' AND grantee <> relowner
"""
_CREATE = """
CREATE TABLE {table} ({columns}, CONSTRAINT {key_name} PRIMARY KEY ({key}))
PARTITION BY RANGE ({partition_key})
"""
_NOTE_LOSSES = """
CREATE TRIGGER note_delete AFTER DELETE ON {table} REFERENCING OLD TABLE AS removed
FOR EACH STATEMENT EXECUTE FUNCTION note_decoded_loss({id}, {family});
CREATE TRIGGER note_truncate AFTER TRUNCATE ON {table}
FOR EACH STATEMENT EXECUTE FUNCTION note_decoded_loss({id}, {family})
"""
_LOST_PARTITIONS = """
DELETE FROM decoded_partitions WHERE decoder = %(id)s AND NOT expired AND NOT EXISTS (
    SELECT FROM pg_inherits WHERE inhrelid = to_regclass(format('%%I.%%I', %(name)s::text, name)))
RETURNING chain_id, low, high
"""
_BOOKKEEPING = (
    "decoded_blocks",
    "decoder_starts",
    "decoded_totals",
    "decoded_partitions",
    "decoder_children",
)

_Relations = dict[str, dict[str, str]]
"""By name, the type of each column."""


def table_of(decoder: Decoder, name: str) -> Identifier:
    return Identifier(decoder.name, name)


def on_chain(chain_id: int) -> Composed:
    """Keeps the rows of a decoder's table to one chain."""
    return sql("chain_id = {id}" if family_of(chain_id).many_chains else "true", id=chain_id)


def own_decoder(connection: Connection, decoder_id: int) -> None:
    """For a transaction that changes the schema, or its rows."""
    connection.execute("SELECT pg_advisory_xact_lock(%s)", [decoder_id])


def require_free(connection: Connection, name: str) -> None:
    if holder := scalar(connection, _TAKEN, {"name": name}):
        raise PrismError(f"the name {name} is taken by {holder} in PostgreSQL; choose another")
    ((allowed, grant),) = connection.execute(_MAY_CREATE).fetchall()
    if not allowed:
        raise PrismError(f"a decoder gets a schema, which this role may not create; run {grant}")


def is_own_schema(connection: Connection, decoder: Decoder) -> bool:
    return bool(scalar(connection, _MARK, [decoder.name]) == _mark(decoder))


def _mark(decoder: Decoder) -> str:
    return f"The tables of Prism's decoder {decoder.id}"


def make_tables(connection: Connection, decoder: Decoder) -> None:
    """In a transaction. Whatever has gone missing is made again, and no longer claimed."""
    own_decoder(connection, decoder.id)
    if decoder.dropped:
        _drop_tables(connection, decoder)
    else:
        if not is_own_schema(connection, decoder):
            require_free(connection, decoder.name)
            create = "CREATE SCHEMA {name}; COMMENT ON SCHEMA {name} IS {mark}"
            connection.execute(sql(create, name=decoder.name, mark=Literal(_mark(decoder))))
        for chain_id, low, high in connection.execute(_LOST_PARTITIONS, vars(decoder)).fetchall():
            uncover(connection, decoder.id, chain_id, Span(low, high - 1))
        found = _relations(connection, [decoder])[decoder.name]
        for table in decoder.plan.tables:
            _make_table(connection, decoder, table, found)
        if readers := column(connection, _READERS):
            grant = """GRANT USAGE ON SCHEMA {name} TO {readers};
                GRANT SELECT ON ALL TABLES IN SCHEMA {name} TO {readers}"""
            connection.execute(sql(grant, name=decoder.name, readers=joined(readers)))
    made = "UPDATE decoders SET made = greatest(made, %s) WHERE id = %s"
    connection.execute(made, [decoder.edition, decoder.id])


def altered(connection: Connection, decoders: list[Decoder]) -> list[int]:
    """Their ids. An insert does not tell: it passes over a column that someone has dropped."""
    found = _relations(connection, decoders) if decoders else {}
    return [
        decoder.id
        for decoder in decoders
        if any(difference(t, found[decoder.name].get(t.name, {})) for t in decoder.plan.live)
    ]


def difference(table: Table, types: Mapping[str, str]) -> str | None:
    """The first way in which a table whose columns have these types has left its plan."""
    if not types:
        return f"{table.name} is missing"
    for own in table.columns:
        if own.name not in types:
            return f"{table.name}.{own.name} is missing"
        if types[own.name] != _spelled(own):
            return _retyped(table, own)
    return None


def _retyped(table: Table, own: Column) -> str:
    return f"{table.name}.{own.name} is no longer {own.type}; change it back"


def _relations(connection: Connection, decoders: list[Decoder]) -> dict[str, _Relations]:
    found: dict[str, _Relations] = {decoder.name: {} for decoder in decoders}
    for schema, name, columns in connection.execute(_RELATIONS, [list(found)]):
        found[schema][name] = columns
    return found


def _spelled(own: Column) -> str:
    return "timestamp with time zone" if own.type == "timestamptz" else kind_of(own.type)


def note_losses(connection: Connection, decoder: Decoder, name: str) -> None:
    """A partition needs this too: a statement fires only the triggers of the table it names."""
    given = {"id": Literal(str(decoder.id)), "family": Literal(decoder.plan.family)}
    connection.execute(sql(_NOTE_LOSSES, table=table_of(decoder, name), **given))


def _make_table(connection: Connection, decoder: Decoder, table: Table, found: _Relations) -> None:
    plan, name = decoder.plan, table_of(decoder, table.name)
    for own in table.columns if table.name in found and not table.until else ():
        if found[table.name].get(own.name) not in (None, _spelled(own)):
            raise PrismError(_retyped(table, own))
    if table.name not in found:
        create = sql(
            _CREATE,
            table=name,
            columns=joined(map(_declared, table.columns)),
            key_name=_index_name(table, ""),
            key=joined(plan.key),
            partition_key=joined(plan.key[: plan.key.index(plan.height) + 1]),
        )
        connection.execute(create)
        note_losses(connection, decoder, table.name)
    elif lacking := [c for c in table.columns if c.name not in found[table.name]]:
        added = joined(sql("ADD {column}", column=_declared(c)) for c in lacking)
        connection.execute(sql("ALTER TABLE {table} {added}", table=name, added=added))
        if decoder.made >= decoder.edition:  # someone dropped them
            uncover(connection, decoder.id, None, EVERY_HEIGHT)
    for own in (c for c in table.columns if c.indexed):
        tree = _index_name(table, own.name)
        if own.long and tree in found:  # from an edition whose values all fitted in a B-tree
            connection.execute(sql("DROP INDEX {index}", index=table_of(decoder, tree)))
        if (index := f"{tree}h" if own.long else tree) not in found:
            parts = [own.name] if own.long else dict.fromkeys([own.name, *plan.key])
            create = sql(
                "CREATE INDEX {index} ON {table} USING {method} ({parts})",
                index=index,
                table=name,
                method="hash" if own.long else "btree",
                parts=joined(parts),
            )
            connection.execute(create)


def _declared(own: Column) -> Composed:
    """The type is from Prism's own list, and never from the file."""
    collation = ' COLLATE "C"' if own.type == "text" else ""
    return sql("{name} {type}", name=own.name, type=SQL(own.type + collation))


def _index_name(table: Table, column_name: str) -> str:
    """No table's name starts with an underscore."""
    checksum = crc32(f"{table.name}.{column_name}".encode())
    return f"_{table.name[:30]}_{column_name[:20] or 'key'}_{checksum:08x}"


def _drop_tables(connection: Connection, decoder: Decoder) -> None:
    """Nothing of the user's own goes with them."""
    if is_own_schema(connection, decoder):
        tables = joined(table_of(decoder, table.name) for table in decoder.plan.tables)
        connection.execute(sql("DROP TABLE IF EXISTS {tables}", tables=tables))
        connection.execute(sql("COMMENT ON SCHEMA {name} IS NULL", name=decoder.name))
        used = "SELECT true FROM pg_depend WHERE refobjid = to_regnamespace(%s) AND deptype = 'n'"
        if not scalar(connection, used, [f'"{decoder.name}"']):
            connection.execute(sql("DROP SCHEMA {name}", name=decoder.name))
    uncover(connection, decoder.id, None, EVERY_HEIGHT)
    for table in _BOOKKEEPING:
        connection.execute(sql("DELETE FROM {t} WHERE decoder = %s", t=table), [decoder.id])
