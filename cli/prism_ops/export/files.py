"""Writes rows to a draft beside the file, which takes the file's name once it is whole.

Each type of column is written so that no reader has cause to round it.
"""

import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from sqlalchemy import ColumnElement, Text, cast, func

from prism_runtime.spreadsheet import as_text

METADATA_KEY = "prism"
_ROW_GROUP_BYTES = 32 * 2**20

Batches = Iterable[Sequence[Sequence[Any]]]

_WIDEST_DECIMAL = 38  # DuckDB reads a wider one as a double, and Arrow has none for 78 digits

# By the type in PostgreSQL: that in Arrow, and its name in DuckDB.
_TYPES = {
    "text": (pa.string(), "VARCHAR"),
    "integer": (pa.int32(), "INTEGER"),
    "bigint": (pa.int64(), "BIGINT"),
    "double precision": (pa.float64(), "DOUBLE"),
    "boolean": (pa.bool_(), "BOOLEAN"),
    "timestamptz": (pa.timestamp("us", "UTC"), "TIMESTAMPTZ"),
}
_ONLY_IN_PARQUET = {
    "bytea": (pa.binary(), "BLOB"),
    "text[]": (pa.list_(pa.string()), "VARCHAR[]"),
    "integer[]": (pa.list_(pa.int32()), "INTEGER[]"),
}


@dataclass(frozen=True)
class FileColumn:
    value: ColumnElement[Any]
    field: pa.Field
    type_name: str
    free_text: bool = False
    """Someone may have chosen how it starts."""


def file_column(name: str, value: ColumnElement[Any], declared: str, csv: bool) -> FileColumn:
    if known := (_TYPES if csv else _TYPES | _ONLY_IN_PARQUET).get(declared):
        return FileColumn(value, pa.field(name, known[0]), known[1], declared == "text")
    if numeric := re.fullmatch(r"numeric\((\d+)(?:, *(\d+))?\)", declared):
        digits, scale = int(numeric[1]), int(numeric[2] or 0)
        if digits <= _WIDEST_DECIMAL:
            field = pa.field(name, pa.decimal128(digits, scale))
            return FileColumn(value, field, f"DECIMAL({digits},{scale})")
    if declared == "bytea":
        value = func.encode(value, "hex")
    elif declared.endswith("[]"):
        value = func.to_json(value)
    return FileColumn(cast(value, Text), pa.field(name, pa.string()), "VARCHAR")


def record_path(csv: Path) -> Path:
    return csv.with_name(f"{csv.name}.json")


def write_csv(
    path: Path, columns: Sequence[FileColumn], batches: Batches, record: dict[str, Any]
) -> int:
    """Returns the number of rows. At no moment does a record lie beside another export's rows."""
    schema, rows = pa.schema(column.field for column in columns), 0
    with _draft(record_path(path)) as beside, _draft(path) as file:
        with pyarrow.csv.CSVWriter(file, schema) as writer:
            for batch in batches:
                cells = [
                    list(map(_guarded, values)) if column.free_text else values
                    for column, values in zip(columns, zip(*batch, strict=True), strict=True)
                ]
                writer.write_batch(pa.record_batch(cells, schema=schema))
                rows += len(batch)
        beside.write(json.dumps(record | {"rows": rows}, indent=2).encode() + b"\n")
        for written in (beside, file):  # a full disk must not cost the earlier export its record
            _to_disk(written)
        record_path(path).unlink(missing_ok=True)
    return rows


def write_parquet(
    path: Path, columns: Sequence[FileColumn], batches: Batches, record: dict[str, Any]
) -> int:
    schema = pa.schema((column.field for column in columns), {METADATA_KEY: json.dumps(record)})
    group, size, rows = [], 0, 0
    with (
        _draft(path) as file,
        pyarrow.parquet.ParquetWriter(file, schema, compression="zstd") as writer,
    ):
        for batch in batches:
            group.append(pa.record_batch(list(zip(*batch, strict=True)), schema=schema))
            size, rows = size + group[-1].nbytes, rows + len(batch)
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))
    return rows


def _guarded(cell: str | None) -> str | None:
    """A cell's own apostrophe gets one too, so that dropping the first always gives the text."""
    return cell and (f"'{cell}" if cell[0] == "'" else as_text(cell))


@contextmanager
def _draft(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f".prism-export-{secrets.token_hex(4)}.part")
    try:
        with draft.open("xb") as file:
            yield file
            _to_disk(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _to_disk(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
