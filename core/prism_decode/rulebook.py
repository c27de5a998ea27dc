"""Every version of the rules, from the control topic's records."""

from bisect import bisect_right
from collections import defaultdict
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter, itemgetter

from prism_core.pb.pipeline_pb2 import ControlRecord, RulesSnapshot
from prism_decode.decoders.running import NO_DECODERS
from prism_decode.rules import Rules
from prism_decode.watch import WatchList

_VERSION = attrgetter("version")


class Rulebook:
    """A version is how many records are in force. Those of the list share one copy of it."""

    def __init__(self) -> None:
        self._end = self._in_force = 0
        self._configurations: list[Rules] = []
        self._lookbacks: dict[int, Rules] = {}
        self._listed = WatchList()
        self._ever_configured: frozenset[str] = frozenset()
        self._records: dict[int, ControlRecord] = {}
        """Those that are no change of the list."""
        self._last_part = 0
        self._decoders = [(0, NO_DECODERS)]
        self.at = lru_cache(maxsize=64)(self._at)

    def __len__(self) -> int:
        return self._end

    @property
    def in_force(self) -> Rules | None:
        """For new blocks: the latest that is no lookback. None until a refractor has started."""
        return self.at(self._in_force) if self._configurations else None

    @property
    def first(self) -> Rules | None:
        return self._configurations[0] if self._configurations else None

    def _at(self, version: int) -> Rules:
        """Wallets listed before any refractor started go with the first one's settings."""
        if version in self._lookbacks:
            return self._lookbacks[version]
        place = bisect_right(self._configurations, version, key=_VERSION)
        _, decoders = self._decoders[bisect_right(self._decoders, version, key=itemgetter(0)) - 1]
        rules = self._configurations[max(place - 1, 0)]
        return replace(rules, version=version, listed=self._listed, decoders=decoders)

    def add(self, record: ControlRecord) -> None:
        """Raises ValueError if the record is of no kind that this release knows."""
        version, kind = self._end + 1, record.WhichOneof("change")
        if kind == "configuration":
            self._configurations.append(replace(Rules.of(record.configuration), version=version))
            self._ever_configured |= self._configurations[-1].watch_addresses
        elif kind == "lookback":
            rules = replace(Rules.of(record.lookback.configuration), decoders=self._decoders[-1][1])
            self._ever_configured |= rules.watch_addresses
            self._lookbacks[version] = replace(
                rules, version=version, listed=self._listed, former=self._ever_configured
            )
        elif kind == "watch":
            self._listed.apply(version, record.watch)
            if record.watch.parts > 1:
                self._last_part = version
        elif kind == "decoder":
            self._decoders.append((version, self._decoders[-1][1].changed(record.decoder)))
        else:
            raise ValueError("it is of an unknown kind")
        self._end = version
        if kind != "watch":
            self._records[version] = record
        if kind != "lookback":
            self._in_force = version

    def snapshot(self, after: int) -> RulesSnapshot | None:
        """Of the versions since. None if they hold part of a change, which others may complete."""
        if self._last_part > after:
            return None
        flips = self._listed.flips_after(after)
        owned = defaultdict[tuple[str, ...], list[bytes]](list)
        for key, owners in self._listed.owners_after(after):
            owned[tuple(sorted(owners.names))].append(key)
        return RulesSnapshot(
            after=after,
            through=self._end,
            records={v: record for v, record in self._records.items() if v > after},
            keys=[key for key, _ in flips],
            versions=[version for _, version in flips],
            chains=sorted(self._listed.chains),
            owners=[
                RulesSnapshot.Owners(merchants=names, keys=keys) for names, keys in owned.items()
            ],
        )

    def restore(self, snapshot: RulesSnapshot) -> None:
        """In place of adding its records. It must begin where the book ends."""
        self._listed.chains.update(snapshot.chains)
        self._listed.flip(zip(snapshot.keys, snapshot.versions, strict=True))
        for owners in snapshot.owners:
            for key in owners.keys:
                self._listed.hand_over(key, owners.merchants, snapshot.through)
        for version in sorted(snapshot.records):
            self._end = version - 1
            self.add(deepcopy(snapshot.records[version]))  # or it would keep the whole in memory
        self._end = self._in_force = snapshot.through
        while self._in_force in self._lookbacks:
            self._in_force -= 1

    def for_history(self, rules: Rules, at_least: int) -> Rules | None:
        """A version of these settings, from `at_least` on, that keeps every wallet ever listed."""
        floor, in_force = max(at_least, self._in_force), self.in_force
        nobody_left = not self._listed.turns and self._ever_configured <= rules.watch_addresses
        if nobody_left and rules == in_force and floor == self._in_force:
            return in_force
        for version in reversed(self._lookbacks):
            if version < floor:
                break
            if self._lookbacks[version] == rules:
                return self._lookbacks[version]
        return None
