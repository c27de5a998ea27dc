"""Asks the nodes what the judge wants to know before it believes a difference."""

import time
from collections.abc import Sequence

from prism_core.family import EVM_FAMILY, family_of
from prism_nodes.errors import SourceError
from prism_reconciler.asking import EvmAsking, SolanaAsking
from prism_reconciler.judge import Probe, Recheck, Stretch, Wanted
from prism_reconciler.limits import Limits
from prism_reconciler.nodes import PATIENCE_SECONDS, Nodes, Refused
from prism_reconciler.readings import Reading, Readings, Track
from prism_reconciler.refetch import Refetch, Repair
from prism_reconciler.stored import Stored, block_by
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.connection import Connection

# In calls' worth of time: the pause after a failure, and the wait for a provider that is behind.
_PAUSE, _CATCHING_UP = 6, 60
_NEAR_TIP = 64
_REFETCH_CALLS = 4


class Inquiry:
    def __init__(
        self, chain_id: int, nodes: Nodes, publisher: Publisher, readings: Readings, limits: Limits
    ) -> None:
        self._chain_id, self._readings, self._limits = chain_id, readings, limits
        self._evm_asking, self._solana_asking = EvmAsking(nodes), SolanaAsking(nodes)
        self._refetch = Refetch(chain_id, nodes, publisher)
        self._call_seconds = 1 / nodes.budget.per_second

    def choose(self, wanted: Sequence[Wanted]) -> Wanted | None:
        """That of the holding which has cost least."""
        due = (each for each in wanted if each.track.retry_at <= time.monotonic())
        return min(due, key=lambda each: self._limits.spent(each.track.holding), default=None)

    async def follow(
        self, connection: Connection, stored: Stored, first: Wanted, wanted: Sequence[Wanted]
    ) -> Repair | None:
        """With all others that need the same block. A failure holds up no other work."""
        try:
            repair = await self._ask(connection, stored, first, wanted)
        except (SourceError, Refused):
            self._pause(first.track)
            return None
        self._limits.spend(first.track.holding, 1)
        return repair

    def _pause(self, track: Track) -> None:
        track.retry_at = time.monotonic() + _PAUSE * self._call_seconds

    async def _ask(
        self, connection: Connection, stored: Stored, first: Wanted, wanted: Sequence[Wanted]
    ) -> Repair | None:
        waited = time.monotonic() - first.track.disputed_at
        patient = waited < PATIENCE_SECONDS
        if isinstance(first, Stretch):
            if (suspects := first.high.suspects) is None:
                asked = first.track.holding, first.low.height, first.high.height
                found = await self._refetch.suspects(connection, *asked, patient)
                first.high.suspects, first.high.opened = found
                return None
            # Near the tip, one that lacks the block is about to have it.
            recent = suspects[0] > stored.through - _NEAR_TIP
            from_all = recent and waited < _CATCHING_UP * self._call_seconds
            return await self._fetch_again(connection, suspects[0], wanted, patient, from_all)
        if isinstance(first, Recheck):
            alike = (each for each in wanted if isinstance(each, Recheck))
            block = first.reading.block
            await self._recheck([first, *(each for each in alike if each.reading.block == block)])
            return None
        probes = [first, *(each for each in wanted if isinstance(each, Probe))]
        if family_of(self._chain_id) is EVM_FAMILY:
            tracks = [each.track for each in probes if each.height == first.height]
            await self._probe(connection, stored, first.height, tracks, patient)
        else:
            holdings = {each.track.holding: False for each in probes}
            read = await self._solana_asking.read(holdings, True, max(p.height for p in probes))
            for holding, reading in read.items():
                self._readings.track(holding).add(reading)
        return None

    async def _probe(
        self,
        connection: Connection,
        stored: Stored,
        height: int,
        tracks: list[Track],
        patient: bool,
    ) -> None:
        holdings, first = dict.fromkeys(track.holding for track in tracks), tracks[0]
        try:
            block = block_by(connection, self._chain_id, height)
            block = block or await self._evm_asking.block(
                connection, self._chain_id, height, stored
            )
            found = await self._evm_asking.read(holdings, block, patient)
        except Refused:
            if first.refused or self._limits.floor >= 0:
                return self._limits.refused(height)
            for track in tracks:  # once may be a passing fault
                track.refused = True
                self._pause(track)
            return None
        for track in tracks:
            if (reading := found.get(track.holding)) and reading.balance is not None:
                track.add(Reading(block, reading.balance))
            if reading and (reading.balance is None or block.height < height):
                track.floor = height
        return None

    async def _recheck(self, alike: list[Recheck]) -> None:
        """A balance on which the providers disagree is not known. A new answer is judged anew."""
        holdings = dict.fromkeys(each.track.holding for each in alike)
        answers = await self._evm_asking.read_from_all(holdings, alike[0].reading.block)
        for track, reading in alike:
            if reading.dropped or not all(track.holding in answer for answer in answers):
                continue
            if (balances := {answer[track.holding] for answer in answers}) <= {reading.balance}:
                reading.rechecked = True
                continue
            track.drop(reading)
            self._pause(track)
            if len(balances) == 1 and None not in balances:
                track.add(Reading(reading.block, balances.pop()))

    async def _fetch_again(
        self,
        connection: Connection,
        height: int,
        wanted: Sequence[Wanted],
        patient: bool,
        from_all: bool,
    ) -> Repair | None:
        searches = (each for each in wanted if isinstance(each, Stretch))
        alike = [each for each in searches if each.low.height < height <= each.high.height]
        accounts = {each.track.holding.account for each in alike}
        repair = await self._refetch.repair(connection, height, accounts, patient, from_all)
        for track, _, low, high in alike:
            self._limits.spend(track.holding, _REFETCH_CALLS)
            if repair:
                high.suspects = None
                self._limits.refund(track.holding)
            elif high.suspects is not None or low.height + 1 == high.height:
                high.suspects = [each for each in high.suspects or () if each != height]
        return repair
