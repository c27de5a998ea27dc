"""One chain's reconciler. A step publishes what is final, and then asks its nodes one thing."""

import logging
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from itertools import count
from typing import Any

from prism_core import topics
from prism_core.chain import chain_name
from prism_core.family import EVM_FAMILY, family_of
from prism_core.pb.ledger_pb2 import Observation
from prism_domain.ledger.entry import TOKEN_ACCOUNTS, Holding
from prism_domain.ledger.observations import key_of
from prism_nodes.errors import SourceError
from prism_reconciler.asking import EvmAsking, SolanaAsking, lowest_slot
from prism_reconciler.inquiry import Inquiry
from prism_reconciler.judge import Judge, Wanted
from prism_reconciler.limits import Limits
from prism_reconciler.nodes import Nodes, Refused
from prism_reconciler.readings import Reading, Readings, Track
from prism_reconciler.schedule import Queue, Schedule
from prism_reconciler.stored import (
    Stored,
    block_by,
    blocks_at,
    funded_accounts,
    read_stored,
    slots_in_strides,
    take_charge,
)
from prism_runtime import metrics
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.connection import Connection, scalar
from prism_runtime.settings import Settings

_MOST_WAITING = 50_000  # readings; about 30 MB
_FINALITY_SECONDS, _IDLE_SECONDS = 0.75, 2
_WRITER_SECONDS = 60
_PRUNED_SECONDS = 60  # for which idle wallets too are read at the tip

_OBSERVED = """
SELECT true FROM observations WHERE height >= %(height)s AND holding = (
    SELECT id FROM holdings
    WHERE (wallet, chain_id, asset, account) = (%(wallet)s, %(chain)s, %(asset)s, %(account)s))
LIMIT 1
"""
_REPAIRED = """
SELECT true FROM revisions JOIN watermarks USING (chain_id)
WHERE (chain_id, height) = (%(chain)s, %(height)s) AND revision >= %(revision)s
    AND complete_through >= height
"""

Lane = Callable[[Connection, Stored], Awaitable[bool]]

log = logging.getLogger(__name__)


class ChainReconciler:
    def __init__(self, settings: Settings, chain_id: int, publisher: Publisher) -> None:
        self.chain_id, self._publisher = chain_id, publisher
        self._evm = family_of(chain_id) is EVM_FAMILY
        self.nodes = Nodes(chain_id, settings.reconcile_rate)
        self._evm_asking, self._solana_asking = EvmAsking(self.nodes), SolanaAsking(self.nodes)
        self._schedule = Schedule(
            chain_id,
            settings.reconcile_rate,
            filter(None, (settings.reconcile_tokens or "").split(",")),
        )
        self._readings = Readings()
        limits = Limits(settings.reconcile_rate)
        self._judge = Judge(chain_id, self._readings, limits)
        self._inquiry = Inquiry(chain_id, self.nodes, publisher, self._readings, limits)
        self._wanted: list[Wanted] = []
        self._awaited: tuple[str, Mapping[str, Any], float] | None = None
        """A query that tells when the tables have what was last published."""
        self._judged: Stored | None = None
        self._steps, self._at_tip_until = count(), 0.0
        self.in_charge = False
        for metric in (metrics.BLOCKS_REPAIRED, metrics.OBSERVATIONS, metrics.IDLE_TURN_SECONDS):
            metric.labels(chain_name(chain_id))  # from 0, or a first repair would be no increase

    async def step(self, connection: Connection) -> bool:
        """Returns whether it asked a node. Raises SourceError or Refused if none would answer."""
        self.in_charge = take_charge(connection, self.chain_id)
        if not (self.in_charge and (stored := read_stored(connection, self.chain_id))):
            return False
        self.nodes.genesis = None if self._evm else stored.genesis
        if self._tables_are_current(connection):
            self._schedule.look(connection, stored.final or 0, self._readings.is_asked)
            if stored != self._judged:
                self._judged = stored
                self._conclude(connection, stored)
        for lane in self._lanes() if self.nodes.providers else ():
            if await lane(connection, stored):
                self._judged = None
                return True
        return False

    @property
    def rest_seconds(self) -> float:
        """How long it can wait for news of an entry, after a step that asked nothing."""
        if self._awaited or (self.in_charge and not self._judged):
            return 0
        return _FINALITY_SECONDS if self._readings.waiting else _IDLE_SECONDS

    def _lanes(self) -> list[Lane]:
        """What is urgent takes most turns, and never all."""
        step = next(self._steps)
        lanes: list[Lane] = [self._urgent, self._inquire]
        rest: list[Lane] = [self._idle] if self._evm else [self._idle, self._list]
        lanes, rest = (lanes if step % 3 else lanes[::-1]), (rest if step % 4 else rest[::-1])
        lanes = [self._invoiced, *lanes] if step % 2 else [*lanes, self._invoiced]
        return [*lanes, *rest] if step % 11 else [*rest, *lanes]

    def _tables_are_current(self, connection: Connection) -> bool:
        if self._awaited:
            query, asked, deadline = self._awaited
            if not scalar(connection, query, asked) and time.monotonic() < deadline:
                return False
        self._awaited = None
        return True

    def _await(self, query: str, **asked: Any) -> None:
        self._awaited = query, asked | {"chain": self.chain_id}, time.monotonic() + _WRITER_SECONDS
        self._wanted = []

    def _conclude(self, connection: Connection, stored: Stored) -> None:
        """An EVM reading is judged at once, while a pruned node still has the blocks before it."""
        final = -1 if stored.final is None else stored.final
        through = stored.through if self._evm else final
        self._drop_orphans(connection, stored, through)
        wanted = self._judge.judge(connection, through)
        metrics.DISPUTED.labels(chain_name(self.chain_id)).set(len({each.track for each in wanted}))
        reached = self._readings.reached(through)
        if any(track.unjudged(through) for track in reached) and not wanted:
            self._judged = None  # a reading was dropped, and the next has another stretch
        tracks = sorted(reached, key=lambda track: track.holding.asset == TOKEN_ACCOUNTS)
        done = [each for track in tracks for each in self._final(track, final)]
        self._readings.tidy()
        self._publish(done)
        metrics.OBSERVATIONS.labels(chain_name(self.chain_id)).inc(len(done))
        if last := next((each for each in reversed(done) if each.HasField("balance")), None):
            names = {name: getattr(last, name) for name in (*Holding._fields, "height")}
            self._await(_OBSERVED, **names)
        self._wanted = wanted

    def _drop_orphans(self, connection: Connection, stored: Stored, through: int) -> None:
        """Those of a block that the chain has left out. A Solana reading learns its block here."""
        due = [
            (track, reading)
            for track in self._readings.reached(through)
            for reading in track.readings
            if stored.first <= reading.height <= through and (self._evm or not reading.block.hash)
        ]
        heights = {(reading.block.below or reading.block).height for _, reading in due}
        blocks = blocks_at(connection, self.chain_id, heights)
        if not self._evm:
            blocks |= slots_in_strides(connection, heights - blocks.keys())
        for track, reading in due:
            ours = reading.block.below or reading.block
            if not ((block := blocks.get(ours.height)) and ours.hash in ("", block.hash)):
                track.drop(reading)
            elif not reading.block.below:
                reading.block = block

    def _final(self, track: Track, final: int) -> list[Observation]:
        readings, done = track.readings, []
        while readings and readings[0].verdict and readings[0].height <= final:
            if track.holding.asset == TOKEN_ACCOUNTS and self._has_open(track, readings[0].height):
                break
            if track.past and not all(each.verdict for each in readings):
                break
            done.append(readings.pop(0).observation(self.chain_id, track.holding, final=True))
        return done

    def _has_open(self, listing: Track, height: int) -> bool:
        """A listing speaks for the wallet's token accounts, so it waits for their own balances."""
        wallet = listing.holding.wallet
        others = (t for t in self._readings if t.holding.wallet == wallet and t is not listing)
        return any(each.readings and each.readings[0].height <= height + 32 for each in others)

    def _publish(self, observations: Collection[Observation]) -> None:
        for each in observations:
            self._publisher.send(topics.OBSERVATIONS, key_of(each), each.SerializeToString())
        if observations:
            self._publisher.flush()

    async def _urgent(self, connection: Connection, stored: Stored) -> bool:
        if await self._read(connection, stored, self._schedule.overdue, final=True):
            return True
        crowded = self._readings.waiting >= _MOST_WAITING
        return await self._read(connection, stored, self._schedule.urgent, final=crowded)

    async def _invoiced(self, connection: Connection, stored: Stored) -> bool:
        return await self._read(connection, stored, self._schedule.invoiced, final=True)

    async def _idle(self, connection: Connection, stored: Stored) -> bool:
        if stored.final is None or self._readings.waiting >= _MOST_WAITING:
            return False
        queue = self._schedule.idle(connection, stored.final, stored.by_address)
        return await self._read(connection, stored, queue, final=True)

    async def _read(
        self, connection: Connection, stored: Stored, queue: Queue, final: bool
    ) -> bool:
        if not queue:
            return False
        if not self._evm:
            found = await self._solana_asking.read(queue, final, lowest_slot(stored))
        else:
            final = final and time.monotonic() > self._at_tip_until
            height = stored.final if final and stored.final is not None else stored.through
            if not (block := block_by(connection, self.chain_id, height)):
                return False
            try:
                found = await self._evm_asking.read(queue, block)
            except Refused:
                if height == stored.through:
                    raise
                self._at_tip_until = time.monotonic() + _PRUNED_SECONDS
                return True
        fresh = {holding.wallet for holding in found if queue.pop(holding, False)}
        self._keep(found, stored)
        self._publish(
            [
                reading.observation(self.chain_id, holding, final=False)
                for holding, reading in found.items()
                if holding.wallet in fresh and reading.balance is not None
                if not self._readings.is_asked(holding, reading.height + 1)  # the newest stands
            ]
        )
        return True

    def _keep(self, found: Mapping[Holding, Reading], stored: Stored) -> None:
        for holding, reading in found.items():
            track = self._readings.track(holding)
            if stored.final is None:  # none will be published, so the newest is enough
                track.readings.clear()
            track.add(reading)

    async def _list(self, connection: Connection, stored: Stored) -> bool:
        if stored.final is None:
            return False
        if not (wallet := self._schedule.to_list(connection, stored.final, stored.by_address)):
            return False
        funded = funded_accounts(connection, wallet)
        try:
            found = await self._solana_asking.list_tokens(wallet, funded, lowest_slot(stored))
        except SourceError:
            self._schedule.list_again(wallet)
            raise
        except Refused as refusal:  # many nodes keep no such index, and give balances all the same
            if self._schedule.node_lists_tokens:
                log.warning("solana: a wallet's other tokens stay not known: %s", refusal)
            self._schedule.node_lists_tokens = False
            return True
        self._keep(found, stored)
        self._schedule.hurry(connection, wallet, found)
        return True

    async def _inquire(self, connection: Connection, stored: Stored) -> bool:
        if not (first := self._inquiry.choose(wanted := self._wanted)):
            return False
        self._wanted = []
        if repair := await self._inquiry.follow(connection, stored, first, wanted):
            self._await(_REPAIRED, **repair._asdict())
        return True
