"""Tells for which version of the rules a filtered block is complete, if for any. No I/O.

A block needs what was wanted just after it first arrived. If its filter lacked some of that, the
block is owed: the next filter asks for it again. What it needs stays the same meanwhile, so a list
that keeps growing holds no block up for longer than one replay.
"""

from dataclasses import dataclass
from typing import NamedTuple

from prism_ingest.sources.yellowstone_matches import Matched
from prism_nodes.block import SourceBlock
from prism_nodes.errors import SourceError

_REMEMBERED = 512  # slots


@dataclass
class Filter:
    number: int
    addresses: frozenset[str]
    need: int = 0
    version: int = 0
    """The latest need that it covers, and the version of the rules at that."""


class Lost(NamedTuple):
    """No filter will bring this block whole."""

    slot: int
    seen: frozenset[str]
    """The addresses whose transactions came all the same."""


class _Owed(NamedTuple):
    need: int
    parent: int
    filter: int  # under which it last came
    seen: frozenset[str]


class Versions:
    """Of one call."""

    def __init__(self, version: int, addresses: frozenset[str]) -> None:
        self.latest = Filter(0, addresses, 0, version)
        self._filters = {0: self.latest}  # those under which updates may still come
        self._need = self._in_force = 0
        self._owed: dict[int, _Owed] = {}
        self._settled: set[int] = set()
        self._first: int | None = None

    @property
    def is_accepted(self) -> bool:
        """Whether a block has come under the latest filter."""
        return self._first is not None and self._in_force == self.latest.number

    def is_new(self, slot: int) -> bool:
        return slot not in self._owed and not self._is_settled(slot)

    def _is_settled(self, slot: int) -> bool:
        """One from before the call is not its business, or each replay would go further back."""
        return slot in self._settled or slot < (self._first or 0)

    def require(self, version: int, addresses: frozenset[str], since: int | None = None) -> None:
        """Of the blocks that are yet to arrive, and of the owed ones from `since` on."""
        if addresses != self.latest.addresses:
            self.renew(addresses)
        self._need += 1
        for each in self._filters.values():
            if each is self.latest or addresses <= each.addresses:
                each.need, each.version = self._need, version
        for slot, owed in self._owed.items():
            if since is not None and slot >= since:
                self._owed[slot] = owed._replace(need=self._need)

    def renew(self, addresses: frozenset[str]) -> None:
        """Blocks that are yet to arrive need this filter."""
        self._need += 1
        self.latest = Filter(self.latest.number + 1, addresses, self._need, self.latest.version)
        self._filters[self.latest.number] = self.latest

    def replay_from(self, parent: int) -> int:
        """A block earlier than any that is needed: nothing shows that a replay's first is whole."""
        return min([parent, *(owed.parent for owed in self._owed.values())])

    def judge(self, matched: Matched, usable: bool = True) -> list[SourceBlock | Lost]:
        """A block that is not `usable` is lost whatever its filter, as are the owed before it."""
        if not (under := self._filters.get(matched.ended)):
            raise SourceError("the provider sent a block under a filter that is not in force")
        header, self._in_force = matched.block.header, under.number
        slot, before = (
            header.height,
            self._filters.get(-1 if matched.began is None else matched.began),
        )
        self._filters = {n: each for n, each in self._filters.items() if n >= under.number}
        passed = [  # by a replay that should have had them
            each
            for each, owed in self._owed.items()
            if each < slot and (owed.filter < under.number or not usable)
        ]
        results: list[SourceBlock | Lost] = [self._lose(each) for each in sorted(passed)]
        if self._is_settled(slot):
            return results
        self._first = slot if self._first is None else self._first
        need = self._owed[slot].need if slot in self._owed else self._need
        seen = before.addresses if before else frozenset()
        self._owed[slot] = _Owed(need, header.parent, under.number, seen)
        if usable and matched.is_whole and under.need >= need:
            header.rules_version = under.version
            self._settle(slot)
            results.append(matched.block)
        elif under is self.latest or not usable:
            results.append(self._lose(slot))
        return results

    def _lose(self, slot: int) -> Lost:
        return Lost(slot, self._settle(slot).seen)

    def _settle(self, slot: int) -> _Owed:
        self._settled.add(slot)
        if len(self._settled) > _REMEMBERED:
            self._settled.remove(min(self._settled))
        return self._owed.pop(slot)
