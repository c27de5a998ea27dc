"""An export from its start to its end."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psycopg
from psycopg.errors import UndefinedColumn, UndefinedTable
from sqlalchemy.exc import DBAPIError

from prism_api.database import Row
from prism_core.errors import PrismError
from prism_ops.export.entries import of_entries
from prism_ops.export.files import file_column, write_csv, write_parquet
from prism_ops.export.selection import (
    ENTRIES,
    Request,
    Selection,
    find_projection,
    of_projection,
    of_users_table,
    of_watch_list,
)
from prism_ops.export.snapshot import Snapshot, snapshot
from prism_runtime.logs import describe
from prism_runtime.progress import progress
from prism_runtime.settings import Settings

_WRITERS = {".csv": write_csv, ".parquet": write_parquet}
_OF_A_DECODER = re.compile(r"([^.]+)\.((?:call|evt)_[^.]+)")


def export(settings: Settings, request: Request, path: Path) -> Row:
    """Returns what it recorded. If it fails, whatever was at the path stays as it was."""
    if path.suffix.lower() not in _WRITERS:
        raise PrismError(f"--out: {path.name!r} must end in {' or '.join(_WRITERS)}")
    if path.is_dir() or not path.parent.is_dir():
        raise PrismError(f"--out: {path} must be a file, in a folder that exists")
    name = request.table.strip().lower()
    if name != ENTRIES and (request.wallet or request.since or request.until):
        raise PrismError(f"--wallet, --since and --until are for {ENTRIES} alone")
    if request.since and request.until and request.since > request.until:
        raise PrismError("--until must not be before --since")
    users = _OF_A_DECODER.fullmatch(name)
    projection = (
        None if users or name == ENTRIES else find_projection(request, settings.topic_prefix)
    )
    try:
        with snapshot(settings) as db:
            if users:
                choosing = of_users_table(db, users[1], users[2], request)
            elif name == ENTRIES:
                choosing = of_entries(db, request)
            elif projection:
                choosing = of_projection(db, projection, request)
            else:
                choosing = of_watch_list(db, request.chain_id)
            return _write(db, asyncio.run(choosing), path)
    except (DBAPIError, psycopg.Error) as error:
        cause = getattr(error, "orig", error)
        hint = (
            "; run `prism migrate`" if isinstance(cause, UndefinedTable | UndefinedColumn) else ""
        )
        raise PrismError(f"{path} is not written: PostgreSQL: {describe(cause)}{hint}") from error
    except OSError as error:
        raise PrismError(f"{path} is not written: {error.strerror or error}") from error


def _write(db: Snapshot, chosen: Selection, path: Path) -> Row:
    suffix = path.suffix.lower()
    columns = [
        file_column(name, value, kind, csv=suffix == ".csv")
        for name, (value, kind) in chosen.columns.items()
    ]
    query = chosen.rows.add_columns(*(c.value.label(c.field.name) for c in columns))
    record = chosen.record | {
        "exported_at": f"{datetime.now(UTC):%FT%TZ}",
        "columns": {column.field.name: column.type_name for column in columns},
    }
    with progress(chosen.record["table"], chosen.at_most) as show:

        def counted() -> Iterator[Sequence[Sequence[Any]]]:
            done = 0
            for batch in db.batches(query):
                yield batch
                show(done := done + len(batch))

        rows = _WRITERS[suffix](path, columns, counted(), record)
    return record | {"rows": rows}


def summary(record: Row, path: Path) -> list[str]:
    wrote = f"Wrote {record['rows']:,} rows of {record['table']} to {path}"
    if "rules_version" in record:
        return [f"{wrote}, as of version {record['rules_version']} of the rules."]
    if record["to"] is not None and record["from"] is not None:
        wrote += f", from {record['from']} to {record['to']}"
    kept = "Rows that are not finalized are left out; --all keeps them."
    if "complete" not in record:
        claim = "Each wallet has a range of its own; with --wallet, that is recorded."
    elif record["complete"]:
        claim = f"It is complete for {record['complete_for']}."
    elif record["complete_from"] is None:
        claim = "It is NOT known to be complete, in any part."
    else:
        claim = (
            f"It is NOT known to be complete, except from {record['complete_from']} to "
            f"{record['complete_through']}, for {record['complete_for']}."
        )
    if record.get("reconciled"):
        claim += " It is reconciled with the node's balances."
    elif record.get("reconciled_from") is not None:
        claim += (
            " It is reconciled with the node's balances only from "
            f"{record['reconciled_from']} to {record['reconciled_through']}."
        )
    elif "reconciled" in record:
        claim += " It is NOT reconciled with the node's balances."
    if record.get("unread"):
        claim += (
            f" The logs of {record['unread']:,} transactions were cut, so events may be missing."
        )
    return [f"{wrote}.", claim, *([kept] if record["finalized_only"] else [])]
