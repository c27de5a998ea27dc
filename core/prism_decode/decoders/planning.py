"""Works out an edition's tables from its file and the edition before it, and what that changes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from prism_decode.decoders.layout import BadInterface, Layout, require_readable
from prism_decode.decoders.names import snake_case, unused
from prism_decode.decoders.plan import EXTRA_ACCOUNTS, REST, Column, Plan, Table, own_columns

MAX_TABLES = 250
MAX_INDEXES = 8
_MAX_COLUMNS = 1000
# PostgreSQL's own columns, and what the API and events add to a row.
_RESERVED = {"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid", "finalized", "chain"}


class Wishes(NamedTuple):
    matching: Plan
    """With no tables."""
    only: Sequence[str] = ()
    indexes: Sequence[str] = ()
    anonymous: frozenset[int] = frozenset()
    """The layouts that only an address can tell from other contracts' logs."""


def plan_edition(
    layouts: Sequence[Layout], wishes: Wishes, edition: int, before: Plan | None
) -> Plan:
    """No table or column of `before` goes, or changes its type."""
    plan, earlier = wishes.matching, {t.name: t for t in before.tables} if before else {}
    chosen = _chosen(layouts, _names(layouts, earlier), wishes.only)
    if not plan.addresses and (unmatched := wishes.anonymous & chosen.keys()):
        if wishes.only or unmatched == chosen.keys():
            raise BadInterface(f"{chosen[min(unmatched)]} is anonymous, so it needs --address")
        chosen = {place: name for place, name in chosen.items() if place not in unmatched}
    require_readable([layouts[place] for place in chosen])
    if len(earlier.keys() | chosen.values()) > MAX_TABLES:
        raise BadInterface(
            f"it would have {len(earlier.keys() | chosen.values()):,} tables, and a decoder can "
            f"have {MAX_TABLES}; choose some with --only"
        )
    tables = {name: ended(table, edition) for name, table in earlier.items()}
    for place, name in chosen.items():
        layout, old = layouts[place], earlier.get(name)
        since = edition
        if old and before and not old.until and old.selector == layout.selector:
            since = edition if _matches_more(plan, before) else old.since
        columns = old.columns if old else tuple(own_columns(plan.family))
        tables[name] = _filled(Table(name, layout.selector, since, columns, place), layout)
    return replace(plan, tables=_indexed(list(tables.values()), wishes.indexes))


def ended(table: Table, edition: int) -> Table:
    return replace(table, until=table.until or edition, layout=-1, fields=(), accounts=())


def _matches_more(plan: Plan, before: Plan) -> bool:
    others = not plan.addresses or not set(plan.addresses) <= set(before.addresses)
    return plan.program != before.program or bool(before.addresses and others)


def _names(layouts: Sequence[Layout], earlier: dict[str, Table]) -> list[str]:
    """Of overloads, each keeps the table that it had, whatever the order in the file."""
    plain = [f"{layout.kind}_{snake_case(layout.name) or 'unnamed'}" for layout in layouts]
    known = {(table.name[:3], table.selector): table.name for table in earlier.values()}
    kept = [known.pop((layout.kind[:3], layout.selector), None) for layout in layouts]
    taken = set(filter(None, kept))
    names = []
    for name, own in zip(plain, kept, strict=True):
        # An ABI's other signature is another event, where an IDL's instruction may be renumbered.
        names.append(own or unused(name, taken))
        taken.add(names[-1])
    return names


def _chosen(layouts: Sequence[Layout], names: list[str], only: Sequence[str]) -> dict[int, str]:
    if not names:
        raise BadInterface("it has no instruction and no event")
    places = set() if only else set(range(len(names)))
    for word in only:
        wanted = snake_case(word)
        found = {p for p, name in enumerate(names) if wanted in (name, snake_case(layouts[p].name))}
        if not found:
            some = ", ".join(names[:40]) + ", …" * (len(names) > 40)
            raise BadInterface(f"--only: it has no {word[:60]!r}; choose from {some}")
        places |= found
    return {place: names[place] for place in sorted(places)}


def _filled(table: Table, layout: Layout) -> Table:
    columns = {column.name: column for column in table.columns}
    by_origin = {(column.origin, column.type): column.name for column in table.columns}
    seen = Counter[str]()

    def column_for(kind: str, name: str, type_: str, long: bool = False) -> str:
        seen[f"{kind} {name}"] += 1
        origin = f"{kind} {name} {seen[f'{kind} {name}']}"
        if (origin, type_) in by_origin:
            name = by_origin[origin, type_]
            columns[name] = replace(columns[name], long=long or columns[name].long)
            return name
        taken = {*columns, *_RESERVED, EXTRA_ACCOUNTS, REST}
        retyped = name in columns and columns[name].origin == origin
        if name[0].isdigit() or (kind == "field" and name in taken and not retyped):
            name = f"arg_{name}"
        name = unused(name, taken)
        columns[name] = Column(name, type_, origin, long)
        return name

    # Accounts are named first, so that a field gives way to one.
    accounts = tuple(
        column_for("account", f"account_{snake_case(name) or place}", "text")
        for place, name in enumerate(layout.accounts)
    )
    fields = tuple(
        column_for("field", snake_case(field.name) or f"arg_{place}", field.type, field.long)
        for place, field in enumerate(layout.fields)
    )
    if layout.kind == "call":
        columns.setdefault(EXTRA_ACCOUNTS, Column(EXTRA_ACCOUNTS, "text[]"))
    columns.setdefault(REST, Column(REST, "bytea", long=True))
    if len(columns) > _MAX_COLUMNS:
        raise BadInterface(f"{table.name} would have over {_MAX_COLUMNS:,} columns")
    order = dict.fromkeys([*(c.name for c in table.columns), *fields, *accounts, *columns])
    return replace(
        table, columns=tuple(map(columns.__getitem__, order)), fields=fields, accounts=accounts
    )


def _indexed(tables: list[Table], wishes: Sequence[str]) -> tuple[Table, ...]:
    """A wish is a column of any table, or `table.column`."""
    wanted: set[tuple[str, str]] = set()
    for wish in wishes:
        table_name, _, name = wish.rpartition(".")
        found = [
            (table.name, column)
            for table in tables
            for column in table.columns
            if column.name == snake_case(name) and snake_case(table_name) in ("", table.name)
        ]
        if not found:
            raise BadInterface(f"--index: no table has a column {wish[:70]!r}")
        if not (plain := [(t, c.name) for t, c in found if c.type not in ("jsonb", "text[]")]):
            raise BadInterface(f"--index: {wish[:70]!r} holds nested values, and cannot be indexed")
        wanted.update(plain)
    for place, table in enumerate(tables):
        columns = [
            replace(c, indexed=c.indexed or (table.name, c.name) in wanted) for c in table.columns
        ]
        if sum(column.indexed for column in columns) > MAX_INDEXES:
            raise BadInterface(f"--index: {table.name} can have at most {MAX_INDEXES} indexes")
        tables[place] = replace(table, columns=tuple(columns))
    return tuple(tables)


def changes(before: Plan, plan: Plan) -> Iterator[str]:
    """In sentences."""
    sources = {"program": "program", "chain_id": "chain", "addresses": "set of addresses"}
    for field, word in sources.items():
        if getattr(before, field) != getattr(plan, field):
            yield f"It matches another {word}"
    for table in plan.tables:
        if not (old := before.table(table.name)):
            yield f"{table.name} is new"
        elif table.until and not old.until:
            yield f"{table.name} gets no more rows, and keeps those that it has"
        elif not table.until:
            yield from (f"{table.name}: {change}" for change in _column_changes(old, table))


def _column_changes(old: Table, table: Table) -> Iterator[str]:
    had = {column.name: column for column in old.columns}
    origins = {column.origin: column.name for column in old.columns}
    if table.since != old.since:
        yield "its complete range starts again"
    for column in table.columns:
        if column.name not in had and column.origin in origins:
            yield f"{origins[column.origin]} is now {column.type}, and goes into {column.name}"
        elif column.name not in had:
            yield f"{column.name} is new, and null in earlier rows"
        elif column.name in {*old.fields, *old.accounts} - {*table.fields, *table.accounts}:
            yield f"{column.name} is null from now on"
        if column.indexed and not (column.name in had and had[column.name].indexed):
            yield f"{column.name} is indexed"
