"""Judges one block by its manifest and its rows, which two versions of the rules may have given."""

from collections.abc import Mapping
from typing import NamedTuple

# Problems that are not the name of a table with the wrong number of rows.
ORPHAN = "not on the finalized chain"
FOREIGN = "rows of another block"
SHORT = "came short"


class Basis(NamedTuple):
    """What a check stands on, and so what it can be claimed for."""

    rules_version: int
    projections: list[str]
    scope: str
    proof: str
    origin: str


class Tally(NamedTuple):
    """One table's rows at one height, by the version that they were decoded under."""

    wanted: int
    total: int
    exact: int
    unversioned: int
    later: int
    foreign: int
    lasting: bool = False
    """Its rows of earlier versions stay, whatever this one gives."""

    @property
    def has_surplus(self) -> bool:
        return self.total > self.wanted and not self.lasting


class Check(NamedTuple):
    """A row of block_checks."""

    hash: str
    dead_letters: int
    problem: str | None
    sequence: int | None
    whole: bool
    basis: Basis


class Found(NamedTuple):
    height: int
    parent: int
    hash: str
    parent_hash: str
    dead_letters: int
    basis: Basis
    tallies: Mapping[str, Tally]
    """Of the tables that the manifest looked for."""
    final_hash: str | None
    """That of the finalized chain's block here, if known; empty if it has none."""
    short: bool
    earlier: Check | None
    """The last check of the same block."""


class Verdict(NamedTuple):
    problem: str | None = None
    stands: bool = False
    """The block is being decoded again, and its earlier check holds until that is done."""
    surplus: str | None = None
    """A table that has all the rows of the manifest's version, and some of an earlier one too."""
    blind: bool = False
    """It adds up only with rows that state no version, which another watch list may have given."""


def judge(block: Found, lost_rows: bool = False) -> Verdict:
    """Of everything but accounts. `lost_rows` says that some were deleted since the last check."""
    tallies, earlier = block.tallies, block.earlier
    if block.final_hash not in (None, block.hash):
        return Verdict(ORPHAN)
    if any(tally.foreign for tally in tallies.values()):
        return Verdict(FOREIGN)
    if block.short:
        return Verdict(SHORT)
    vouched = bool(earlier and earlier.whole)
    awaited = vouched and is_rebased(block)
    problem = next((t for t in tallies if not _agrees(tallies[t], block.basis, awaited)), None)
    if not (problem or block.dead_letters):
        return Verdict(
            surplus=next((t for t, n in tallies.items() if n.has_surplus), None),
            blind=any(tally.exact < tally.wanted for tally in tallies.values()),
        )
    changing = awaited or any(tally.later for tally in tallies.values())
    return Verdict(problem, stands=changing and vouched and not lost_rows)


def is_rebased(block: Found) -> bool:
    return bool(block.earlier and block.earlier.basis[:3] != block.basis[:3])


def _agrees(tally: Tally, basis: Basis, awaited: bool) -> bool:
    if not basis.rules_version:
        return tally.total == tally.wanted
    if tally.later:  # they may have taken the place of this version's rows, or be extra
        return False
    # A writer of the release before stores no version. An earlier check can wait for better.
    written_blind = not awaited and tally.exact + tally.unversioned == tally.total == tally.wanted
    return tally.exact == tally.wanted or written_blind
