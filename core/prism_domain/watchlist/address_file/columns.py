"""Finds a table's header, and chooses the columns of the address, the label and the chain."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from prism_core.key_material import looks_secret, quoted
from prism_domain.watchlist.address_file.rows import CUT_ADDRESS, ERROR_CELL, Row
from prism_domain.watchlist.wallets import is_wallet

_SECRET = re.compile(
    r"secret|mnemonic|seed|phrase|passw|recovery|keypair|\b(?:wif|xprv|sk|priv|private)$"
    r"|priv(?:ate)? ?key"
)
_ADDRESS = r"(?:address(?:es)?|addr|wallets?|pub(?:lic)? ?keys?)"
_OF_ASSET = re.compile(r"\b(?:token|contract|mint|coin|asset|currency|chain|network|file)\b")
_NO_WALLET = re.compile(r"(?:mail|mailing|postal|street|home|billing|shipping|\bip|\bweb) ?addr")
_ONE = re.compile(r"(?:address|addr|wallet|key|account|owner|holder)$")
"""A column's title ends so, and a file's has the plural."""
# Best first. Any other title comes next, and an asset's last.
_ADDRESS_TITLES = (
    re.compile(rf"^(?:(?:wallet|public) ?)?{_ADDRESS}$|^pub(?:lic)?$"),
    re.compile(_ADDRESS),
    re.compile(r"\b(?:key|account|owner|holder)\b"),
)
_PLAIN, _NAMED, _LOOSE, _OTHER, _ASSET = range(5)
_LABELS = ("label", "name", "description", "note", "memo", "comment", "tag", "alias")
_LABEL_TITLE = re.compile(rf"(?:^| |nick|user)({'|'.join(_LABELS)})(?: ?tag)?s?$")
_CHAIN_TITLE = re.compile(r"(?:chain|network|blockchain) ?(?:id|name)?")

# Also one that was cut short, so that a bad first line does not pass for a header.
_ADDRESS_LIKE = re.compile(
    r"(?<![0-9A-Za-z])(?![0-9A-Za-z]*(?i:address|wallet|key|account|owner|holder))[0-9A-Za-z]{20}"
    r"|\b0[xX](?![Aa]ddr)[0-9a-fA-F]|\w(\.\.\.?|…)\w"
)
_PLACEHOLDER = re.compile(
    r"(?i:n/?a|tb[acd]|todo|none|null|nan|later|(?:no|not|ask) .*"
    r"|(?:.* )?(?:missing|pending|unknown|invalid)(?: .*)?)"
    rf"|(?!.*(?i:addr|wallet|key|account|owner|holder)){CUT_ADDRESS}"
)
_VALUE = re.compile(r"[\W\d].*|\S+[.@]\S+|")


@dataclass(frozen=True)
class Columns:
    """Each is counted from 0."""

    header: Row | None
    address: int
    label: int | None
    chain: int | None
    others: frozenset[int]
    """Those that may hold another address, since the header says that it is not the wallet's."""

    def named(self, column: int) -> str:
        return _named(self.header, column)


def _named(header: Row | None, column: int) -> str:
    title = header.cell(column) if header else ""
    return f"column {column + 1}" + f" ({quoted(title)})" * bool(title)


def _words(title: str) -> str:
    """`HolderAddress` and `holder_address (EVM)` give "holder address"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|\(.*", " ", title[:100])
    return " ".join(re.findall(r"[^\W\d_]+", spaced)).lower()


def _is_secret_title(title: str) -> bool:
    return bool(_SECRET.search(_words(title)) or _SECRET.search(_words(title.replace("(", " "))))


def _is_bare_key(title: str) -> bool:
    return _words(title).endswith("key") and _rank(title) == _LOOSE


def _secret_columns(titles: Sequence[str]) -> set[int]:
    """A `key` is the private one if the public one has a column too. A `wallet` may be a name."""
    public = any(_rank(title) == _PLAIN and _words(title) != "wallet" for title in titles)
    return {
        n for n, t in enumerate(titles) if _is_secret_title(t) or (public and _words(t) == "key")
    }


def follows_secret_title(row: Row, column: int) -> bool:
    """As in `password,hunter2`."""
    return column > 0 and _is_secret_title(row.cell(column - 1))


def _rank(title: str) -> int:
    if _OF_ASSET.search(words := _words(title)):
        return _ASSET
    if _NO_WALLET.search(words):
        return _OTHER
    return next((n for n, each in enumerate(_ADDRESS_TITLES) if each.search(words)), _OTHER)


def _label_rank(title: str) -> tuple[bool, int] | None:
    found = _LABEL_TITLE.search(words := _words(title))
    if not found or _OF_ASSET.search(words) or _is_secret_title(title):
        return None
    return found.start(1) > 0, _LABELS.index(found[1])


def is_heading(row: Row, column: int, header: Row | None = None) -> bool:
    """Whether a line above the first address can be a title, and not a row that lacks one."""
    filled, own = [cell.strip() for cell in row.cells if cell.strip()], row.cell(column)
    if any(map(ERROR_CELL.fullmatch, filled)) or _ADDRESS_LIKE.match(own):
        return False
    if follows_secret_title(row, column) and re.search(r"\d", own) and _rank(own) > _LOOSE:
        return False
    if row.remark:
        return not _ADDRESS_LIKE.search(row.cell(0))
    if looks_secret(" ".join(filled)) and not any(_rank(cell) <= _NAMED for cell in filled):
        return False
    if header and _rank(header.cell(column)) <= _LOOSE:
        return True
    return _can_be_title(own) or _is_file_title(row)


def _can_be_title(cell: str) -> bool:
    """`user.address` can, and `dora.eth` cannot."""
    if _PLACEHOLDER.fullmatch(cell := cell[:100].lstrip("# ")):
        return False
    return not _VALUE.fullmatch(cell) or bool(re.search(f"{_ADDRESS}$", _words(cell)))


def _is_file_title(row: Row) -> bool:
    """One cell of several words, as in "Wallets of 2026"."""
    return len(row.cell(0).split()) > 2 and not "".join(row.cells[1:]).strip()


def _is_known(title: str) -> bool:
    return _rank(title) <= _LOOSE or bool(_label_rank(title)) or _is_secret_title(title)


def _is_column_title(title: str) -> bool:
    """Known, and neither a sentence nor the title of a file."""
    words = _words(title)
    named = _ONE.search(words) or _label_rank(title) or _is_secret_title(title)
    return bool(named) and len(words.split()) <= 3


def find_header(above: Sequence[Row], first: Row) -> Row | None:
    """The first line with a known title, or else the first with any. All below it are rows."""
    held = [n for n, cell in enumerate(first.cells) if is_wallet(cell)]
    sure, likely, possible = list[Row](), list[Row](), list[Row]()
    for row in above:
        if not any(row.cell(n) and is_heading(row, n) for n in held):
            continue
        titles = [cell for cell in row.cells if cell.strip()]
        if row.remark:
            if len(titles) > 1 and any(map(_is_column_title, titles)):
                likely.append(row)
        elif len(titles) > 1:
            (sure if any(map(_is_known, titles)) else possible).append(row)
        elif _is_column_title(titles[0]) and (len(first.cells) == 1 or _rank(titles[0]) == _PLAIN):
            sure.append(row)
        elif len(first.cells) == 1 and (_is_secret_title(titles[0]) or not _is_file_title(row)):
            (likely if _is_known(titles[0]) else possible).append(row)
    return next(iter(sure or likely or possible), None)


def is_guess(header: Row, address: int) -> bool:
    """Whether it could as well be a row that lacks its address."""
    known = any(_label_rank(title) or _is_secret_title(title) for title in header.cells)
    return not known and _rank(header.cell(address)) > _LOOSE


def meant_as_address(rows: Sequence[Row]) -> tuple[Row, int] | None:
    """In a file with no address, the first cell that stands for one."""
    for row, below in zip_longest(rows, rows[1:]):
        cells = ["" if _is_secret_title(cell) else cell.strip() for cell in row.cells[:100]]
        for n, cell in enumerate(cells):
            if _rank(cell) <= _NAMED and len(cell.split()) <= 2 and is_heading(row, n):
                return (below, n) if below else None
        for n, cell in enumerate(cells):
            if _ADDRESS_LIKE.match(cell) or ERROR_CELL.fullmatch(cell) or looks_secret(cell):
                return row, n
    return None


def choose_columns(
    header: Row | None, first: Row, column: str | None, label_column: str | None
) -> Columns:
    """`column` and `label_column` are the user's choices, each a title or a number from 1."""
    titles = [cell.strip() for cell in header.cells] if header else []
    if column is None:
        address = _address_column(header, first) if header else _first_address(first)
    else:
        address = _asked(header, first, column)
    if label_column is not None:
        label: int | None = _asked(header, first, label_column)
    elif header:
        ranked = [(r, n) for n, t in enumerate(titles) if n != address and (r := _label_rank(t))]
        label = min(ranked)[1] if ranked else None
    else:
        filled = [n for n in range(len(first.cells)) if n != address and first.cell(n)]
        beside = [n for n in filled if not is_wallet(first.cell(n))]
        label = [*(n for n in beside if n > address), *beside, address + 1][0]
        label = None if label in filled and label not in beside else label
    chains = [n for n, title in enumerate(titles) if _CHAIN_TITLE.fullmatch(_words(title))]
    chain = min(chains, key=lambda n: not _words(titles[n]).endswith("id"), default=None)
    if column is not None:
        others = set(range(max(len(titles), len(first.cells))))
    else:
        own = _rank(header.cell(address)) if header else _ASSET
        if header and _is_bare_key(header.cell(address)):
            own = _OTHER  # beside another address, it may be that one's seed
        others = {n for n, t in enumerate(titles) if t and _rank(t) > own} | _secret_columns(titles)
    return Columns(header, address, label, chain, frozenset(others - {label}))


def _first_address(first: Row) -> int:
    return next(n for n, cell in enumerate(first.cells) if is_wallet(cell))


def _address_column(header: Row, first: Row) -> int:
    """A better title wins even if its cell is bad, or a token would be watched in its place."""
    width, secret = max(len(header.cells), len(first.cells)), _secret_columns(header.cells)
    ranks = {n: _rank(header.cell(n)) for n in range(width) if n not in secret}
    held = [n for n in ranks if is_wallet(first.cell(n))]
    if not held:
        raise ValueError("its header says that it holds a secret, and it holds no address")
    best = min(held, key=ranks.__getitem__)
    for n, rank in ranks.items():
        cell = first.cell(n)
        lacking = not cell or ERROR_CELL.fullmatch(cell) or _ADDRESS_LIKE.match(cell)
        if ranks[best] > _NAMED and rank <= _NAMED and not looks_secret(cell):
            if _label_rank(header.cell(n)) is None and (lacking or ranks[best] == _ASSET):
                return n
        elif rank < ranks[best] and cell and lacking and _words(header.cell(n)) == "address":
            return n
    return best


def _asked(header: Row | None, first: Row, wish: str) -> int:
    titles = [cell.strip().casefold() for cell in header.cells] if header else []
    width, wish = max(len(titles), len(first.cells)), wish.strip()
    if titles.count(wish.casefold()) == 1:
        column = titles.index(wish.casefold())
    elif wish.isdecimal() and 1 <= int(wish) <= width:
        column = int(wish) - 1
    else:
        known = ", ".join(_named(header, n) for n in range(min(width, 20)))
        raise ValueError(f"{quoted(wish)} is not the title or the number of one of {known}")
    if header and _is_secret_title(header.cell(column)):
        raise ValueError(f"{_named(header, column)} holds secrets, which Prism never takes")
    return column
