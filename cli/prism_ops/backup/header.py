"""A backup's first section. One follows for each version of the rules, then one for each table."""

import re
from datetime import UTC, datetime
from typing import IO

import msgspec

from prism_core import __version__
from prism_core.errors import PrismError
from prism_ops.backup.catalog import Catalog, revisions
from prism_ops.backup.file import Reader


class _Origin(msgspec.Struct):
    version: str


class Header(_Origin):
    made_at: datetime
    catalog: Catalog
    clusters: dict[int, str]
    rules: int
    """The number of versions."""
    copied_rules: int
    """Those that the tables had. The rest were still on their way from Kafka."""

    @property
    def moment(self) -> str:
        return f"{self.made_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def read_header(reader: Reader) -> Header:
    written = b"".join(reader.section())
    version = msgspec.json.decode(written, type=_Origin).version
    if _numbers(version) <= _numbers(__version__):
        header = msgspec.json.decode(written, type=Header)
        if header.catalog.revision in revisions():
            return header
    raise PrismError(
        f"{reader.name} is from a newer Prism ({version}), or one with other migrations; "
        "restore it with that one"
    )


def check_whole(file: IO[bytes], name: str) -> None:
    """Reads it to its end, and goes back. A pipe is checked only as it is restored."""
    if file.seekable():
        start, reader = file.tell(), Reader(file, name)
        header = read_header(reader)
        for _ in range(header.rules + len(header.catalog.with_rows)):
            reader.skip()
        reader.end()
        file.seek(start)


def _numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", version)))
