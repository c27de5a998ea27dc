"""Splits a file into rows of cells, and stops early in one that cannot be a list of addresses."""

import csv
import io
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, TextIO

from prism_domain.watchlist.wallets import MAX_WATCHED

MAX_BYTES = 512 << 20
MAX_ROW = 65_536
MAX_IDLE = 1_100_000
"""Blank lines and comments, beyond two for each row. A spreadsheet has 1,048,576 rows."""
TOO_MANY = f"it has more rows than the watch list's limit of {MAX_WATCHED:,} addresses"

_TOO_LARGE = f"it is larger than the limit of {MAX_BYTES >> 20} MiB"
_ROW_WITH_ADDRESS = re.compile(rb"\w{32}[^\r\n]*+()")
_HEAD = 1 << 20
_IDLE_WIDTH = 32  # a longer line counts as several
_BESIDE = re.compile(r"""(?<!\w)\w{32,}+"? *+([\t;,])|([\t;,]) *+"?(?:[\w-]{1,30}+:){0,2}\w{32}""")
_BYTES = re.compile(r"\[ *+\d{1,3}+(?:, *+\d{1,3}+){23,}+ *+\]")
_ADDRESS = re.compile(r"[1-9A-HJ-NP-Za-km-z]{32}|0[xX][0-9a-fA-F]{40}")
CUT_ADDRESS = r"(?=\w*\d[A-Za-z]|(?:\w*?[a-z][A-Z]){3})[1-9A-HJ-NP-Za-km-z]{12,44}"
"""The start of a Solana address, which has digits and capitals where a word has none."""
_CUT_SHORT = re.compile(rf"# *+(?:0[xX][0-9a-fA-F]\S*+|(?=\w{{12,44}}\Z){CUT_ADDRESS})")
_NUMBER = re.compile(r"#[^\s\d]*+\d\S*+")
# Prose has a space after each comma, and a header or a row seldom has.
_REMARK = re.compile(r"""sep=|"?#(?![\d#" ]*+(?:[\t;,]|$))(?!.*[\t;,]"?\w)""")
ERROR_CELL = re.compile(
    r"#(?:N/[ADB]|NV|Н/Д|GETTING_DATA|[¡¿]?(?:DIV/0|REF|VAL(?:UE|EUR|OR|ORE)|N(?:AME|OM|OME|OMBRE)"  # noqa: RUF001
    r"|NULL|NUM|SPILL|CALC|FIELD|BLOCKED|CONNECT|BUSY|UNKNOWN|ERROR|BEZUG|WERT|ZAHL)[!?])|Err:\d{3}"
)
_ANY_ERROR_CELL = re.compile(rf"(?:{ERROR_CELL.pattern}|#[¡¿]?[^\W\d_a-z]++[!?])\W*+\Z")


class Row(NamedTuple):
    line: int
    cells: list[str]
    remark: bool = False
    """It would be a comment, but for a separator or an address."""

    def cell(self, column: int | None) -> str:
        return "" if column is None or column >= len(self.cells) else self.cells[column].strip()


class BadLine(ValueError):
    def __init__(self, line: int, problem: object) -> None:
        super().__init__(f"line {line}: {problem}")


def check_size(file: BinaryIO) -> None:
    """Finds in a second what reading the rows would find in a minute. A pipe cannot tell."""
    if not file.seekable():
        return
    start, rows = file.tell(), 0
    if file.seek(0, io.SEEK_END) - start > MAX_BYTES:
        raise ValueError(_TOO_LARGE)
    file.seek(start)
    while more := len(_ROW_WITH_ADDRESS.findall(file.read(_HEAD) + file.readline(MAX_ROW))):
        if (rows := rows + more) > MAX_WATCHED:
            raise ValueError(TOO_MANY)
        if more < _HEAD // MAX_ROW:  # the end, or lines that are too long
            break
    file.seek(start)


class Rows:
    """All but blank lines and comments. The file's line ends have been translated."""

    def __init__(self, file: TextIO) -> None:
        head = file.read(_HEAD).removeprefix("\ufeff")
        self._files = io.StringIO(head + file.readline(MAX_ROW)), file
        # The one that stands beside the first addresses: a label may hold any.
        beside = _BESIDE.search(head)
        self._separator = (beside[1] or beside[2]) if beside else None
        self._address_is_first = bool(beside and beside[1])
        self._first = self._length = 0
        self._remark = False
        """Of the row that is being read."""
        self._idle = 0

    def __iter__(self) -> Iterator[Row]:
        rows = csv.reader(
            self._lines(), delimiter=self._separator or ",", skipinitialspace=True, strict=True
        )
        try:
            for cells in rows:
                if "".join(cells).strip():
                    self._idle -= 2
                    yield Row(self._first, cells, self._remark)
                else:  # such as "",""
                    self._pass_over(self._first, self._length + _IDLE_WIDTH)
                self._length = 0
        except csv.Error as error:
            raise BadLine(self._first, error) from None

    def _lines(self) -> Iterator[str]:
        number = size = 0
        for file in self._files:
            while line := file.readline(MAX_ROW + 1):
                number, size = number + 1, size + len(line)
                if size > MAX_BYTES:
                    raise ValueError(_TOO_LARGE)
                if not self._length:
                    self._first, self._remark = number, bool(_REMARK.match(line))
                if self._length + len(line) > MAX_ROW:
                    limit = f"it is longer than {MAX_ROW:,} characters"
                    raise BadLine(self._first, f"{limit}; give each address a line of its own")
                if not self._length and self._is_idle(line.strip(" \t\n,;"), line):
                    self._pass_over(number, len(line))
                    continue
                self._length += len(line)
                # Generators write a key's bytes with no quotes, which would shift the columns.
                yield _BYTES.sub(lambda m: m[0].replace(",", " "), line) if "[" in line else line

    def _is_idle(self, bare: str, line: str) -> bool:
        """A spreadsheet pads a comment with separators, but `#1002,` may lack its address."""
        if not bare or not line.lstrip(' "').startswith("#"):
            return not bare
        cell = bare.strip('"')
        if self._separator:
            may_be_padded = self._address_is_first and not (len(cell) > 2 and set(cell) == {"#"})
            if self._separator in (bare if may_be_padded else line):
                return False
            if not self._address_is_first and _NUMBER.fullmatch(cell):
                return False
        return len(bare) < 3 or not (
            _ADDRESS.search(bare) or _CUT_SHORT.fullmatch(cell) or _ANY_ERROR_CELL.match(cell)
        )

    def _pass_over(self, line: int, length: int) -> None:
        self._idle += 1 + length // _IDLE_WIDTH
        if self._idle > MAX_IDLE:
            raise BadLine(line, "too much of the file is blank lines and comments; delete them")
