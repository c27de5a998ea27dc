"""The version of the tables that this code is written for. A service works on no other."""

import re
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

import psycopg

STORED_VERSION = "SELECT version_num FROM alembic_version"
# The first query of the tables names these faults better.
_UNKNOWN = (psycopg.errors.UndefinedTable, psycopg.errors.InsufficientPrivilege)


class OtherSchema(psycopg.OperationalError):
    """An outage like any other: the service keeps no connection, is unready, and tries again."""


@cache
def schema_version() -> str:
    """From the migrations' file names, since importing Alembic would slow every start."""
    names = " ".join(each.name for each in (files("prism_migrations") / "versions").iterdir())
    return str(max(map(int, re.findall(r"\bv(\d+)_\w+\.py\b", names))))


def require_schema(connection: psycopg.Connection[Any]) -> None:
    with suppress(*_UNKNOWN):
        _compare(connection.execute(STORED_VERSION).fetchall())


async def require_schema_or_close(connection: psycopg.AsyncConnection[Any]) -> None:
    try:
        with suppress(*_UNKNOWN):
            _compare(await (await connection.execute(STORED_VERSION)).fetchall())
    except psycopg.Error:
        await connection.close()
        raise


def _compare(stored: list[tuple[str]]) -> None:
    own = schema_version()
    for (version,) in stored:
        if version != own:
            older = version.isdecimal() and int(version) < int(own)
            advice = "run `prism migrate`" if older else "run the newer Prism, or restore a backup"
            raise OtherSchema(
                f"the tables are at version {version}, and this Prism's is {own}; {advice}"
            )
